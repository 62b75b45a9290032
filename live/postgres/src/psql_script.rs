//! SQL for a person to paste, part by part, into several psql windows.

use itertools::Itertools;
use reparent_checker::Replay;

/// The window that holds the locks at which statements pause.
pub const GATES: &str = "the gates";

pub struct Windows {
    pub text: String,
    /// It does whatever belongs to no session.
    first: String,
}

impl Windows {
    /// A script for the run of `replay`, which begins by saying which windows to open.
    pub fn new(replay: &Replay, sessions: Vec<String>, has_gates: bool, advice: &str) -> Windows {
        let first = sessions.first().map_or("any".into(), String::clone);
        let mut windows = Windows { text: String::new(), first };
        windows.comment(&replay.scenario.name);
        for violation in replay.trace.iter().flat_map(|trace| &trace.violation) {
            windows.comment(&format!("{}: {}", violation.property.name, violation.message));
        }
        let names =
            sessions.iter().map(String::as_str).chain(has_gates.then_some(GATES)).join("; ");
        windows.comment(&format!("Open a psql window for each session: {names}."));
        windows.comment(&format!(
            "Paste each part, in order, into the window that it names. {advice}"
        ));
        windows
    }

    pub fn comment(&mut self, text: &str) {
        self.text += &format!("-- {}\n", text.replace(char::is_control, " "));
    }

    /// Begins a part for this `window`.
    pub fn part(&mut self, window: &str, what: &str) {
        self.text.push('\n');
        self.comment(&format!("[{window}] {what}"));
    }

    /// Begins a part that belongs to no session.
    pub fn common_part(&mut self, what: &str) {
        self.part(&self.first.clone(), what);
    }

    /// Adds statements that have no semicolon yet.
    pub fn statements(&mut self, statements: impl IntoIterator<Item = String>) {
        self.text.extend(statements.into_iter().map(|statement| statement + ";\n"));
    }
}
