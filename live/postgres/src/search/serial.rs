//! The runs of a search in which the operations go one at a time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use reparent_apps::failure::{Failure, Result};
use reparent_apps::judge::answer::{Answer, TextRow};
use reparent_apps::judge::durations::Durations;
use reparent_apps::judge::gaps::SequenceShifts;
use reparent_apps::judge::origins::Origins;
use reparent_apps::judge::serial::{
    Part, Parts, SequenceStart, SerialRun, SerialRuns, has_same_rows, subsets,
};
use reparent_apps::judge::varying::{DELAY, Timing, Varying};
use reparent_apps::terms::STALL;
use reparent_apps::time::MILLISECOND;

use super::answers::answer;
use super::semantics::Semantics;
use super::steps::{Granularity, stalled, steps};
use super::world::{Process, Strikes, World};
use crate::graph::counters::Counter;
use crate::graph::state::{Config, StateId};
use crate::graph::step::{Action, Slot};
use crate::sandbox::saved::SavedSequence;

/// The least time from one actor's operation to another's. Only operations that overlap can read the same millisecond.
const TURN: i64 = MILLISECOND;
const EVERY_PROCESS: u32 = u32::MAX;

/// The runs that have been made, by their first state, their parts and how many stalls they may have.
#[derive(Default)]
pub(crate) struct Serial(HashMap<(StateId, Parts, u16), Arc<[SerialRun]>>);

impl Serial {
    /// Those that begin as the run has which has come to `world`.
    pub(crate) fn of<'a, 'b>(
        &'a mut self,
        world: &World,
        semantics: &'a mut Semantics<'b>,
        hashes: Hashes,
    ) -> impl SerialRuns + use<'a, 'b> {
        Runs { serial: self, hashes, world: world.clone(), semantics }
    }
}

/// How a word is compared that changes with the clock and is no time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hashes {
    MayDiffer,
    MustAgree,
}

struct Runs<'a, 'b> {
    hashes: Hashes,
    serial: &'a mut Serial,
    world: World,
    semantics: &'a mut Semantics<'b>,
}

/// What a serial run has otherwise than the run that it is compared with.
#[derive(Clone, Copy, Default)]
struct Shift {
    sequences: SequenceStart,
    /// As [`reparent_apps::variant::Randomness::reseeded`].
    reseeded: u32,
    clock: bool,
    extra_ticks: i64,
}

impl Runs<'_, '_> {
    /// A shift of something that no operation uses is left out, so that the runs are not made again.
    fn start(&mut self, shift: Shift) -> StateId {
        let sandbox = &mut *self.semantics.sandbox;
        let mut config = Config::clone(sandbox.graph.config(self.world.server));
        if sandbox.graph.tables.has_sequences() {
            config.sequences = shift.sequences;
        }
        config.variant.randomness.reseeded =
            if sandbox.uses_randomness() { shift.reseeded } else { 0 };
        config.variant.has_small_numbers &= shift.reseeded != EVERY_PROCESS;
        config.variant.extra_ticks += (1 + config.variant.extra_ticks) * shift.extra_ticks;
        config.variant.delay = if shift.clock && sandbox.uses_clock() { DELAY } else { 0 };
        sandbox.graph.start(config)
    }

    fn shifted(&mut self, parts: &Parts, shift: Shift) -> Result<Arc<[SerialRun]>> {
        let (server, stalls) = (self.start(shift), self.world.strikes.of(STALL));
        let (semantics, key) = (&mut *self.semantics, (server, parts.clone(), stalls));
        if let Some(known) = self.serial.0.get(&key) {
            return Ok(Arc::clone(known));
        }
        let processes = vec![Process::default(); parts.len()];
        let start = World { server, processes, strikes: Strikes::default(), unsplit_steps: 0 };
        let (mut open, mut seen, mut runs) = (vec![start], HashSet::new(), Vec::new());
        let began = Instant::now();
        while let Some(world) = open.pop() {
            semantics.worker.launcher.timeout.check_end(began)?;
            let successors = successors(semantics, &world, parts, stalls)?;
            if successors.is_empty() {
                let tree =
                    semantics.plan.tree.as_ref().map(|tree| answer(semantics, world.server, tree));
                let (tree, draws) = (tree.transpose()?, draws(semantics, &world));
                runs.push(SerialRun { endings: world.endings(), tree, draws });
            }
            open.extend(successors.into_iter().filter(|world| seen.insert(world.clone())));
        }
        Ok(Arc::clone(self.serial.0.entry(key).or_insert(runs.into())))
    }

