//! What a piece of SQL may do, judged by its words alone.
//!
//! This is a first guess. Which tables a statement writes, what it waits for and what it commits are
//! asked of the server, and `replica/probes.rs` corrects the rest from the locks that it is seen to take.

use std::collections::BTreeSet;

use super::simulation::kept_timeout;
use super::tokens::{Kind, Token, tokens, word_at};

const MAX_NAME_BYTES: usize = 63;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(crate) struct Effects: u32 {
        /// It names a table, a view or a sequence of the schema.
        const READS = 1;
        /// It writes, locks, uses a sequence or can pause.
        const WRITES_OR_LOCKS = 1 << 1;
        /// It changes its session beyond its transaction.
        const CHANGES_SESSION = 1 << 2;
        /// It can notice an open transaction without waiting for it, in a way that its own locks do not show, as by `pg_locks`.
        const OBSERVES = 1 << 3;
        /// It takes a lock that stops even reads.
        const LOCKS_TABLE = 1 << 4;
        const LOCKS_SESSION = 1 << 5;
        /// It takes an advisory lock, of any kind.
        const ADVISORY = 1 << 6;
        /// It looks at a sequence, or sets one, in some other way than by a draw.
        const READS_SEQUENCE = 1 << 7;
        /// It runs a function that can take a new snapshot with no pause before that.
        const UNPAUSED_READS = 1 << 8;
        /// It runs the unnamed statement that an earlier one has parsed.
        const REBINDS = 1 << 9;
        /// It tries for an advisory lock.
        const TRIES_ADVISORY = 1 << 10;
        /// It sets a parameter with a dot in its name, which a session never forgets.
        const CUSTOM_SETTING = 1 << 11;
        const TIMEOUT = 1 << 12;
        /// It has an EXCEPTION block, which gives up locks when it catches an error.
        const CATCHES = 1 << 13;
        /// It gives an advisory lock back.
        const UNLOCKS = 1 << 14;
        /// It uses a sequence whose name it works out.
        const ANY_SEQUENCE = 1 << 15;
        const ISOLATION = 1 << 16;
        const LISTENS = 1 << 17;
        const LARGE_OBJECTS = 1 << 18;
        /// It builds SQL as it runs, and so may name any table.
        const DYNAMIC = 1 << 19;
        /// It begins a serializable transaction inside a statement, where we cannot ask for the level.
        const HIDDEN_SERIALIZABLE = 1 << 20;
        /// It makes a temporary table, whose rows only its session's past can tell.
        const TEMPORARY = 1 << 21;
        /// It can meet a lock and not wait for it: it skips the row, or it fails.
        const SKIPS_LOCKS = 1 << 22;
        /// It writes a table with a deferrable unique or exclusion constraint. Such a write notes a
        /// conflict with an uncommitted row and goes on, and the wait comes when the key is checked.
        const DEFERRED_KEY = 1 << 23;

        /// All that can be assumed of something unknown without a refusal.
        const UNKNOWN = Self::READS.bits() | Self::WRITES_OR_LOCKS.bits() | Self::CHANGES_SESSION.bits() | Self::OBSERVES.bits()
            | Self::READS_SEQUENCE.bits();
        /// What makes the locks that a step gets depend on those of others, with no wait.
        const TRIES_LOCKS = Self::SKIPS_LOCKS.bits() | Self::TRIES_ADVISORY.bits();
        /// What makes a step depend on sessions that it does not wait for.
        const NOTICES_OTHERS = Self::OBSERVES.bits() | Self::TRIES_LOCKS.bits();
        /// What can tell that a plain read has been made, by its lock on a table or by its unnamed statement.
        const NOTICES_READS = Self::LOCKS_TABLE.bits() | Self::OBSERVES.bits() | Self::REBINDS.bits();
        /// What lets a step depend on another transaction with no wait and no error to show it.
        const HIDES_CONFLICTS = Self::NOTICES_OTHERS.bits() | Self::CATCHES.bits() | Self::UNPAUSED_READS.bits();
    }
}

/// The effects of a text by itself, and the names through which it may have more.
#[derive(Clone, Debug, Default)]
pub(crate) struct TextFootprint {
    pub(crate) effects: Effects,
    pub(crate) functions: BTreeSet<String>,
    pub(crate) names: BTreeSet<String>,
    /// The sequences that it draws from.
    pub(crate) drawn: BTreeSet<String>,
}

impl TextFootprint {
    pub(crate) fn of_text(sql: &str) -> TextFootprint {
        let opaque = || TextFootprint {
            effects: Effects::UNKNOWN | Effects::LOCKS_TABLE,
            ..TextFootprint::default()
        };
        tokens(sql).map_or_else(opaque, |tokens| TextFootprint::of(&tokens))
    }

