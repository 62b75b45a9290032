//! The statements that clients have sent, each with what it may do.

use indexmap::IndexMap;
use pg_escape::quote_literal;
use reparent_apps::digest::{Digest, digest};
use reparent_apps::failure::{Failure, Result};

use crate::isolation::Isolation;
use crate::rewrite::edit::shape;
use crate::rewrite::effects::{Effects, TextFootprint};
use crate::rewrite::locks::{pauses_at_locks, table_locks};
use crate::rewrite::routine::{Block, Paused, with_pauses};
use crate::rewrite::simulation::simulated;
use crate::rewrite::tokens::{Kind, spliced, tokens, word_at};
use crate::sandbox::schema::{Footprint, Schema};
use crate::wire::message::{Message, frontend};
use crate::wire::request::{Statement, Transaction};

reparent_checker::ids!(pub(crate) StatementId);

const TAKE_SNAPSHOT: [&str; 12] = [
    "select", "with", "values", "table", "(", "insert", "update", "delete", "merge", "execute",
    "call", "do",
];

/// A cursor that is held, and so its position, outlasts its transaction too.
const CHANGE_THEIR_SESSION: [&str; 9] =
    ["prepare", "declare", "fetch", "move", "deallocate", "close", "create", "drop", "discard"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// BEGIN, or SAVEPOINT and RELEASE.
    Begin,
    Commit,
    /// Of a transaction, or to a savepoint.
    Rollback,
    /// SET, SHOW and the like, which take no snapshot and concern only their session.
    Setting,
    /// A query that writes and locks nothing, or a mere Parse.
    Read,
    /// CALL or DO, which may commit on the way.
    Procedure,
    Other,
}

/// A short name for the statements of one shape, which always share a plan. Saved traces have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PlanLabel(u16);

impl PlanLabel {
    pub(crate) fn of(shape: Digest) -> PlanLabel {
        PlanLabel(shape as u16)
    }

    /// Each that a text may name.
    pub(crate) fn all_in(text: &str) -> impl Iterator<Item = PlanLabel> {
        text.split('#')
            .filter_map(|rest| u16::from_str_radix(rest.get(..4)?, 16).ok().map(PlanLabel))
    }
}

impl std::fmt::Display for PlanLabel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "#{:04x}", self.0)
    }
}

pub(crate) struct Analysis {
    pub(crate) verb: String,
    /// The same for statements that differ only in their constants.
    pub(crate) shape: Digest,
    pub(crate) class: Class,
    pub(crate) footprint: Footprint,
    /// What the server is sent, with any pauses added.
    pub(crate) messages: Vec<Message>,
    /// A statement that takes the first of its table locks, with pauses. It is sent first if rows are split.
    pub(super) prelude: Option<String>,
    pub(crate) executes: bool,
    /// Whether it binds a query that it does not execute yet. The query has its snapshot from then.
    pub(crate) opens_cursor: bool,
    /// Whether it is an INSERT with no ON CONFLICT.
    pub(crate) is_plain_insert: bool,
    /// Whether it leaves a prepared statement or a portal for a later one.
    pub(crate) prepares: bool,
}

impl Analysis {
    pub(crate) fn plan_label(&self) -> PlanLabel {
        PlanLabel::of(self.shape)
    }

    pub(crate) fn has(&self, effects: Effects) -> bool {
        self.footprint.effects.intersects(effects)
    }

    /// LOCK takes no snapshot, and its prelude does. That would show above READ COMMITTED.
    pub(crate) fn prelude(&self, isolation: Isolation) -> Option<&str> {
        self.prelude
            .as_deref()
            .filter(|_| self.verb != "lock" || isolation == Isolation::ReadCommitted)
    }

    /// Whether it is sure to take a snapshot. NOTIFY and SET CONSTRAINTS, for example, take none.
    pub(crate) fn takes_snapshot(&self) -> bool {
        TAKE_SNAPSHOT.contains(&&*self.verb)
    }

    /// Whether it uses the tables or takes a lock.
    pub(crate) fn is_work(&self) -> bool {
        self.has(Effects::READS | Effects::WRITES_OR_LOCKS)
    }

