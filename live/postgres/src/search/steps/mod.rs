//! The steps of an actor as a trace has them, each made of several moves.
//!
//! A step runs one statement to its end, with its implicit commit, unless it has to wait. Each pause
//! on the way is the end of another, shorter step.

mod contention;
mod faults;
mod pauses;
pub(crate) mod polls;
pub(crate) mod step;
pub(crate) mod timers;

use std::time::Instant;

use reparent_apps::failure::{Failure, Result};
use smallvec::SmallVec;

use self::step::{Sent, Step, Stop, Subject};
use super::answers;
use super::malformed::refuse_malformed;
use super::semantics::{Pending, Semantics};
use super::variants::VariantSpace;
use super::world::{Exited, World};
use crate::graph::state::Session;
use crate::graph::statements::Class;
use crate::graph::step::{Action, Move, OutcomeId, Progress, ReplyId, Slot};
use crate::isolation::Isolation;
use crate::rewrite::effects::Effects;
use crate::wire::request::{Origin, Transaction};

/// How finely a run is divided into steps.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Granularity {
    /// Whole statements of a process that runs alone, with no fault and no variant.
    Alone,
    /// The same among other processes.
    Statements,
    /// Also the faults, and the pauses during which another actor could move.
    Reduced,
    Finest,
}

impl Granularity {
    fn is_fine(self) -> bool {
        matches!(self, Granularity::Reduced | Granularity::Finest)
    }
}

/// How a move counts in a step.
#[derive(PartialEq)]
enum Role {
    /// It goes on with the step's subject.
    Continues,
    /// It is noise, and depends on nothing, so it may follow a subject too.
    Trailing,
    /// It is noise, and must be put off until the next subject.
    Leading,
    Subject {
        is_local: bool,
    },
}

/// Every next step of a process.
pub(crate) fn steps(
    semantics: &mut Semantics<'_>,
    world: &World,
    process: usize,
    granularity: Granularity,
) -> Result<Vec<Step>> {
    let mut worlds = SmallVec::<[World; 1]>::from_iter([world.clone()]);
    if granularity.is_fine() && world.is_first() {
        let (variants, graph) =
            (VariantSpace::of(semantics.plan, &semantics.sandbox), &mut semantics.sandbox.graph);
        let configs = variants.configs(graph.config(world.server));
        worlds.extend(
            configs
                .into_iter()
                .map(|config| World { server: graph.start(config), ..world.clone() }),
        );
    }
    let mut builder =
        Builder { semantics, process, granularity, open: Vec::new(), done: Vec::new() };
    if builder.yields_to_poller(world)? {
        return Ok(Vec::new());
    }
    worlds.into_iter().try_for_each(|world| builder.add_steps(Step::new(world)))?;
    builder.bound_polls(world)?;
    for step in &mut builder.done {
        step.world.unsplit_steps = world.unsplit_steps.saturating_sub(1);
    }
    Ok(builder.done)
}

/// Each world that can come of a stall of this process.
pub(crate) fn stalled(
    semantics: &mut Semantics<'_>,
    world: &World,
    process: usize,
) -> Result<Vec<World>> {
    let mut builder = Builder {
        semantics,
        process,
        granularity: Granularity::Finest,
        open: Vec::new(),
        done: Vec::new(),
    };
    builder.stall(&Step::new(world.clone()))?;
    Ok(builder.done.into_iter().map(|step| step.world).collect())
}

struct Builder<'a, 'b> {
    semantics: &'a mut Semantics<'b>,
    process: usize,
    granularity: Granularity,
    open: Vec<Step>,
    done: Vec<Step>,
}