    fn trees(&mut self, parts: &Parts, shift: Shift) -> Result<Vec<Arc<Answer>>> {
        Ok(self.shifted(parts, shift)?.iter().filter_map(|run| run.tree.clone()).collect())
    }

    /// How many microseconds the run has lasted. A serial run reads the clock about as often.
    fn lasted(&self, parts: &Parts) -> i64 {
        let (graph, server) = (&self.semantics.sandbox.graph, self.world.server);
        let turns = if graph.config(server).variant.has_ties { parts.concat().len() } else { 0 };
        graph.states[server].counters.get(Counter::Clock) + TURN * turns as i64
    }

    fn varying(&mut self, parts: &Parts) -> Result<Varying> {
        let (first, usual) = (self.first_tree()?, self.trees(parts, Shift::default())?);
        let later = self.trees(parts, Shift { clock: true, ..Shift::default() })?;
        let reseeded = self.trees(parts, Shift { reseeded: EVERY_PROCESS, ..Shift::default() })?;
        let sandbox = &*self.semantics.sandbox;
        let is_simulated = sandbox.histories.unsimulated().is_empty();
        // A real clock may be read at any time in the search.
        let real = if is_simulated { 0 } else { sandbox.loaded.elapsed().as_micros() as i64 };
        let variant = sandbox.graph.config(self.world.server).variant;
        let timing = Timing {
            tolerance: 2 * self.lasted(parts) + real,
            are_distinct: is_simulated && !variant.has_ties && !variant.is_frozen,
            are_equal: is_simulated && self.hashes == Hashes::MustAgree,
        };
        let has_ids = sandbox.graph.observed.asked.transaction_id;
        Ok(Varying::new(&first, [&usual, &later, &reseeded], timing, has_ids))
    }
}

impl SerialRuns for Runs<'_, '_> {
    fn all(&mut self, parts: &Parts, sequences: SequenceStart) -> Result<Arc<[SerialRun]>> {
        let is_advanced = sequences != SequenceStart::AsLoaded;
        let reseeded = if is_advanced { EVERY_PROCESS } else { 0 };
        self.shifted(parts, Shift { sequences, reseeded, clock: is_advanced, extra_ticks: 0 })
    }

    fn sequence_shifts(&self, start: SequenceStart) -> SequenceShifts {
        SavedSequence::shifts(self.semantics.sandbox.graph.tables.sequences.values(), start)
    }

    fn is_written(&self, word: &str) -> bool {
        self.semantics.plan.words().contains(word)
    }

    fn first_tree(&mut self) -> Result<Arc<Answer>> {
        let (query, start) = (self.semantics.plan.tree.as_ref(), self.start(Shift::default()));
        answer(self.semantics, start, query.expect("there is a tree"))
    }

    fn comparable(
        &mut self,
        parts: &Parts,
        own: &Answer,
        serial: &[Arc<Answer>],
    ) -> Result<Vec<[Vec<TextRow>; 2]>> {
        let (varying, lasted) = (self.varying(parts)?, self.lasted(parts));
        let (sandbox, tick) = (&*self.semantics.sandbox, self.semantics.tick(&self.world));
        let pairs = Vec::from_iter(serial.iter().map(|other| varying.comparable([own, other])));
        if !sandbox.uses_clock() || tick == 0 || pairs.iter().any(has_same_rows) {
            return Ok(pairs);
        }
        // Runs of about the same length share these, and no rounding hides so much time.
        let ticks = (lasted / tick).max(1);
        let extra = ticks.unsigned_abs().next_power_of_two() as i64 * 4;
        let [slow, slower] = [extra, 2 * extra]
            .map(|extra_ticks| self.trees(parts, Shift { extra_ticks, ..Shift::default() }));
        let usual = self.trees(parts, Shift::default())?;
        let later = self.trees(parts, Shift { clock: true, ..Shift::default() })?;
        let mut durations = Durations::default();
        durations.add_slower([&usual, &slow?, &slower?], 2.0 * ticks as f64 / extra as f64);
        durations.add_later([&usual, &later], varying.timing.tolerance as f64 / DELAY as f64);
        let pair =
            |other: &Arc<Answer>| varying.comparable(durations.equalised([own, other]).each_ref());
        Ok(serial.iter().map(pair).collect())
    }