    pub(crate) fn of(tokens: &[Token<'_>]) -> TextFootprint {
        let mut mentions = TextFootprint::default();
        let runs_text = (0..tokens.len()).any(|index| match tokens[index].word() {
            "execute" => !["function", "procedure"].contains(&word_at(tokens, index + 1)),
            word => word == "do" && index == 0,
        });
        if runs_text && word_at(tokens, 0) != "do" {
            mentions.effects |= Effects::DYNAMIC | Effects::READS | Effects::WRITES_OR_LOCKS;
        }
        for (index, token) in tokens.iter().enumerate() {
            if let Kind::Literal(text) = &token.kind
                && runs_text
            {
                mentions.add(TextFootprint::of_text(text));
            }
            let is_timeout =
                matches!(&token.kind, Kind::Literal(text) if kept_timeout(text).is_some());
            mentions.effects |= if is_timeout { Effects::TIMEOUT } else { Effects::empty() };
            let Some(name) = token.name() else { continue };
            // The server cuts a longer name short.
            let length = (0..=MAX_NAME_BYTES).rfind(|length| name.is_char_boundary(*length));
            let name = &name[..length.unwrap_or(0)];
            mentions.names.insert(name.into());
            mentions.effects |= of_word(name, tokens, index);
            if word_at(tokens, index + 1) != "(" {
                continue;
            }
            let argument = match tokens.get(index + 2).map(|token| &token.kind) {
                Some(Kind::Literal(text)) if word_at(tokens, index + 3) != "||" => Some(&**text),
                _ => None,
            };
            match of_function(name, argument) {
                Some(effects) => mentions.effects |= effects,
                None => drop(mentions.functions.insert(name.into())),
            }
            if let ("nextval" | "setval", Some(sequence)) = (name, argument) {
                mentions.drawn.extend(TextFootprint::of_text(sequence).names);
            }
        }
        mentions
    }

    fn add(&mut self, other: TextFootprint) {
        self.effects |= other.effects;
        self.functions.extend(other.functions);
        self.names.extend(other.names);
        self.drawn.extend(other.drawn);
    }
}

fn of_word(name: &str, tokens: &[Token<'_>], index: usize) -> Effects {
    let (before, after) = (word_at(tokens, index.wrapping_sub(1)), word_at(tokens, index + 1));
    let starts_statement = index == 0 || [";", "begin", "then", "else", "loop"].contains(&before);
    match tokens[index].word() {
        "insert" | "update" | "delete" | "merge" => Effects::WRITES_OR_LOCKS,
        "share" if before == "for" || before == "key" => Effects::WRITES_OR_LOCKS,
        "lock" | "truncate" | "cluster" | "vacuum" | "reindex" | "refresh" if starts_statement => {
            Effects::WRITES_OR_LOCKS | Effects::LOCKS_TABLE
        }
        "nowait" => Effects::SKIPS_LOCKS,
        "locked" if before == "skip" => Effects::SKIPS_LOCKS,
        "temp" | "temporary" | "pg_temp" => Effects::CHANGES_SESSION | Effects::TEMPORARY,
        // A cursor that a function returns keeps its snapshot.
        "refcursor" => Effects::WRITES_OR_LOCKS,
        "exception" if after == "when" => Effects::CATCHES,
        "isolation" => Effects::ISOLATION,
        "serializable"
            if tokens.iter().any(|token| ["commit", "rollback"].contains(&token.word())) =>
        {
            Effects::HIDDEN_SERIALIZABLE
        }
        "listen" if starts_statement => Effects::LISTENS,
        "set" | "reset" if starts_statement => {
            let is_custom = (2..=3).any(|ahead| word_at(tokens, index + ahead) == ".");
            match after {
                _ if is_custom => Effects::CHANGES_SESSION | Effects::CUSTOM_SETTING,
                "constraints" => Effects::WRITES_OR_LOCKS,
                "local" | "transaction" => Effects::empty(),
                _ => Effects::CHANGES_SESSION,
            }
        }
        _ => match name {
            "xmax" | "pg_locks" | "pg_stat_activity" => Effects::OBSERVES,
            "pg_sequences" | "pg_sequence_last_value" => {
                Effects::WRITES_OR_LOCKS | Effects::ANY_SEQUENCE | Effects::READS_SEQUENCE
            }
            "transaction_isolation" => Effects::ISOLATION,
            "lock_timeout" | "statement_timeout" | "transaction_timeout" => Effects::TIMEOUT,
            _ => Effects::empty(),
        },
    }
}

/// The effects of a function that is known by its name, given its first argument if that is a string.
fn of_function(name: &str, argument: Option<&str>) -> Option<Effects> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    Some(match name {
        "nextval" | "setval" => {
            let mut effects = Effects::WRITES_OR_LOCKS;
            effects.set(Effects::ANY_SEQUENCE, argument.is_none());
            effects.set(Effects::READS_SEQUENCE, name == "setval");
            effects
        }
        "currval" | "lastval" | "pg_notify" => Effects::empty(),
        "set_config" => match argument {
            Some(name) if !name.contains('.') => Effects::CHANGES_SESSION,
            _ => Effects::CHANGES_SESSION | Effects::CUSTOM_SETTING,
        },
        _ if starts(&["pg_advisory", "pg_try_advisory"]) => {
            let mut effects = Effects::WRITES_OR_LOCKS | Effects::ADVISORY;
            effects.set(Effects::TRIES_ADVISORY, name.contains("_try_"));
            effects.set(Effects::UNLOCKS, name.contains("_unlock"));
            effects
                .set(Effects::CHANGES_SESSION | Effects::LOCKS_SESSION, !name.contains("_xact_"));
            effects
        }
        "txid_current" | "pg_current_xact_id" => Effects::WRITES_OR_LOCKS,
        _ if starts(&["txid_", "pg_current_xact_id", "pg_current_snapshot", "pg_xact_"]) => {
            Effects::WRITES_OR_LOCKS | Effects::OBSERVES
        }
        "lo_create" | "lo_creat" | "lo_from_bytea" | "lo_put" | "lo_unlink" | "lowrite" => {
            Effects::LARGE_OBJECTS
        }
        _ => return None,
    })
}
