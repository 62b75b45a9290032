//! A loaded scenario as the checker's transition system.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::{IteratorRandom, SliceRandom};
use reparent_apps::failure::{Failure, Result};
use reparent_apps::terms::{AS_IF_SERIAL, NO_RACE_ERROR, STALL};
use reparent_checker::Deadline;
use reparent_checker::intern::Interner;
use reparent_checker::{
    Exercised, Fusing, Labelled, Learning, Learnt, Local, Mode, Model, ModelError, Observable,
    PauseKinds, ProcessId, Quiet, Reducible, SharedId, Slow, Snapshot, Spec, Start, Trace,
    Transition, TransitionSystem, Unbounded, Waiting,
};
use reparent_scenarios::Pin;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::exercised::SearchLog;
use super::functions;
use super::independence::{Independence, Independent};
use super::lessons::Lessons;
use super::loaded::Loaded;
use super::row_splits::unsplit_steps;
use super::semantics::Semantics;
use super::serial::Serial;
use super::steps::step::Step;
use super::steps::{Granularity, steps};
use super::world::{Process, Strikes, World};
use super::{answers, bounds, conflicts, narration, properties, sources};
use crate::graph::state::{Ordered, StateId};
use crate::replica::Replica;

/// After so many passes with wrong predictions, the order of all writes is kept apart.
const MAX_CORRECTED_PASSES: u32 = 12;
/// How many random ways on are tried for a step that the memo lacks, before the run is given up.
const WALKS_AHEAD: usize = 6;

reparent_checker::ids!(StoredProcessId);

fn to_model_error(failure: Failure) -> ModelError {
    ModelError::new(failure.to_string())
}

impl Model for Loaded {
    fn spec(&self) -> &Spec {
        &self.plan.spec
    }

    fn open(
        self: Arc<Self>,
        mode: Mode,
        learnt: Option<Learnt>,
    ) -> Result<Box<dyn TransitionSystem>, ModelError> {
        let system = self.with(|semantics| {
            if semantics.sandbox.graph.is_outdated() {
                semantics.sandbox.graph.update();

                semantics.sandbox.answers.clear();
            }
            let ordered = if mode.reduces { semantics.sandbox.must_order() } else { Ordered::All };
            // Another thread may learn something while this one waits for the answers.
            let (start, lessons) = (self.start(semantics, ordered), Lessons::of(semantics, mode));
            answers::ask_all(semantics, start.server)?;
            Ok(System {
                violations: answers::always(semantics, start.server)?,
                loaded: Loaded::clone(&self),
                mode,
                ordered,
                lessons,
                serial: Serial::default(),
                independence: Independence::default(),
                start,
                worlds: Interner::default(),
                stored: Interner::default(),
                results: Interner::default(),
                activity: SearchLog::default(),
                corrections: semantics.sandbox.graph.corrections,
                corrected_passes: learnt
                    .and_then(|learnt| learnt.downcast_ref().copied())
                    .unwrap_or(0),
                is_invalidated: false,
                has_met_unreachable: false,
                has_probed: false,
                judged: u64::MAX,
                runs_ahead: true,
                rng: SmallRng::seed_from_u64(0),
            })
        });
        Ok(Box::new(system.map_err(to_model_error)?))
    }

    fn is_slow(&self) -> bool {
        true
    }

    fn helper(&self, number: usize, deadline: &Deadline) -> Option<Arc<dyn Model>> {
        Some(Arc::new(self.on_copy(number, deadline).ok()??))
    }

    fn assumptions(&self, _: bool) -> Vec<String> {
        self.with(|semantics| Ok(bounds::assumptions(semantics.plan, &semantics.sandbox)))
            .unwrap_or_default()
    }
}

/// A [`World`] as it is kept.
#[derive(PartialEq, Eq, Hash)]
struct Stored {
    server: StateId,
    processes: SmallVec<[StoredProcessId; 4]>,
    strikes: Strikes,
    unsplit_steps: usize,
}

/// A step of one process can change another, by waking it. So the whole world is the shared state,
/// and the checker's state of a process is only its position and its results.
pub(crate) struct System {
    loaded: Loaded,
    mode: Mode,
    ordered: Ordered,
    /// What was known when this system was opened.
    lessons: Lessons,
    start: World,
    violations: Vec<reparent_checker::Violation>,
    worlds: Interner<SharedId, Stored>,
    stored: Interner<StoredProcessId, Process>,
    results: Interner<ProcessId, (usize, SmallVec<[SmolStr; 1]>)>,
    serial: Serial,
    independence: Independence,
    activity: SearchLog,
    /// The server's count of corrections when this system was opened.
    corrections: u64,
    corrected_passes: u32,
    is_invalidated: bool,
    has_met_unreachable: bool,
    has_probed: bool,
    /// As [`Slow`] has set them.
    judged: u64,
    runs_ahead: bool,
    rng: SmallRng,
}