    fn defers_to_repeated_numbers(&mut self, serial: &[SerialRun]) -> bool {
        let own = draws(self.semantics, &self.world);
        let defers = !self.semantics.variant(&self.world).repeats_numbers
            && serial.iter().all(|run| run.draws != own);
        self.semantics.sandbox.graph.observed.has_drawn_again |= defers;
        defers
    }

    fn difference_in_origins(
        &mut self,
        parts: &Parts,
        own: &Answer,
        serial: &[Arc<Answer>],
    ) -> Result<Option<String>> {
        let varying = self.varying(parts)?;
        let columns = varying.columns_with_other_words(own, serial);
        self.semantics.sandbox.graph.observed.has_hash_of_time |=
            columns.iter().any(|column| varying.has_hash_of_time(*column));
        let is_due =
            !self.semantics.variant(&self.world).is_frozen || self.hashes == Hashes::MustAgree;
        if columns.is_empty() || !is_due || !self.semantics.sandbox.uses_randomness() {
            return Ok(None);
        }
        let (subsets, mut reseeded) = (subsets(parts), Vec::new());
        for process in 0..parts.len() {
            reseeded
                .push(self.trees(&subsets, Shift { reseeded: 1 << process, ..Shift::default() })?);
        }
        let usual = self.trees(&subsets, Shift::default())?;
        Ok(Origins::new(&usual, &reseeded).difference(&*self.first_tree()?, own, serial))
    }
}

/// As in [`SerialRun`].
fn draws(semantics: &Semantics<'_>, world: &World) -> Vec<i64> {
    let counters = &semantics.sandbox.graph.states[world.server].counters;
    (0..world.processes.len())
        .map(|process| counters.get(Counter::RandomNumbers(process)))
        .collect()
}

/// Each world after one more step of a serial run, which may have so many `stalls`.
fn successors(
    semantics: &mut Semantics<'_>,
    world: &World,
    parts: &Parts,
    stalls: u16,
) -> Result<Vec<World>> {
    let running = world.processes.iter().position(|process| process.operation.is_some());
    let (mut movers, mut successors) = (Vec::from_iter(running), Vec::new());
    for process in (0..parts.len()).filter(|_| running.is_none()) {
        let Ok(Some(line)) = world.next_line(semantics.plan, process) else { continue };
        // An operation that is to run again keeps its turn.
        if world.processes[process].attempt > 0 {
            (movers, successors) = (vec![process], Vec::new());
            break;
        } else if parts[process][line] != Part::Always {
            successors.push(world.clone());
            successors
                .last_mut()
                .into_iter()
                .for_each(|next| next.processes[process].line = line + 1);
        }
        movers.extend((parts[process][line] != Part::Never).then_some(process));
    }
    for process in movers {
        let world = &taking_turn(semantics, world, process)?;
        if world.strikes.of(STALL) < stalls {
            successors.extend(stalled(semantics, world, process)?);
        }
        let Some(step) = steps(semantics, world, process, Granularity::Alone)?.pop() else {
            let label = &semantics.plan.programs[world.clone().operation(process).call].label;
            return Err(Failure::undecided(format!(
                "`{label}` waits for a lock that another of its own connections has"
            )));
        };
        successors.push(step.world);
    }
    Ok(successors)
}

/// `world` a [`TURN`] later, if times tie there and the process is to begin an operation that could have overlapped another.
fn taking_turn(semantics: &mut Semantics<'_>, world: &World, process: usize) -> Result<World> {
    let (own, sandbox) = (&world.processes[process], &*semantics.sandbox);
    let has_no_after = world.next_line(semantics.plan, process) == Ok(Some(own.line));
    let mut others = world.processes.iter().enumerate().filter(|(other, _)| *other != process);
    let mut world = world.clone();
    if sandbox.graph.config(world.server).variant.has_ties
        && own.operation.is_none()
        && has_no_after
        && others.any(|(_, other)| !other.endings.is_empty())
    {
        let elapse = (Slot::clock(process), Action::Elapse { micros: TURN, is_stall: false });
        world.server = semantics.step(world.server, elapse)?[0].1;
    }
    Ok(world)
}
