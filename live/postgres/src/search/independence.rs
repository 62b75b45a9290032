//! Partial-order reduction: a statement that commutes with the steps of the others is taken together with its actor's next.
//!
//! A read commutes for as long as it has one reply wherever its client sends it. A write does for as long as it is
//! never contended, and finds the same rows in the tables that it looks at. The reduced search still tries the statement
//! in each state in which it could be sent, so it sees if that fails. The statement is then *dependent*, and the search starts again.

use reparent_apps::digest::{Digest, digest};
use rustc_hash::FxHashMap;

use super::steps::step::{Sent, Step, Stop};
use crate::graph::statements::Class;
use crate::graph::step::{DataId, Progress, ReplyId};
use crate::graph::tables::Difference;
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::sandbox::Sandbox;
use crate::wire::message::error_in;
use crate::wire::request::Transaction;

/// The steps that can be put off until their actor's next.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Independent {
    Nothing,
    Read,
    /// It keeps its locks. Some state must have those, or no other statement would be seen to wait for them.
    Write,
}

/// What commutes at most, by all that the scenario's code has been seen to do.
pub(super) fn most_independent(Sandbox { graph, histories, .. }: &Sandbox) -> Independent {
    let effects = graph.observed.footprint.effects;
    // The rules for polls count each of their steps.
    if effects.intersects(Effects::LOCKS_TABLE | Effects::OBSERVES) || histories.longest_sleep() > 0
    {
        Independent::Nothing
    } else if effects.intersects(Effects::NOTICES_OTHERS | Effects::DEFERRED_KEY) {
        Independent::Read
    } else {
        Independent::Write
    }
}

/// For each point at which a client sends a statement: the data and the reply that it has first had there. A point
/// leaves out the earlier replies, so that the serial runs already show most of what is dependent. It must leave out the
/// session's trail, which another's commit changes if an earlier statement is taken together with this one.
#[derive(Default)]
pub(super) struct Independence(FxHashMap<Digest, (DataId, ReplyId)>);

impl Independence {
    /// Notes what a step shows of its statement, and says whether it commutes.
    pub(super) fn note(&mut self, sandbox: &mut Sandbox, step: &Step) -> Independent {
        let (Some(sent), Some(reply)) = (step.sent, step.replies.first()) else {
            return Independent::Nothing;
        };
        let statement = &sandbox.graph.statements[sent.statement];
        let (kind, name) = match statement.class {
            Class::Read if !statement.is_local() => (Independent::Read, digest(sent.statement)),
            Class::Other | Class::Procedure => (Independent::Write, statement.shape),
            _ => return Independent::Nothing,
        };
        if !sandbox.dependent.contains(&name) && !self.is_as_before(sandbox, sent, kind, *reply) {
            sandbox.dependent.insert(name);
        }
        let is_contended = kind == Independent::Write
            && sandbox.row_splits.has(&sandbox.graph.statements[sent.statement]);
        let commutes = !sandbox.dependent.contains(&name)
            && !is_contended
            && kind <= most_independent(sandbox);
        if commutes && is_unnoticed(sandbox, step, sent, kind) {
            kind
        } else {
            Independent::Nothing
        }
    }

    fn is_as_before(
        &mut self,
        sandbox: &mut Sandbox,
        sent: Sent,
        kind: Independent,
        reply: ReplyId,
    ) -> bool {
        let (graph, Sent { state, slot, statement, place }) = (&mut sandbox.graph, sent);
        let (config, data) = (graph.states[state].config, graph.states[state].data);
        let point = digest((config, slot, place, statement));
        let (first_data, first_reply) = *self.0.entry(point).or_insert((data, reply));
        if kind == Independent::Read {
            return reply == first_reply;
        }
        // A function can catch an error, and so give up the lock that would show what it has looked at.
        let has_function = graph.calls_functions(statement);
        let Some(tables) = graph
            .observed
            .accessed
            .get(&graph.start_of(state, slot, statement))
            .filter(|_| !has_function)
        else {
            return false;
        };
        let seen = |data: DataId| {
            graph.data[data].iter().filter(|Difference { table, .. }| tables.contains(table))
        };
        seen(data).eq(seen(first_data))
    }
}

/// Whether a step does nothing but run its statement to the end, which leaves no more than locks and uncommitted rows.
fn is_unnoticed(
    Sandbox { graph, .. }: &Sandbox,
    step: &Step,
    sent: Sent,
    kind: Independent,
) -> bool {
    let [before, after] = [step.from, step.world.server].map(|state| &graph.states[state]);
    let session = graph.session(sent.state, sent.slot);
    let keeps_no_new_snapshot = |transaction| match session
        .map_or(graph.config(sent.state).isolation, |own| own.isolation(graph.config(sent.state)))
    {
        Isolation::ReadCommitted => true,
        Isolation::RepeatableRead => {
            transaction == Transaction::None || session.is_some_and(|own| own.has_snapshot)
        }
        Isolation::Serializable => false,
    };
    let is_alone = step.moves.iter().all(|(_, id)| match &graph.outcomes[*id].progress[..] {
        [(_, Progress::Done { reply, transaction, .. }, _)] => {
            let held = graph
                .session(step.from, sent.slot)
                .map_or(Transaction::None, |own| own.transaction);
            error_in(&graph.replies[*reply]).is_none()
                && keeps_no_new_snapshot(*transaction)
                && *transaction == held
                && (kind == Independent::Read || held == Transaction::Block)
        }
        [(_, Progress::Paused(_), _)] => kind == Independent::Write,
        _ => false,
    });
    let allowed = if kind == Independent::Read {
        Effects::READS
    } else {
        Effects::READS | Effects::WRITES_OR_LOCKS
    };
    is_alone
        && allowed.contains(graph.statements[sent.statement].footprint.effects)
        && (step.stop, step.fault, step.timer, step.overlaps) == (Stop::AtEnd, None, None, false)
        && step.exited.is_none()
        && !step.has_read_clock
        && (before.data, before.sequences, before.log, &before.counters)
            == (after.data, after.sequences, after.log, &after.counters)
}