impl Builder<'_, '_> {
    fn add_steps(&mut self, mut first: Step) -> Result<()> {
        let (plan, process) = (self.semantics.plan, self.process);
        let is_any_running =
            first.world.processes.iter().any(|process| process.operation.is_some());
        if first.world.processes[process].operation.is_some() {
            self.stall(&first)?;
            self.overlap(&first)?;
            self.run_timers(&first)?;
        } else if let Ok(Some(line)) = first.world.next_line(plan, process)
            && !(plan.is_serial && is_any_running)
        {
            // A stall of one that is under way has the same effect.
            (!is_any_running).then(|| self.stall(&first)).transpose()?;
            first.begins = Some(self.semantics.begin(&mut first.world, process, line)?);
            self.stop_after_clock(&mut first);
            let slot = self.semantics.current_slot(&first.world, process);
            if slot.is_some_and(|slot| self.semantics.may_choose_task(&first.world, slot)) {
                self.overlap(&first)?;
            }
        } else {
            return Ok(());
        }
        self.crash(&first)?;
        self.open.push(first);
        let began = Instant::now();
        while let Some(step) = self.open.pop() {
            self.semantics.worker.launcher.timeout.check_end(began)?;
            self.require_few_sleeps(&step)?;
            self.extend(step)?;
        }
        Ok(())
    }

    /// Begins the step in which another request of the process overtakes the current one.
    fn overlap(&mut self, step: &Step) -> Result<()> {
        let current = self.semantics.current_slot(&step.world, self.process);
        let is_free = |slot: &Slot| self.blockers(&step.world, *slot).is_empty();
        if let Some(slot) = current.filter(|slot| is_free(slot) && self.may_overlap(&step.world)) {
            let mut step = Step { overlaps: true, ..step.clone() };
            let chooses_task = self.semantics.may_choose_task(&step.world, slot);
            let operation = step.world.operation(self.process);
            operation.has_chosen_task |= chooses_task;
            operation.has_overlapped |= !chooses_task;
            self.semantics.postpone(&mut step.world, slot, None)?;
            self.open.push(step);
        }
        Ok(())
    }

    fn may_overlap(&self, world: &World) -> bool {
        let operation = &world.processes[self.process].operation;
        self.granularity.is_fine()
            && operation.as_ref().is_some_and(|operation| !operation.has_overlapped)
            && self.has_free_request(world, self.process)
    }

    /// Whether a process has a request besides its current one with which it can go on.
    fn has_free_request(&self, world: &World, process: usize) -> bool {
        let is_stuck =
            |slot| !self.blockers(world, slot).is_empty() && !self.is_deadlocked(world, slot);
        self.semantics.has_other_request(world, process, is_stuck)
    }

    fn extend(&mut self, mut step: Step) -> Result<()> {
        let pending = self.semantics.pending(&mut step.world, self.process)?;
        // A request that is taken up again begins a step of its own.
        if step.subject.is_some() && pending.goes_on().is_some_and(|slot| Some(slot) != step.slot) {
            self.done.push(step);
            return Ok(());
        }
        let movement @ (slot, action) = match pending {
            Pending::Nothing(exited) => return self.exit(step, exited),
            Pending::Reply(slot, reply) => return self.take_arrived(step, slot, reply),
            Pending::Input => return self.give_input(step),
            Pending::Lock(slot)
                if step.moves.is_empty() && self.is_deadlocked(&step.world, slot) =>
            {
                (slot, Action::Abort)
            }
            Pending::Lock(slot)
                if step.slot != Some(slot) && self.has_free_request(&step.world, self.process) =>
            {
                self.semantics.postpone(&mut step.world, slot, None)?;
                self.open.push(step);
                return Ok(());
            }
            Pending::Lock(slot) if self.joins_queue(&step, slot) => return Ok(()),
            Pending::Lock(slot) => {
                step.subject = Some(self.subject_of(&step.world, slot));
                self.done.extend((!step.moves.is_empty()).then_some(Step {
                    stop: Stop::AtLock(slot),
                    is_local: false,
                    ..step
                }));
                return Ok(());
            }
            Pending::Server((slot, Action::Send { statement, syncs, reads_clock, .. })) => {
                let splits_rows = self.splits_rows(&step.world, statement);
                (slot, Action::Send { statement, syncs, splits_rows, reads_clock })
            }
            Pending::Server(movement) => movement,
        };
        if step.subject.is_none() {
            self.cancel(&step, movement)?;
        }
        match (self.role(&step.world, movement)?, action) {
            (Role::Continues, Action::Sync) => {
                self.pause(&step, Stop::BeforeCommit);
                (step.subject, step.is_local) = (step.subject.or(Some(Subject::Commit)), false);
            }
            (Role::Continues, _) => {
                (step.subject, step.is_local) =
                    (step.subject.or(Some(self.subject_of(&step.world, slot))), false);
                if !(self.granularity == Granularity::Reduced
                    && self.is_redundant_pause(&step, slot)?)
                {
                    self.pause(&step, Stop::AtPause(slot));
                }
            }
            (Role::Leading | Role::Subject { .. }, _) if step.subject.is_some() => {
                self.done.push(step);
                return Ok(());
            }
            (Role::Subject { is_local }, Action::Send { statement, .. }) => {
                step.subject = Some(Subject::Statement(statement));
                step.is_local = is_local && !step.has_read_clock;
                let (state, operation) = (step.world.server, step.world.operation(self.process));
                operation.has_worked |= !is_local;
                step.sent = Some(Sent {
                    state,
                    slot,
                    statement,
                    place: (
                        self.semantics.sandbox.histories[operation.history].length,
                        operation.served.done,
                    ),
                });
            }
            (Role::Subject { .. }, _) => step.subject = Some(Subject::Disconnect),
            (Role::Leading | Role::Trailing, _) => return self.apply(step, movement, false),
        }
        self.apply(step, movement, true)
    }

