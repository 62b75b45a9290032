//! Making a real statement pause: it calls a function that waits for an advisory lock of ours.

use pg_escape::quote_literal;
use reparent_model::Pause;

pub(super) const FUNCTION: &str = "reparent_pause";

/// It counts the statement's draws and rows, so that each point of each session has a lock of its own.
pub(super) const CREATE_FUNCTION: &str = "\
CREATE FUNCTION reparent_pause(point text, value bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE passed int := 0; gate bigint;
BEGIN
  IF point = 'snapshot' THEN
    PERFORM set_config('reparent.draw', '0', true), set_config('reparent.row', '0', true);
  ELSIF point <> 'commit' THEN
    passed := current_setting('reparent.' || point)::int + 1;
    PERFORM set_config('reparent.' || point, passed::text, true);
  END IF;
  gate := hashtextextended(concat_ws(' ', current_setting('reparent.session'), point, passed), 0);
  PERFORM pg_advisory_lock_shared(gate);
  PERFORM pg_advisory_unlock_shared(gate);
  RETURN value;
END $$";

/// What comes between a statement and the `COMMIT` that stands for its implicit one.
pub(super) const BEFORE_COMMIT: &str = "SELECT reparent_pause('commit', 0)";

/// The statement that fails a transaction as a server does that aborts it without need.
pub(super) fn abort(code: &str) -> String {
    format!("DO $$ BEGIN RAISE SQLSTATE '{code}'; END $$")
}

/// Gives a session the name that its gates go by. No other on the server may have it.
pub(super) fn name_session(session: &str) -> String {
    format!("SET reparent.session = {}", quote_literal(session))
}

/// The advisory lock at which one session pauses at one point.
#[derive(Clone, PartialEq)]
pub(super) struct Gate {
    pub(super) pause: Pause,
    key: String,
}

impl Gate {
    /// `None` if a statement has no call there.
    pub(super) fn new(session: &str, pause: Pause) -> Option<Gate> {
        let (point, passed) = match pause {
            Pause::Snapshot => ("snapshot", 0),
            Pause::Draws(count) => ("draw", count),
            Pause::Rows(count @ 1..) => ("row", count),
            Pause::Commit => ("commit", 0),
            Pause::Rows(0) | Pause::SequenceRead | Pause::EmptyPoll | Pause::Reply => return None,
        };
        let name = quote_literal(&format!("{session} {point} {passed}"));
        Some(Gate { pause, key: format!("hashtextextended({name}, 0)") })
    }

    /// For another session to run.
    pub(super) fn close(&self) -> String {
        format!("SELECT pg_advisory_lock({})", self.key)
    }

    pub(super) fn open(&self) -> String {
        format!("SELECT pg_advisory_unlock({})", self.key)
    }
}