/// The steps of one transition: any that are fused into it, and then its last.
type Fused = SmallVec<[Step; 1]>;

impl System {
    pub(crate) fn world(&self, shared: SharedId) -> World {
        let Stored { server, processes, strikes, unsplit_steps } = &self.worlds[shared];
        World {
            server: *server,
            processes: processes.iter().map(|id| self.stored[*id].clone()).collect(),
            strikes: *strikes,
            unsplit_steps: *unsplit_steps,
        }
    }

    pub(crate) fn local(&self, world: &World, process: usize) -> Local {
        let processes =
            world.processes.iter().map(|process| self.stored.intern(process.clone())).collect();
        let results = world.processes[process]
            .endings
            .iter()
            .map(|ending| ending.outcome.result.clone())
            .collect();
        let shared = self.worlds.intern(Stored {
            server: world.server,
            processes,
            strikes: world.strikes,
            unsplit_steps: world.unsplit_steps,
        });
        (shared, self.results.intern((process, results)))
    }

    fn granularity(&self) -> Granularity {
        match self.mode {
            Mode { is_coarse: true, .. } => Granularity::Statements,
            Mode { reduces: true, .. } => Granularity::Reduced,
            _ => Granularity::Finest,
        }
    }

    /// Each transition of a process, with whether its last step is a write that commutes.
    fn fused(
        &mut self,
        semantics: &mut Semantics<'_>,
        world: &World,
        process: usize,
    ) -> Result<Vec<(Fused, bool)>> {
        let (fuses, mut all) =
            (self.mode.fusing != Fusing::None && self.ordered != Ordered::All, Vec::new());
        for mut step in steps(semantics, world, process, self.granularity())? {
            match semantics.variant(&step.world).serves_only_comparison() {
                true => step.violations.clear(),
                false => self.activity.note(semantics, world, process, &step),
            }
            let independent =
                self.mode.reduces.then(|| self.independence.note(&mut semantics.sandbox, &step));
            let (is_read, is_write) =
                (independent == Some(Independent::Read), independent == Some(Independent::Write));
            let may_fuse = fuses && (step.is_local || is_read || is_write);
            let later =
                if may_fuse { self.fused(semantics, &step.world, process)? } else { Vec::new() };
            // Any other step could give up the locks of a write.
            let keeps_locks = !is_write || later.iter().all(|(_, ends_in_write)| *ends_in_write);
            if may_fuse && keeps_locks && (step.is_local || !later.is_empty()) {
                let prefixed = |(later, ends_in_write)| {
                    ([step.clone()].into_iter().chain::<Fused>(later).collect(), ends_in_write)
                };
                all.extend(later.into_iter().map(prefixed));
            } else {
                all.push((Fused::from_iter([step]), is_write));
            }
        }
        Ok(all)
    }