    /// Whether, being local, it is of no interest in an application's trace, as a query of the catalog is not.
    pub(crate) fn is_noise(&self) -> bool {
        self.class != Class::Begin
            && !self.has(Effects::CUSTOM_SETTING)
            && !(self.verb == "set" && self.has(Effects::ISOLATION))
    }

    /// Whether a Sync can go with it. That is so unless the Sync would commit what is to be held.
    pub(crate) fn syncs_at_once(&self, transaction: Transaction, ends_request: bool) -> bool {
        match (self.class, transaction) {
            // The server ignores a Sync that comes before the data of a COPY.
            _ if self.verb == "copy" && self.executes => false,
            (Class::Begin | Class::Commit | Class::Rollback, _)
            | (_, Transaction::Block | Transaction::Failed) => true,
            (Class::Read | Class::Setting, Transaction::None) => ends_request,
            _ => false,
        }
    }

    /// Whether it neither sees nor changes anything outside its session.
    pub(crate) fn is_local(&self) -> bool {
        match self.class {
            Class::Begin | Class::Setting => true,
            Class::Read => !self.executes || !self.has(Effects::READS),
            _ => false,
        }
    }
}

#[derive(Default)]
pub(crate) struct Statements {
    all: IndexMap<Statement, Analysis>,
    /// What the statements that EXECUTE and FETCH go on with may do.
    deferred: Footprint,
    /// What some have been seen to do beyond their analysis, until that is corrected.
    unforeseen: Vec<(StatementId, Effects)>,
    /// Whether a DO block has a statement that could get no pause.
    pub(crate) has_block_with_gap: bool,
}

impl std::ops::Index<StatementId> for Statements {
    type Output = Analysis;

    fn index(&self, id: StatementId) -> &Analysis {
        &self.all[usize::from(id)]
    }
}

impl Statements {
    pub(crate) fn statement(&self, id: StatementId) -> &Statement {
        self.all.get_index(id.into()).expect("no statement is removed").0
    }

    pub(crate) fn add(&mut self, statement: &Statement, schema: &Schema) -> Result<StatementId> {
        if let Some(known) = self.all.get_index_of(statement) {
            return Ok(known.into());
        }
        let analysis = self.analyse(statement, schema)?;
        Ok(self.all.insert_full(statement.clone(), analysis).0.into())
    }

    /// Notes what a statement has been seen to reach, with only those effects that were not foreseen.
    pub(crate) fn add_unforeseen(&mut self, id: StatementId, observed: Footprint) {
        self.all[usize::from(id)].footprint.relations.extend(observed.relations);
        let is_new =
            !observed.effects.is_empty() && !self[id].footprint.effects.contains(observed.effects);
        self.unforeseen.extend(is_new.then_some((id, observed.effects)));
    }

    pub(crate) fn has_unforeseen(&self) -> bool {
        !self.unforeseen.is_empty()
    }

    /// Adds the unforeseen effects to the analyses. The names of all states depend on those.
    pub(crate) fn correct(&mut self) {
        for (id, effects) in self.unforeseen.drain(..) {
            let analysis = &mut self.all[usize::from(id)];
            analysis.footprint.effects |= effects;
            if analysis.class == Class::Read && effects.contains(Effects::WRITES_OR_LOCKS) {
                analysis.class = Class::Other;
            }
        }
    }

