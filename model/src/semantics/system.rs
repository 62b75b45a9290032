//! A scenario's steps as the checker's transition system.

use std::sync::Arc;

use reparent_checker::intern::Interner;
use reparent_checker::{
    self as checker, Exercised, Fusing, Labelled, Learning, Learnt, Line, Local, Mode, ModelError,
    Observable, PauseKinds, ProcessId, Quiet, Reducible, SharedId, Snapshot, Start, Transition,
    TransitionSystem, Unbounded, Waiting, Warning, WarningKind,
};
use reparent_scenarios::{Budget, NOT_OBSERVED, Pin, Term};
use rustc_hash::FxHashSet;

use super::activity::{Activity, Mark};
use super::engine::{Done, Engine};
use super::state::{Phase, Process, ProcessStep, Shared, StoreId};
use super::{narration, steps};
use crate::dynamo::STALE_READ;
use crate::observed;
use crate::pause::{Footprint, Pause, Pauses};
use crate::program::{Program, report_stuck};
use crate::report::{Report, Violation};
use crate::sequential::{Probing, QuietViolation, World};
use crate::step_names::{THEN_STALL, WAKE};
use crate::store::Precision;

/// The most reads that are fused into one transition, so that no cycle consists of fused steps alone.
const MAX_FUSED: usize = 32;

type Found<'a> = dyn FnMut(&Engine, Transition, &[ProcessStep]) + 'a;

/// A clone shares the ids, and is for another thread.
#[derive(Clone)]
pub(crate) struct Semantics {
    pub(super) engine: Engine,
    shareds: Interner<SharedId, Shared>,
    processes: Interner<ProcessId, Process>,
    start: Start,
    activity: Activity,
}

impl Semantics {
    pub(crate) fn new(
        program: &Arc<Program>,
        mode: Mode,
        learnt: Option<Learnt>,
        world: World,
        violations: &[Violation],
    ) -> Semantics {
        let engine = Engine::new(program, mode, learnt);
        let (shareds, processes) = (Interner::default(), Interner::default());
        let shared = shareds.intern(Shared {
            store: engine.tables.stores.intern(world.store),
            monitor: engine.monitoring.monitors.intern(world.monitor),
            clock: engine.tables.clocks.intern(world.clock),
            spent: program.spec.faults.iter().map(|_| 0).collect(),
            contradicts_observed: false,
        });
        let started = program.spec.processes().into_iter();
        let started =
            started.map(|(actor, _)| processes.intern(engine.new_process(actor))).collect();
        let violations = violations.iter().map(Into::into).collect();
        let start = Start { shared, processes: started, violations };
        Semantics { engine, shareds, processes, start, activity: Activity::default() }
    }

    /// Calls `found` with each transition that takes no pause but these, and with its steps.
    pub(super) fn each_transition(
        &mut self,
        at: Local,
        pauses: Pauses,
        found: &mut Found<'_>,
    ) -> Done {
        (self.engine.pauses, self.engine.footprint) = (pauses, Footprint::default());
        let mut first = Vec::new();
        steps::all(&mut self.engine, &self.shareds[at.0], &self.processes[at.1], &mut first)?;
        self.fuse(self.shareds[at.0].store, first, &mut Vec::new(), found)
    }

    /// Extends `run`, which has begun on `store`, by each of `next`, and further for as long as its last step is fusable.
    fn fuse(
        &mut self,
        store: StoreId,
        next: Vec<ProcessStep>,
        run: &mut Vec<ProcessStep>,
        found: &mut Found<'_>,
    ) -> Done {
        for step in next {
            let mut further = Vec::new();
            let repeats = || run.iter().any(|earlier| earlier.process == step.process);
            if step.is_fusable && step.returns.is_none() && run.len() < MAX_FUSED && !repeats() {
                steps::of_script(&mut self.engine, &step.shared, &step.process, &mut further)?;
                // The step after this read has to wait, and the read loses nothing by waiting with it.
                let is_read = |step: &ProcessStep| step.met == 0 && step.shared.store == store;
                if further.is_empty() && run.iter().chain([&step]).all(is_read) {
                    continue;
                }
            }
            run.push(step);
            if further.is_empty() {
                found(&self.engine, self.transition(run), run);
            } else {
                self.fuse(store, further, run, found)?;
            }
            run.pop();
        }
        Ok(())
    }

    fn transition(&self, run: &[ProcessStep]) -> Transition {
        let (last, Engine { program, monitoring, .. }) = (&run[run.len() - 1], &self.engine);
        let bits = last
            .violations
            .iter()
            .map(|id| program.spec.reported_bit(&monitoring.violations[*id].property.into()));
        Transition {
            is_unusual: false,
            to: (
                self.shareds.intern(last.shared.clone()),
                self.processes.intern(last.process.clone()),
            ),
            met: run.iter().fold(0, |met, step| met | step.met),
            violated: bits.fold(0, |set, bit| set | bit),
            steps: run.len() as u8,
            faults: run.iter().filter(|step| step.fault.is_some()).count() as u8,
        }
    }

