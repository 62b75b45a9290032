//! What a piece of SQL may do, judged by its words alone.
//!
//! These only ever make the search more careful. Which tables a statement writes, what it waits for
//! and what it commits are asked of the server.

use std::collections::BTreeSet;

use super::tokens::{Kind, Token, tokens, word_at};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub(crate) struct Effects: u32 {
        /// It names a table, a view or a sequence of the schema.
        const READS = 1;
        /// It writes, locks, uses a sequence or can pause.
        const ACTS = 1 << 1;
        /// It changes its session beyond its transaction.
        const LASTS = 1 << 2;
        /// It can notice an open transaction without waiting for it, as SKIP LOCKED does.
        const OBSERVES = 1 << 3;
        /// It takes a lock that stops even reads.
        const LOCKS_TABLE = 1 << 4;
        const LOCKS_SESSION = 1 << 5;
        /// It shows transaction ids, whose order is that of the first writes.
        const TRANSACTION_IDS = 1 << 6;
        /// It reads the time at which its transaction began.
        const START_TIME = 1 << 7;
        const CLOCK = 1 << 8;
        const UUID = 1 << 9;
        const RANDOM = 1 << 10;
        /// It sets a parameter with a dot in its name, which a session never forgets.
        const CUSTOM_SETTING = 1 << 11;
        const TIMEOUT = 1 << 12;
        /// It has an EXCEPTION block, which gives up locks when it catches an error.
        const CATCHES = 1 << 13;
        const CATCHES_DEADLOCK = 1 << 14;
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
        const UNKNOWN = Self::READS.bits() | Self::ACTS.bits() | Self::LASTS.bits() | Self::OBSERVES.bits();
        /// What makes a step depend on sessions that it does not wait for.
        const NOTICES_OTHERS = Self::OBSERVES.bits() | Self::SKIPS_LOCKS.bits();
        const TIME = Self::START_TIME.bits() | Self::CLOCK.bits();
        const VOLATILE_VALUES = Self::TRANSACTION_IDS.bits() | Self::START_TIME.bits() | Self::CLOCK.bits() | Self::UUID.bits();
    }
}

/// The effects of a text by itself, and the names through which it may have more.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mentions {
    pub(crate) effects: Effects,
    pub(crate) functions: BTreeSet<String>,
    pub(crate) names: BTreeSet<String>,
}

impl Mentions {
    pub(crate) fn of_text(sql: &str) -> Mentions {
        let opaque =
            || Mentions { effects: Effects::UNKNOWN | Effects::LOCKS_TABLE, ..Mentions::default() };
        tokens(sql).map_or_else(opaque, |tokens| Mentions::of(&tokens))
    }

    pub(crate) fn of(tokens: &[Token<'_>]) -> Mentions {
        let mut mentions = Mentions::default();
        let runs_text = (0..tokens.len()).any(|index| match tokens[index].word() {
            "execute" => !["function", "procedure"].contains(&word_at(tokens, index + 1)),
            word => word == "do" && index == 0,
        });
        if runs_text && word_at(tokens, 0) != "do" {
            mentions.effects |= Effects::DYNAMIC | Effects::READS | Effects::ACTS;
        }
        for (index, token) in tokens.iter().enumerate() {
            if let Kind::Literal(text) = &token.kind
                && runs_text
            {
                mentions.add(Mentions::of_text(text));
            }
            let Some(name) = token.name() else { continue };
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
                mentions.add(Mentions::of_text(sequence));
            }
        }
        mentions
    }

    fn add(&mut self, other: Mentions) {
        self.effects |= other.effects;
        self.functions.extend(other.functions);
        self.names.extend(other.names);
    }
}