    /// Each transition of a process, with what `describe` makes of its steps.
    fn successors<T>(
        &mut self,
        (shared, id): Local,
        describe: impl Fn(&Semantics<'_>, &Fused) -> T,
    ) -> Result<Vec<(Transition, T)>, ModelError> {
        let (world, process) = (self.world(shared), self.results[id].0);
        self.work(|system, semantics| {
            let misses = semantics.worker.replica.misses;
            let all = Vec::from_iter(
                system.fused(semantics, &world, process)?.into_iter().map(|(fused, _)| fused),
            );
            let described = Vec::from_iter(all.iter().map(|fused| {
                (system.transition(semantics, fused, process), describe(semantics, fused))
            }));
            if system.mode.reduces
                && system.runs_ahead
                && semantics.worker.replica.misses > misses
                && semantics.plan.spec.pins().is_empty()
            {
                let worlds = all.into_iter().filter_map(|mut fused| Some(fused.pop()?.world));
                if let Some(world) =
                    { worlds }.find(|world| semantics.worker.replica.is_near(world.server))
                {
                    system.run_ahead(semantics, world).or_else(|failure| match failure {
                        Failure::Unreachable => Ok(()),
                        failure => Err(failure),
                    })?;
                }
            }
            if !(system.loaded.is_helper || system.mode.is_coarse) {
                semantics.on_replica(Replica::find_picks_if_due)?;
            }
            Ok(described)
        })
    }

    fn transition(&self, semantics: &Semantics<'_>, fused: &Fused, process: usize) -> Transition {
        let violations = fused.iter().flat_map(|step| &step.violations);
        Transition {
            to: self.local(&fused[fused.len() - 1].world, process),
            is_unusual: fused.iter().any(|step| {
                let config = |state| semantics.sandbox.graph.states[state].config;
                let is_variant = step.is_first && config(step.from) != config(self.start.server);
                is_variant || step.is_paused() || step.overlaps || step.timer.is_some()
            }),
            met: 0,
            violated: violations.fold(0, |set, violation| {
                set | self.loaded.plan.spec.bit(&violation.property.name)
            }),
            steps: u8::try_from(fused.len()).unwrap_or(u8::MAX),
            faults: fused.iter().filter(|step| step.fault.is_some()).count() as u8,
        }
    }

    /// Goes on from where the server is, to fill the memo with steps that would each cost a reset later.
    fn run_ahead(&mut self, semantics: &mut Semantics<'_>, mut from: World) -> Result<()> {
        let mut in_vain = 0;
        while in_vain < WALKS_AHEAD && semantics.worker.replica.is_near(from.server) {
            let (mut world, mut order) = (from.clone(), Vec::from_iter(0..from.processes.len()));
            in_vain += 1;
            if semantics.worker.launcher.timeout.deadline.is_over() {
                break;
            }
            'walk: loop {
                order.shuffle(&mut self.rng);
                for process in &order {
                    let misses = semantics.worker.replica.misses;
                    let all = steps(semantics, &world, *process, self.granularity())?;
                    let replica = &semantics.worker.replica;
                    let has_steps = !all.is_empty();
                    match all
                        .into_iter()
                        .filter(|step| replica.is_near(step.world.server))
                        .choose(&mut self.rng)
                    {
                        Some(step) => world = step.world,
                        None if has_steps => return Ok(()),
                        None => continue,
                    }
                    if replica.misses > misses {
                        (from, in_vain) = (world.clone(), 0);
                    }
                    continue 'walk;
                }
                break answers::ask_all(semantics, world.server)?;
            }
        }
        Ok(())
    }

    /// Does `work`. A state that the server turns out not to reach gives nothing, and voids the pass.
    fn work<T: Default>(
        &mut self,
        work: impl FnOnce(&mut System, &mut Semantics<'_>) -> Result<T>,
    ) -> Result<T, ModelError> {
        let result = self.loaded.clone().with(|semantics| {
            let result = work(self, semantics);
            self.is_invalidated |= semantics.sandbox.must_order() > self.ordered
                || semantics.sandbox.graph.is_outdated()
                || Lessons::of(semantics, self.mode) != self.lessons;
            result
        });
        match result {
            Err(Failure::Unreachable) if self.mode.reduces || self.is_invalidated => {
                self.has_met_unreachable = true;
                Ok(T::default())
            }
            result => result.map_err(to_model_error),
        }
    }
}

impl TransitionSystem for System {
    fn start(&mut self) -> Start {
        let locals =
            (0..self.start.processes.len()).map(|process| self.local(&self.start, process));
        let (shared, processes): (Vec<_>, _) = locals.unzip();
        Start { shared: shared[0], processes, violations: self.violations.clone() }
    }

    fn labelled(&mut self, at: Local) -> Result<Vec<(Transition, Vec<Labelled>)>, ModelError> {
        self.successors(at, |semantics, fused| {
            fused
                .iter()
                .map(|step| (narration::step(semantics, step), step.violations.clone()))
                .collect()
        })
    }

    fn transitions(
        &mut self,
        at: Local,
        _: PauseKinds,
        out: &mut Vec<Transition>,
    ) -> Result<reparent_checker::Footprint, ModelError> {
        out.extend(self.successors(at, |_, _| ())?.into_iter().map(|(transition, ())| transition));
        Ok(Default::default())
    }

    fn judge_quiet(&mut self, shared: SharedId) -> Result<Quiet, ModelError> {
        let world = self.world(shared);
        let violations = self.work(|system, semantics| {
            let (plan, serial) = (semantics.plan, &mut system.serial);
            if semantics.variant(&world).serves_only_comparison() {
                let is_judged = plan.judges(AS_IF_SERIAL.name)
                    && system.judged & plan.spec.bit(AS_IF_SERIAL.name) != 0;
                return if is_judged {
                    properties::comparison_at_end(semantics, &world, serial)
                } else {
                    Ok(Vec::new())
                };
            }
            let violations = properties::at_end(semantics, &world, serial, system.judged)?;
            // A client's time or random value looks like a lost write until a probe has shown what it is.
            if violations.iter().any(|violation| violation.property.name == AS_IF_SERIAL.name)
                && !system.mode.is_exact
                && !std::mem::replace(&mut system.has_probed, true)
            {
                semantics.runner().probe_all(&plan.programs, false)?;
            }
            let state = &semantics.sandbox.graph.states[world.server];
            system.activity.endings.insert((world.endings(), state.data, state.config));
            if let Some(tree) = &semantics.plan.tree {
                let tree = answers::answer(semantics, world.server, tree)?;
                system.activity.parents.extend(tree.rows.iter().filter_map(|row| row[1].clone()));
                system.activity.values.extend(tree.rows.iter().flatten().flatten().cloned());
            }
            Ok(violations)
        })?;
        Ok(Quiet {
            met: 0,
            violations: violations.into_iter().map(|violation| (violation, Vec::new())).collect(),
        })
    }