    fn analyse(&mut self, statement: &Statement, schema: &Schema) -> Result<Analysis> {
        let all = tokens(&statement.sql).unwrap_or_default();
        let mut footprint = schema.footprint(TextFootprint::of_text(&statement.sql));
        // A function that runs a text may be given it as an argument.
        for token in &all {
            if let Kind::Literal(text) = &token.kind
                && text.contains(' ')
                && footprint.effects.contains(Effects::DYNAMIC)
            {
                footprint.add(&schema.footprint(TextFootprint::of_text(text)));
            }
        }
        let (verb, executes) = (word_at(&all, 0), statement.executes());
        if word_at(&all, 1) == "transaction" && verb == "prepare" || word_at(&all, 1) == "prepared"
        {
            return Err(Failure::unsupported("two-phase commit"));
        }
        let of_tag = |tag| statement.messages.iter().filter(move |message| message.tag == tag);
        let is_partial = of_tag(frontend::EXECUTE).any(|execute| !execute.body.ends_with(&[0; 4]));
        let has_word = |word: &str| all.iter().any(|token| token.word() == word);
        let creates = has_word("into");
        let acts = footprint.effects.intersects(Effects::WRITES_OR_LOCKS | Effects::NOTICES_OTHERS)
            || is_partial
            || creates;
        let class = match verb {
            _ if !executes => Class::Read,
            _ if statement.is_copy_data() => Class::Other,
            "begin" | "start" | "savepoint" | "release" => Class::Begin,
            "commit" | "end" => Class::Commit,
            "rollback" | "abort" => Class::Rollback,
            "set" | "reset" | "show" | "deallocate" | "unlisten" | "close" | "" | ";" if !acts => {
                Class::Setting
            }
            "select" | "with" | "values" | "table" | "(" if !acts => Class::Read,
            "call" | "do" => Class::Procedure,
            _ => Class::Other,
        };
        match (class, verb) {
            _ if !executes => footprint.effects &= Effects::READS,
            (Class::Begin | Class::Commit | Class::Rollback | Class::Setting, _) => {
                footprint = Footprint {
                    effects: footprint.effects - Effects::READS,
                    ..Footprint::default()
                };
            }
            (_, "execute" | "fetch" | "move") => footprint.add(&self.deferred),
            (_, "prepare" | "declare") => self.deferred.add(&footprint),
            (_, "discard") => footprint.effects |= Effects::LOCKS_SESSION,
            _ => {}
        }
        if matches!(class, Class::Other | Class::Procedure) {
            footprint.effects |= Effects::WRITES_OR_LOCKS;
        }
        if executes && CHANGE_THEIR_SESSION.contains(&verb) {
            footprint.effects |= Effects::CHANGES_SESSION;
        }
        let opens_cursor = !executes
            && statement.has(frontend::BIND)
            && footprint.effects.contains(Effects::READS);
        if opens_cursor {
            footprint.effects |= Effects::CHANGES_SESSION;
        }
        let is_named = |message: &Message| !message.reader().text().is_empty();
        let is_ours = |message: &Message| message.body.starts_with(b"reparent\0");
        let has_names = of_tag(frontend::PARSE).any(is_named) || statement.has(frontend::CLOSE);
        let prepares = !executes || has_names && !of_tag(frontend::PARSE).any(is_ours);
        let binds_unnamed = |bind: &Message| {
            let mut reader = bind.reader();
            (reader.text(), reader.text()).1.is_empty()
        };
        if !statement.has(frontend::PARSE) && of_tag(frontend::BIND).any(binds_unnamed) {
            footprint.effects |= Effects::REBINDS;
        }
        if paused(&statement.sql, schema).has_gap {
            self.has_block_with_gap = true;
            footprint.effects |= Effects::UNPAUSED_READS;
        }
        let messages = statement.edited(&|sql| simulated(&paused(sql, schema).body)).messages;
        Ok(Analysis {
            verb: verb.into(),
            shape: digest(shape(&statement.sql)),
            class,
            footprint,
            messages,
            prelude: table_locks(&all)
                .filter(|_| executes)
                .map(|locks| format!("DO {}", quote_literal(&format!("BEGIN {locks}END")))),
            executes,
            opens_cursor,
            is_plain_insert: verb == "insert" && !has_word("conflict"),
            prepares,
        })
    }
}

/// `sql` with pauses in its body if it is a DO block, or else before its locks.
pub(crate) fn paused(sql: &str, schema: &Schema) -> Paused {
    let Some(block) = Block::of(sql) else {
        let all = tokens(sql).unwrap_or_default();
        return Paused {
            body: spliced(sql, pauses_at_locks(&all, &schema.uses(&all))),
            has_gap: false,
        };
    };
    match with_pauses("the DO block", &block.language, &block.body, &|tokens| schema.uses(tokens)) {
        Some(paused) => Paused { body: block.with_body(&paused.body), ..paused },
        None => Paused { body: sql.into(), has_gap: true },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_keeps_the_label_that_saved_traces_have_for_it() {
        assert_eq!(PlanLabel::of(digest(shape("UPDATE t SET n = 1"))).to_string(), "#a2e3");
    }
}