    fn apply(&mut self, step: Step, movement @ (slot, action): Move, is_shown: bool) -> Result<()> {
        let subject = match action {
            Action::Send { statement, .. } => Subject::Statement(statement),
            Action::Sync => Subject::Commit,
            _ => self.subject_of(&step.world, slot),
        };
        for mut step in self.after(step, movement)? {
            let (_, outcome) = step.moves[step.moves.len() - 1];
            if let (_, Progress::Done { reply, .. }, effects) =
                self.semantics.sandbox.graph.outcomes[outcome].progress[0]
                && is_shown
                && action != Action::Disconnect
            {
                step.replies.push(reply);
                if effects.contains(Effects::WRITES_OR_LOCKS) {
                    self.lose_reply(&step, slot, subject, reply)?;
                }
            }
            if let Subject::Statement(statement) = subject
                && !is_shown
                && self.semantics.sandbox.graph.statements[statement].opens_cursor
            {
                self.pause(&Step { subject: Some(subject), ..step.clone() }, Stop::AfterBind);
            }
            self.open.push(step);
        }
        Ok(())
    }

    /// `step` with one more move, in each way that it can go.
    fn after(&mut self, step: Step, movement: Move) -> Result<SmallVec<[Step; 1]>> {
        let worlds = self.semantics.apply(&step.world, movement)?;
        let mut steps = SmallVec::new();
        for ((world, outcome), mut step) in
            std::iter::zip(worlds.iter().cloned(), std::iter::repeat_n(step, worlds.len()))
        {
            self.require_changed_level(&step.world, outcome)?;
            self.note_contention(&step.world, outcome)?;
            if self.semantics.sandbox.graph.outcomes[outcome].commit.is_some() {
                step.violations.extend(answers::always(self.semantics, world.server)?);
            }
            step.moved_from.get_or_insert(step.world.server);
            step.moves.push((movement, outcome));
            steps.push(Step { world, slot: Some(movement.0), ..step });
        }
        Ok(steps)
    }

    /// Fails if a change of the operation's level has not taken hold, since its verdict would be false.
    fn require_changed_level(&self, world: &World, outcome: OutcomeId) -> Result<()> {
        let (plan, operation) = (self.semantics.plan, &world.processes[self.process].operation);
        if let Some(call) = operation.as_ref().map(|operation| &plan.spec.calls[operation.call])
            && let Some(level) = plan.changes.level(call.form)
            && let (_, Progress::Done { transaction: Transaction::Block, isolation, .. }, effects) =
                self.semantics.sandbox.graph.outcomes[outcome].progress[0]
            && effects.contains(Effects::READS)
            && isolation != level
        {
            let why =
                format!("`{}` sets its isolation level in a way that cannot be changed", call.text);
            return Err(Failure::Undecided(why));
        }
        Ok(())
    }