    pub(super) fn world(&self, shared: SharedId) -> World {
        let (Engine { tables, monitoring, mode, .. }, shared) =
            (&self.engine, &self.shareds[shared]);
        World {
            store: tables.stores[shared.store].clone(),
            monitor: monitoring.monitors[shared.monitor].clone(),
            clock: tables.clocks[shared.clock].clone(),
            precision: if mode.is_exact { Precision::Exact } else { Precision::Levels },
        }
    }

    pub(super) fn probe(
        &self,
        shared: SharedId,
    ) -> Result<(Vec<Term>, Vec<QuietViolation>), ModelError> {
        let (program, world) = (&self.engine.program, self.world(shared));
        let (met, mut violations) = world.judge_quiet(program, Probing::OnCopies)?;
        if !self.shareds[shared].contradicts_observed {
            violations.extend(observed::judge(program, &world).map(|it| (it, Vec::new())));
        }
        Ok((met, violations))
    }

    /// The properties that have had nothing to judge in any state, each with what it has lacked.
    fn unjudged(&self, reached: &mut dyn Iterator<Item = SharedId>) -> Vec<(Term, &'static str)> {
        let Engine { program, tables, monitoring, .. } = &self.engine;
        let lacking = |shared: SharedId| {
            let Shared { monitor, store, .. } = self.shareds[shared];
            program.protocol.nothing_to_judge(&monitoring.monitors[monitor], &tables.stores[store])
        };
        let (mut unjudged, mut seen) = (lacking(self.start.shared), FxHashSet::default());
        let mut states = reached.filter(|shared| seen.insert(*shared));
        while !unjudged.is_empty()
            && let Some(shared) = states.next()
        {
            let here = lacking(shared);
            unjudged.retain(|property| here.contains(property));
        }
        unjudged
    }
}

pub(super) fn labelled(engine: &Engine, step: &ProcessStep) -> Labelled {
    let violations = step.violations.iter().map(|id| (&engine.monitoring.violations[*id]).into());
    (narration::step(engine, step), violations.collect())
}

impl TransitionSystem for Semantics {
    fn start(&mut self) -> Start {
        self.start.clone()
    }

    fn labelled(&mut self, at: Local) -> Result<Vec<(Transition, Vec<Labelled>)>, ModelError> {
        let mut all = Vec::new();
        self.each_transition(at, Pauses::ALL, &mut |engine, transition, run| {
            all.push((transition, run.iter().map(|step| labelled(engine, step)).collect()));
        })?;
        Ok(all)
    }

    fn judge_quiet(&mut self, shared: SharedId) -> Result<Quiet, ModelError> {
        let ((met, violations), program) = (self.probe(shared)?, &self.engine.program);
        let in_words = |(violation, probe): &QuietViolation| {
            (violation.into(), probe.iter().map(|it| narration::probe_step(program, it)).collect())
        };
        let violations = violations.iter().map(in_words).collect();
        Ok(Quiet { met: program.spec.situation_bits(met), violations })
    }

    fn snapshot(&self, shared: SharedId, processes: &[ProcessId]) -> Snapshot {
        let processes = processes.iter().map(|process| &self.processes[*process]);
        narration::snapshot(&self.engine, &self.shareds[shared], processes)
    }

    fn transitions(
        &mut self,
        at: Local,
        pauses: PauseKinds,
        out: &mut Vec<Transition>,
    ) -> Result<checker::Footprint, ModelError> {
        let call = self.engine.line(&self.processes[at.1]).and_then(Line::call);
        let (first, mut marks) = (out.len(), Vec::new());
        self.each_transition(at, Pauses(pauses), &mut |_, transition, run| {
            if pauses == 0 || run[run.len() - 1].pause().is_some_and(Pause::is_optional) {
                out.push(transition);
                run.iter().for_each(|step| Mark::of(step, call, &mut marks));
            }
        })?;
        self.activity.propose(at, marks);
        // A paused read that went on later could only get the same reply or none, which a run without the pause has.
        let gets_reply = |transition: &Transition| {
            let (before, after) = (&self.processes[at.1], &self.processes[transition.to.1]);
            matches!((&before.phase, &after.phase), (Phase::Sending { at: from, .. }, Phase::Sending { at: to, .. })
                if from != to && before.line == after.line)
        };
        let footprint = self.engine.footprint;
        Ok(footprint.for_checker(footprint.has_one_reply && out[first..].iter().all(gets_reply)))
    }
}

