//! The operations of a scenario, and what they return.

use std::fmt;

use reparent_model::postgres::{Failure, Name};
use reparent_model::{Call, Term};
use reparent_scenarios::Error;

use super::catalog::{operation, result};
use super::schema::{DEPRECATED, INHERIT, ISOLATE, RETIRED};
use crate::common::Refusal;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Add {
        unit: Name,
        parent: Option<Name>,
    },
    Move {
        unit: Name,
        parent: Option<Name>,
    },
    Undo(Name),
    Enact(Name),
    /// Retires or deprecates.
    End {
        unit: Name,
        status: &'static str,
        action: Option<Action>,
    },
    Delete(Name),
    Order(Name, i64),
    Rebuild,
    DropCache,
    Edit(Name),
    Link(Name, &'static str),
    Notify(Name),
    /// Reads the view. Only a probe does.
    List,
}

/// What becomes of the live children of a unit that ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Block,
    Cascade,
    Reparent,
}

impl Op {
    pub(super) fn parse(form: Term, arguments: &[&str]) -> Result<Op, Error> {
        let (unit, parent) = (|| Name::from(arguments[0]), arguments.get(1).map(Name::new));
        let deprecate = |action| Op::End { unit: unit(), status: DEPRECATED, action };
        Ok(match form {
            operation::ADD | operation::ADD_UNDER => Op::Add { unit: unit(), parent },
            operation::MOVE | operation::MOVE_TO_ROOT => Op::Move { unit: unit(), parent },
            operation::UNDO => Op::Undo(unit()),
            operation::ENACT => Op::Enact(unit()),
            operation::RETIRE => Op::End { unit: unit(), status: RETIRED, action: None },
            operation::DEPRECATE => deprecate(None),
            operation::DEPRECATE_BLOCK => deprecate(Some(Action::Block)),
            operation::DEPRECATE_CASCADE => deprecate(Some(Action::Cascade)),
            operation::DEPRECATE_REPARENT => deprecate(Some(Action::Reparent)),
            operation::DELETE => Op::Delete(unit()),
            operation::ORDER => {
                let refusal = |_| {
                    Error::new(format!("`order` takes a whole number, and not `{}`", arguments[1]))
                };
                Op::Order(unit(), arguments[1].parse().map_err(refusal)?)
            }
            operation::REBUILD => Op::Rebuild,
            operation::DROP_CACHE => Op::DropCache,
            operation::EDIT => Op::Edit(unit()),
            operation::LINK_INHERIT => Op::Link(unit(), INHERIT),
            operation::LINK_ISOLATE => Op::Link(unit(), ISOLATE),
            operation::NOTIFY => Op::Notify(unit()),
            _ => unreachable!("every form in the catalog is parsed"),
        })
    }

    pub(super) fn adds(&self) -> Option<&str> {
        if let Op::Add { unit, .. } = self { Some(unit) } else { None }
    }

    /// The units that it names.
    pub(super) fn units(&self) -> Vec<&str> {
        match self {
            Op::Add { unit, parent } | Op::Move { unit, parent } => {
                [unit].into_iter().chain(parent).map(Name::as_str).collect()
            }
            Op::Undo(unit)
            | Op::Enact(unit)
            | Op::End { unit, .. }
            | Op::Delete(unit)
            | Op::Order(unit, _)
            | Op::Edit(unit)
            | Op::Link(unit, _)
            | Op::Notify(unit) => vec![unit],
            Op::Rebuild | Op::DropCache | Op::List => Vec::new(),
        }
    }
}

/// Refuses an `undo` that would have nothing to compensate.
pub(super) fn refuse_baseless_undo(calls: &[Call<Op>]) -> Result<(), Error> {
    let moves = |call: &Call<Op>, wanted| {
        call.in_setup && matches!(&call.op, Op::Move { unit, .. } if unit == wanted)
    };
    for call in calls.iter().filter(|call| call.asserts != Some(result::NOT_FOUND)) {
        if let Op::Undo(unit) = &call.op
            && !calls.iter().any(|call| moves(call, unit))
        {
            return Err(Error::new(format!(
                "`undo {unit}` compensates a move in `setup`, which has none of `{unit}`"
            ))
            .at(call.line));
        }
    }
    Ok(())
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Op::Add { unit, parent: None } => write!(f, "add {unit}"),
            Op::Add { unit, parent: Some(parent) } => write!(f, "add {unit} under {parent}"),
            Op::Move { unit, parent: None } => write!(f, "move {unit} to root"),
            Op::Move { unit, parent: Some(parent) } => write!(f, "move {unit} under {parent}"),
            Op::Undo(unit) => write!(f, "undo {unit}"),
            Op::Enact(unit) => write!(f, "enact {unit}"),
            Op::End { unit, status: RETIRED, .. } => write!(f, "retire {unit}"),
            Op::End { unit, action: None, .. } => write!(f, "deprecate {unit}"),
            Op::End { unit, action: Some(action), .. } => {
                write!(f, "deprecate {unit} {}", format!("{action:?}").to_lowercase())
            }
            Op::Delete(unit) => write!(f, "delete {unit}"),
            Op::Order(unit, place) => write!(f, "order {unit} {place}"),
            Op::Rebuild => f.write_str("rebuild"),
            Op::DropCache => f.write_str("drop-cache"),
            Op::Edit(unit) => write!(f, "edit {unit}"),
            Op::Link(unit, policy) => write!(f, "link {unit} {policy}"),
            Op::Notify(unit) => write!(f, "notify {unit}"),
            Op::List => f.write_str("list the view"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Done,
    /// The units of the view, in its order.
    Listed(Vec<Name>),
    Refused(Refusal),
}

impl reparent_model::Outcome for Outcome {
    fn result(&self) -> Term {
        match self {
            Outcome::Done | Outcome::Listed(_) => result::OK,
            Outcome::Refused(Refusal::Decided(result)) => *result,
            Outcome::Refused(Refusal::Failed(Failure::DuplicateKey)) => result::EXISTS,
            Outcome::Refused(Refusal::Failed(_)) => result::FAILED,
        }
    }

    fn succeeded(&self) -> bool {
        [result::OK, result::UNCHANGED].contains(&self.result())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = reparent_model::Outcome::result(self).name;
        match self {
            Outcome::Refused(Refusal::Failed(failure)) => write!(f, "{result} ({failure})"),
            _ => f.write_str(result),
        }
    }
}