    fn take_arrived(&mut self, mut step: Step, slot: Slot, reply: ReplyId) -> Result<()> {
        let operation = step.world.operation(self.process);
        let rewritten = self.semantics.request(operation)?.expect("a reply is to a request");
        let subject = rewritten
            .statements
            .get(operation.served.done)
            .map_or(Subject::Commit, |(id, _)| Subject::Statement(*id));
        self.semantics.take_reply(&mut step.world, slot, reply)?;
        (step.subject, step.is_local, step.slot) = (Some(subject), true, Some(slot));
        step.replies.push(reply);
        self.lose_reply(&step, slot, subject, reply)?;
        self.open.push(step);
        Ok(())
    }

    fn subject_of(&self, world: &World, slot: Slot) -> Subject {
        self.semantics
            .session(world, slot)
            .and_then(|session| session.statement)
            .map_or(Subject::Commit, Subject::Statement)
    }

    fn role(&mut self, world: &World, (slot, action): Move) -> Result<Role> {
        let operation =
            world.processes[self.process].operation.as_ref().expect("it is in an operation");
        let origin = self.semantics.request(operation)?.map(|rewritten| rewritten.request.origin);
        let (graph, session) = (&self.semantics.sandbox.graph, self.semantics.session(world, slot));
        let (transaction, config) =
            (self.semantics.transaction(world, slot), graph.config(world.server));
        let isolation = session.map_or(config.isolation, |session| session.isolation(config));
        let effects = session.map_or(Effects::empty(), |session| session.effects);
        let has_snapshot = session.is_some_and(|session| session.has_snapshot);
        let is_noticed = effects.contains(Effects::WRITES_OR_LOCKS)
            || isolation == Isolation::Serializable && effects.contains(Effects::READS);
        Ok(match action {
            Action::Resume | Action::Abort => Role::Continues,
            Action::Sync if is_noticed => Role::Continues,
            Action::Disconnect
                if is_noticed
                    || session.is_some_and(|session| session.has_session_lock)
                    || transaction == Transaction::Block =>
            {
                Role::Subject { is_local: false }
            }
            Action::Sync | Action::Disconnect | Action::Elapse { .. } => Role::Trailing,
            Action::Send { statement, syncs, reads_clock, .. } => {
                let analysis = &graph.statements[statement];
                let keeps_snapshot = isolation != Isolation::ReadCommitted
                    && (transaction == Transaction::Block || !syncs);
                let is_local = analysis.is_local()
                    && !reads_clock
                    && !(analysis.class == Class::Read && keeps_snapshot && !has_snapshot);
                let is_script = self.semantics.plan.programs[operation.call].is_script();
                match is_local
                    && (origin == Some(Origin::Startup) || !is_script && analysis.is_noise())
                {
                    _ if origin == Some(Origin::Login) => Role::Subject { is_local },
                    true if analysis.executes => Role::Trailing,
                    true => Role::Leading,
                    false => Role::Subject { is_local },
                }
            }
        })
    }

    fn blockers(&self, world: &World, slot: Slot) -> &[Slot] {
        self.semantics.session(world, slot).map_or(&[], Session::blockers)
    }

    /// Whether a session waits, through others, for itself.
    fn is_deadlocked(&self, world: &World, slot: Slot) -> bool {
        let mut reached = SmallVec::<[Slot; 8]>::from_slice(self.blockers(world, slot));
        let mut index = 0;
        while let Some(next) = reached.get(index).copied() {
            let new = SmallVec::<[Slot; 4]>::from_iter(
                self.blockers(world, next)
                    .iter()
                    .copied()
                    .filter(|blocker| !reached.contains(blocker)),
            );
            reached.extend(new);
            index += 1;
        }
        reached.contains(&slot)
    }

    fn exit(&mut self, mut step: Step, exited: Exited) -> Result<()> {
        let call = &self.semantics.plan.spec.calls[exited.call];
        refuse_malformed(self.semantics, &exited)?;
        let is_final = !exited.runs_again && !exited.is_struck;
        step.violations.extend(exited.outcome.contradicts(call).filter(|_| is_final));
        self.done.push(Step { exited: Some(exited), is_local: false, ..step });
        Ok(())
    }
}