impl Waiting for Semantics {
    fn phase(&self, process: ProcessId) -> checker::Phase {
        let process = &self.processes[process];
        match (&process.phase, self.engine.line(process)) {
            (Phase::Ended, _) => checker::Phase::Ended,
            (Phase::Idle(_), Some(Line::After(actor))) => checker::Phase::After(actor),
            (Phase::Idle(_), _) => checker::Phase::Idle,
            _ => checker::Phase::Busy,
        }
    }

    fn is_inert(&self, process: ProcessId) -> bool {
        let process = &self.processes[process];
        process.phase == Phase::Ended && process.late.is_empty()
    }

    fn pass_after(&mut self, process: ProcessId) -> ProcessId {
        let mut passed = self.processes[process].clone();
        let (Phase::Idle(memory), next) = (passed.phase.clone(), passed.line + 1) else {
            unreachable!("a process at an `after` is idle")
        };
        self.engine.go_to(&mut passed, next, memory);
        self.processes.intern(passed)
    }

    fn stuck(&self, process: ProcessId) -> Option<checker::Violation> {
        let (process, mut report) = (&self.processes[process], Report::default());
        let is_resting =
            self.engine.actor(process).is_daemon && matches!(process.phase, Phase::Idle(_));
        let call = self.engine.line(process).and_then(Line::call).filter(|_| !is_resting)?;
        report_stuck(&self.engine.program.ops[call], &mut report);
        report.violations.first().map(Into::into)
    }
}

impl Reducible for Semantics {
    fn fork(&self) -> Option<Box<dyn TransitionSystem>> {
        Some(Box::new(self.clone()))
    }

    fn set_fusing(&mut self, fusing: Fusing) {
        self.engine.mode.fusing = fusing;
    }

    fn has_lagging_reads(&self) -> bool {
        self.engine.program.spec.faults.contains(&(STALE_READ, Budget::Unlimited))
    }

    fn pauses_for(&self, conflicts: u64) -> PauseKinds {
        Footprint::pauses_for(conflicts).0
    }

    fn has_loop(&self, is_among: &dyn Fn(usize) -> bool) -> bool {
        self.engine.continuations.has_cycle(is_among)
    }
}

impl checker::Slow for Semantics {}

impl Learning for Semantics {
    fn prepare_for(&mut self, steps: &[Pin]) {
        self.engine.time_passes |= steps
            .iter()
            .any(|pin| pin.step.trim() == WAKE || pin.step.trim().ends_with(THEN_STALL));
    }

    fn is_invalidated(&self) -> bool {
        self.engine.is_invalidated()
    }

    fn learnt(&self) -> Option<Learnt> {
        Some(self.engine.learnt())
    }
}

impl Unbounded for Semantics {
    fn refutes_abstraction(&self) -> bool {
        let Engine { program, tables, .. } = &self.engine;
        let levelled = program.protocol.store(Precision::Levels);
        let mut exchanges = self.activity.exchanges().into_iter();
        exchanges.any(|id| program.store.misjudges(&levelled, &tables.exchanges[id]))
    }

    fn new_process(&mut self, actor: usize) -> Option<ProcessId> {
        Some(self.processes.intern(self.engine.new_process(actor)))
    }

    fn unbounded_change(&self, from: SharedId, to: SharedId) -> Option<&'static str> {
        let changes_clock = self.shareds[from].clock != self.shareds[to].clock;
        changes_clock.then_some("draws an id, takes a timestamp or lets time pass")
    }
}

impl Observable for Semantics {
    fn remedies(&self, shared: SharedId, property: &str) -> Result<Vec<String>, ModelError> {
        match property == NOT_OBSERVED.name && self.engine.mode.is_exact {
            true => observed::remedies(&self.engine.program, &self.world(shared)),
            false => Ok(Vec::new()),
        }
    }

    fn mark_reached(&mut self, at: Local) {
        self.activity.confirm(at);
    }

    fn exercised(&self, reached: &mut dyn Iterator<Item = SharedId>) -> Option<Exercised> {
        let Engine { program, tables, mode, time_passes, .. } = &self.engine;
        let store = &tables.stores[self.shareds[self.start.shared].store];
        let mut exercised = self.activity.exercised(program, tables, store);
        let unjudged = self.unjudged(reached).into_iter();
        exercised.unjudged =
            unjudged.map(|(property, lacking)| (property.into(), lacking)).collect();
        let misnamed = |(line, why)| Warning::new(WarningKind::NoSharedData, line, why);
        exercised.warnings = program.protocol.misnamed().into_iter().map(misnamed).collect();
        if mode.reduces && program.definition.later_starts_are_stricter && !time_passes {
            exercised
                .assumptions
                .insert("An operation that starts later hides no violation.".into());
        }
        Some(exercised)
    }

    fn results(&self, process: ProcessId) -> Vec<String> {
        let results = self.processes[process].results.iter();
        results.map(|outcome| self.engine.tables.outcomes[*outcome].shown.to_string()).collect()
    }
}
