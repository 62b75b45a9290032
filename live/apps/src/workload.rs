//! Who runs what in a scenario, and which properties are judged.

use reparent_checker::{Call, Line, Property, Spec};
use reparent_scenarios::{Budget, Located, Term};

use crate::program::Program;

/// A query whose rows are judged.
#[derive(Clone)]
pub struct Query {
    pub name: String,
    pub sql: Located<String>,
}

/// A process must wait for another actor to end.
#[derive(PartialEq)]
pub struct NotYet;

#[derive(Clone)]
pub struct Workload {
    pub spec: Spec,
    /// One for each of the spec's calls.
    pub programs: Vec<Program>,
    /// The actor of each process, and its name.
    pub processes: Vec<(usize, String)>,
}

impl Workload {
    /// How often a fault may strike, if it may at all.
    pub fn budget(&self, fault: Term) -> Option<Budget> {
        let found = self.spec.faults.iter().find(|(other, _)| *other == fault);
        found.map(|(_, budget)| *budget).filter(|budget| *budget != Budget::AtMost(0))
    }

    /// The form of a call's operation.
    pub fn form(&self, call: usize) -> &str {
        &self.spec.scenario.sql.operations[self.spec.calls[call].form].0.value
    }

    /// The call on a line of a process's script.
    pub fn call(&self, process: usize, line: usize) -> &Call {
        &self.spec.calls[self.script(process)[line].call().expect("the line is an operation")]
    }

    pub fn program(&self, process: usize, line: usize) -> &Program {
        &self.programs[self.script(process)[line].call().expect("the line is an operation")]
    }

    /// The next line that a process would run, once it is past each `after` that it can pass, given
    /// the line that each is `at`.
    pub fn next_line(
        &self,
        process: usize,
        at: &dyn Fn(usize) -> usize,
    ) -> Result<Option<usize>, NotYet> {
        let has_ended = |actor: usize| {
            let mut copies =
                (0..self.processes.len()).filter(|other| self.processes[*other].0 == actor);
            copies.all(|other| self.next_line(other, at) == Ok(None))
        };
        for (index, line) in self.script(process).iter().enumerate().skip(at(process)) {
            match line {
                Line::Run(_) => return Ok(Some(index)),
                Line::After(actor) if !has_ended(*actor) => return Err(NotYet),
                _ => {}
            }
        }
        Ok(None)
    }

    pub fn script(&self, process: usize) -> &[Line] {
        &self.spec.actors[self.processes[process].0].script
    }

    /// The property of one of the file's queries.
    pub fn property(&self, query: &Query) -> Property {
        let found = self.spec.properties.iter().find(|property| property.name == query.name);
        found.expect("each query is a property").clone()
    }

    /// Whether the scenario has a property of this name, and does not ignore it.
    pub fn judges(&self, name: &str) -> bool {
        let mut all = self.spec.properties.iter().zip(&self.spec.expected);
        all.any(|(property, expected)| property.name == name && expected.is_some())
    }
}
