//! The runs of a search in which the operations go one at a time.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::properties::answer;
use super::steps::{Wanted, steps};
use super::world::{Semantics, World};
use crate::failure::{Failure, Result};
use crate::judge::answer::{Answer, TextRow};
use crate::judge::serial::{Part, Parts, Sequences, SerialRun, SerialRuns};
use crate::runs::state::Config;
use crate::volatile::{Rewriter, SECOND, Volatile, named};

pub(crate) struct Serial {
    start: World,
    known: HashMap<(Parts, Sequences), Arc<[SerialRun]>>,
}

impl Serial {
    pub(crate) fn new(start: World) -> Serial {
        Serial { start, known: HashMap::new() }
    }

    pub(crate) fn on<'a>(&'a mut self, semantics: &'a mut Semantics<'_>) -> impl SerialRuns + 'a {
        Runs {
            serial: self,
            semantics: Semantics { plan: semantics.plan, sandbox: semantics.sandbox },
        }
    }
}

struct Runs<'a> {
    serial: &'a mut Serial,
    semantics: Semantics<'a>,
}

impl SerialRuns for Runs<'_> {
    fn all(&mut self, parts: &Parts, sequences: Sequences) -> Result<Arc<[SerialRun]>> {
        let (semantics, start) = (&mut self.semantics, &self.serial.start);
        let server = &mut semantics.sandbox.server;
        let sequences =
            if server.runner.tables.has_sequences() { sequences } else { Sequences::AsLoaded };
        let key = (parts.clone(), sequences);
        if let Some(known) = self.serial.known.get(&key) {
            return Ok(Arc::clone(known));
        }
        let config = Config { sequences, ..server.config(start.server).clone() };
        let start = World { server: server.start(config), ..start.clone() };
        let (mut open, mut seen, mut runs) = (vec![start], HashSet::new(), Vec::new());
        while let Some(world) = open.pop() {
            let next = |process| Some((process, world.next_line(semantics.plan, process).ok()??));
            let next = Vec::from_iter((0..parts.len()).filter_map(next));
            let mut successors = Vec::new();
            for &(process, line) in &next {
                if parts[process][line] != Part::Always {
                    let mut skipped = world.clone();
                    skipped.processes[process].line = line + 1;
                    successors.push(skipped);
                }
                if parts[process][line] != Part::Never {
                    successors.push(run_operation(semantics, &world, process)?);
                }
            }
            open.extend(successors.into_iter().filter(|world| seen.insert(world.clone())));
            if next.is_empty() {
                let tree =
                    semantics.plan.tree.as_ref().map(|tree| answer(semantics, world.server, tree));
                runs.push(SerialRun { endings: world.endings(), tree: tree.transpose()? });
            }
        }
        Ok(Arc::clone(self.serial.known.entry(key).or_insert(runs.into())))
    }

    fn first_tree(&mut self) -> Result<Arc<Answer>> {
        let query = self.semantics.plan.tree.as_ref().expect("there is a tree");
        answer(&mut self.semantics, self.serial.start.server, query)
    }

    fn comparable(&self, trees: [&Answer; 2]) -> [Vec<TextRow>; 2] {
        with_times_merged(&self.semantics, trees)
    }

    fn masked(&self, id: &str) -> String {
        named(id, &[], &|value| self.semantics.sandbox.is_made(value))
    }
}

/// The world after the next operation of a process, with no step of any other.
fn run_operation(semantics: &mut Semantics<'_>, from: &World, process: usize) -> Result<World> {
    let mut world = from.clone();
    while world.processes[process].endings.len() == from.processes[process].endings.len() {
        let Some(step) = steps(semantics, &world, process, Wanted::None)?.pop() else {
            let label = &semantics.plan.programs[world.operation(process).call].label;
            return Err(Failure::undecided(format!(
                "`{label}` waits for a lock that another of its own connections has"
            )));
        };
        world = step.world;
    }
    Ok(world)
}

/// The rows of two answers, with one value for new times that could come from two readings of a
/// clock. No two readings are further apart than the search has lasted.
fn with_times_merged(semantics: &Semantics<'_>, answers: [&Answer; 2]) -> [Vec<TextRow>; 2] {
    let rewritten = |replace: &mut dyn FnMut(i64) -> i64| {
        let replace = &mut |value| match value {
            Volatile::Time(time) if semantics.sandbox.is_made(value) => {
                Volatile::Time(replace(time))
            }
            _ => value,
        };
        let mut rewriter = Rewriter { transaction_ids: &[], replace };
        let mut text =
            |value: &String| String::from_utf8_lossy(&rewriter.text(value.as_bytes())).into();
        let mut row = |row: &TextRow| row.iter().map(|it| it.as_ref().map(&mut text)).collect();
        answers.map(|answer| answer.rows.iter().map(&mut row).collect())
    };
    let mut times = BTreeSet::new();
    rewritten(&mut |time| (times.insert(time), time).1);
    let lasted = semantics.sandbox.loaded.elapsed().as_micros() as i64 + SECOND;
    let earliest_near = |time: &i64| times.range(time - lasted..*time).next().copied();
    rewritten(&mut |time| std::iter::successors(Some(time), earliest_near).last().unwrap_or(time))
}