    fn snapshot(&self, shared: SharedId, _: &[ProcessId]) -> Snapshot {
        self.loaded
            .with(|semantics| Ok(narration::snapshot(semantics, &self.world(shared))))
            .unwrap_or_default()
    }
}

impl Waiting for System {}

impl Reducible for System {
    fn set_fusing(&mut self, fusing: Fusing) {
        self.mode.fusing = fusing;
    }

    /// A client's history only grows, and its attempts are counted.
    fn has_loop(&self, _: &dyn Fn(usize) -> bool) -> bool {
        false
    }
}

impl Learning for System {
    fn prepare_for(&mut self, steps: &[Pin]) {
        if !steps.is_empty() {
            self.start.unsplit_steps = unsplit_steps(steps.iter());
        }
    }

    fn verify(&mut self) -> Result<(), ModelError> {
        self.work(|system, semantics| {
            let plan = semantics.plan;
            if system.loaded.is_helper {
                return semantics.runner().probe_all(&plan.programs, true);
            }
            semantics.runner().verify(&plan.programs, plan.budget(STALL).map(|_| plan.stall()))?;
            // A saved run is one of new processes.
            if plan.spec.pins().is_empty() && Lessons::of(semantics, system.mode) == system.lessons
            {
                semantics.sandbox.histories.verify_memory(&plan.programs)?;
            }
            semantics.on_replica(Replica::verify)?;
            system.loaded.verify_copies(semantics)?;
            let sandbox = &mut *semantics.sandbox;
            if sandbox.graph.corrections > system.corrections || system.has_met_unreachable {
                sandbox.graph.forget_predictions();
                (system.is_invalidated, system.corrected_passes) =
                    (true, system.corrected_passes + 1);
            }
            match system.corrected_passes / MAX_CORRECTED_PASSES {
                0 => {}
                1 => sandbox.least_ordered = Ordered::Writes,
                _ => {
                    return Err(Failure::undecided(
                        "runs keep having other results than they have had before",
                    ));
                }
            }
            Ok(())
        })
    }

    fn is_invalidated(&self) -> bool {
        self.is_invalidated
    }

    fn learnt(&self) -> Option<Learnt> {
        Some(Arc::new(self.corrected_passes))
    }
}

impl Slow for System {
    fn slow_properties(&self) -> u64 {
        let plan = &self.loaded.plan;
        let slow =
            [AS_IF_SERIAL.name, NO_RACE_ERROR.name].into_iter().filter(|name| plan.judges(name));
        slow.fold(0, |set, name| set | plan.spec.bit(name))
    }

    fn set_judged(&mut self, properties: u64) {
        self.judged = properties;
    }

    fn set_running_ahead(&mut self, is_on: bool) {
        self.runs_ahead = is_on;
    }
}

impl Unbounded for System {}

impl Observable for System {
    fn exercised(&self, _: &mut dyn Iterator<Item = SharedId>) -> Option<Exercised> {
        *self.loaded.activity.lock() = self.activity.clone();
        self.loaded.with(|semantics| Ok(self.activity.exercised(semantics, self.start.server))).ok()
    }

    fn explain(&mut self, run: &[(Local, SharedId)], trace: &mut Trace) -> Result<(), ModelError> {
        self.work(|system, semantics| {
            let mut taken = Vec::new();
            for &((from, id), to) in run {
                let process = system.results[id].0;
                let mut all = steps(semantics, &system.world(from), process, system.granularity())?
                    .into_iter();
                let Some(step) = all.find(|step| system.local(&step.world, process).0 == to) else {
                    return Ok(());
                };
                taken.push((process, step));
            }
            narration::name_waits(semantics, &taken, trace);
            functions::add(semantics, &taken, trace);
            sources::add(semantics, &taken, trace);
            conflicts::mark(semantics, &taken, trace);
            Ok(())
        })
    }

    fn results(&self, process: ProcessId) -> Vec<String> {
        self.results[process].1.iter().map(SmolStr::to_string).collect()
    }
}
