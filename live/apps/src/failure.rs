//! What can keep the work from going on.

use std::fmt::Display;

use reparent_scenarios::Error;

#[derive(Clone, Debug)]
pub enum Failure {
    /// The scenario is wrong, or the server is not as it must be.
    Input(Error),
    /// No verdict can be given, for this reason.
    Undecided(String),
    /// The run has come upon something that had to be known at its start, such as a table whose rows must be saved.
    Unprepared,
    /// The resource or a process has not reached a state that was predicted.
    Unreachable,
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub fn input(why: impl Display) -> Failure {
        Failure::Input(Error::new(why.to_string()))
    }

    pub fn undecided(why: impl Display) -> Failure {
        Failure::Undecided(why.to_string())
    }

    /// Something that the search would miss if it let it through.
    pub fn unsupported(what: impl Display) -> Failure {
        Failure::input(format!("an operation uses {what}, which cannot be scheduled"))
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Failure::Input(error) => error.fmt(f),
            Failure::Undecided(why) => why.fmt(f),
            Failure::Unprepared | Failure::Unreachable => "a run could not be repeated".fmt(f),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Input(error)
    }
}