fn of_word(name: &str, tokens: &[Token<'_>], index: usize) -> Effects {
    let (before, after) = (word_at(tokens, index.wrapping_sub(1)), word_at(tokens, index + 1));
    let starts_statement = index == 0 || [";", "begin", "then", "else", "loop"].contains(&before);
    match tokens[index].word() {
        "insert" | "update" | "delete" | "merge" => Effects::ACTS,
        "share" if before == "for" || before == "key" => Effects::ACTS,
        "lock" | "truncate" | "cluster" | "vacuum" | "reindex" if starts_statement => {
            Effects::ACTS | Effects::LOCKS_TABLE
        }
        "nowait" => Effects::SKIPS_LOCKS,
        "locked" if before == "skip" => Effects::OBSERVES | Effects::SKIPS_LOCKS,
        "current_timestamp" | "localtimestamp" | "current_time" | "localtime" => {
            Effects::START_TIME
        }
        "temp" | "temporary" | "pg_temp" => Effects::LASTS | Effects::TEMPORARY,
        // A cursor that a function returns keeps its snapshot.
        "refcursor" => Effects::ACTS,
        "exception" if after == "when" => Effects::CATCHES,
        "deadlock_detected" | "others" | "transaction_rollback" => Effects::CATCHES_DEADLOCK,
        "sqlstate" if before == "when" => Effects::CATCHES_DEADLOCK,
        "isolation" => Effects::ISOLATION,
        "serializable" if tokens.iter().any(|it| ["commit", "rollback"].contains(&it.word())) => {
            Effects::HIDDEN_SERIALIZABLE
        }
        "listen" if starts_statement => Effects::LISTENS,
        "set" | "reset" if starts_statement => {
            let is_custom = (2..=3).any(|ahead| word_at(tokens, index + ahead) == ".");
            match after {
                _ if is_custom => Effects::LASTS | Effects::CUSTOM_SETTING,
                "constraints" => Effects::ACTS,
                "local" | "transaction" => Effects::empty(),
                _ => Effects::LASTS,
            }
        }
        _ => match name {
            "xmin" | "xmax" | "pg_locks" | "pg_stat_activity" => {
                Effects::OBSERVES | Effects::TRANSACTION_IDS
            }
            "pg_sequences" | "pg_sequence_last_value" => Effects::ACTS | Effects::ANY_SEQUENCE,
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
        "now" | "transaction_timestamp" => Effects::START_TIME,
        "clock_timestamp" | "statement_timestamp" | "timeofday" => Effects::CLOCK,
        "gen_random_uuid" | "uuidv4" | "uuid_generate_v4" => Effects::UUID,
        "uuidv7" | "uuid_generate_v1" | "uuid_generate_v1mc" => Effects::UUID | Effects::CLOCK,
        "random" | "random_normal" | "gen_random_bytes" | "gen_salt" => Effects::RANDOM,
        "nextval" | "setval" if argument.is_some() => Effects::ACTS,
        "nextval" | "setval" => Effects::ACTS | Effects::ANY_SEQUENCE,
        "currval" | "lastval" | "pg_notify" | "pg_sleep" | "pg_sleep_for" => Effects::empty(),
        "set_config" => match argument {
            Some(name) if name.ends_with("_timeout") => Effects::LASTS | Effects::TIMEOUT,
            Some(name) if !name.contains('.') => Effects::LASTS,
            _ => Effects::LASTS | Effects::CUSTOM_SETTING,
        },
        _ if starts(&["pg_advisory_xact"]) => Effects::ACTS,
        _ if starts(&["pg_try_advisory_xact"]) => Effects::ACTS | Effects::OBSERVES,
        _ if starts(&["pg_advisory"]) => Effects::ACTS | Effects::LASTS | Effects::LOCKS_SESSION,
        _ if starts(&["pg_try_advisory"]) => Effects::UNKNOWN | Effects::LOCKS_SESSION,
        _ if starts(&["txid_", "pg_current_xact_id", "pg_current_snapshot", "pg_xact_"]) => {
            Effects::ACTS | Effects::OBSERVES | Effects::TRANSACTION_IDS
        }
        "lo_create" | "lo_creat" | "lo_from_bytea" | "lo_put" | "lo_unlink" | "lowrite" => {
            Effects::LARGE_OBJECTS
        }
        _ => return None,
    })
}
