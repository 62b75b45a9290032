//! Running a process's operation on from an answer, to where it needs another step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reparent_checker::{Actor, Learnt, Line, Mode, ModelError};
use reparent_scenarios::{Budget, Term};

use super::continuations::{Arrival, Continuations};
use super::monitoring::{Event, Monitoring};
use super::state::{
    Action, ContinuationId, MemoryId, OutcomeId, Phase, Process, ProcessStep, ReplyId,
    RequestStatus, SentRequest, SessionId, WatchId,
};
use super::store_outcomes::{SharedUsage, StoreMemo};
use super::tables::Tables;
use crate::channel::{Answer, Effect};
use crate::clock::Clock;
use crate::observed;
use crate::operation::Yield;
use crate::pause::{Footprint, Pauses};
use crate::program::Program;
use crate::store::Precision;

/// More questions than an operation would ask its handle between two requests.
const MAX_LOCAL_EFFECTS: usize = 1000;

pub(super) type Done = Result<(), ModelError>;

/// What the reductions assume about a scenario. It starts out as the most that could be hoped,
/// and each contradiction weakens it and restarts the search. So a search that finishes has seen
/// it hold in every state.
#[derive(Clone)]
struct Assumptions {
    usage: SharedUsage,
    time_passes: bool,
}

/// A clone shares the tables, and is for another thread.
#[derive(Clone)]
pub(super) struct Engine {
    pub(super) program: Arc<Program>,
    pub(super) mode: Mode,
    pub(super) tables: Tables,
    pub(super) continuations: Continuations,
    pub(super) store: StoreMemo,
    pub(super) monitoring: Monitoring,
    pub(super) no_memory: MemoryId,
    no_watch: WatchId,
    /// For each actor, the session that its operations start with.
    new_sessions: Vec<SessionId>,
    /// If so, putting off a read could change the clock reading after it, and nothing is fused.
    pub(super) time_passes: bool,
    /// Whether time has been seen to pass, though it was assumed not to.
    has_woken: Arc<AtomicBool>,
    /// The pauses that the steps now being worked out may take.
    pub(super) pauses: Pauses,
    /// The footprint of the requests that those steps have tried, even in vain.
    pub(super) footprint: Footprint,
}

impl Engine {
    pub(super) fn new(program: &Arc<Program>, mode: Mode, learnt: Option<Learnt>) -> Self {
        let learnt = learnt.and_then(|learnt| learnt.downcast_ref::<Assumptions>().cloned());
        let Assumptions { usage, time_passes } = learnt.unwrap_or_else(|| Assumptions {
            usage: Arc::new(program.store.usage().into()),
            time_passes: false,
        });
        let (tables, monitoring) = (Tables::default(), Monitoring::default());
        let connect = |actor| tables.sessions.intern(program.store.connect(actor));
        let mut lines = program.spec.actors.iter().flat_map(|actor| &actor.script);
        Engine {
            new_sessions: (1..=program.spec.actors.len()).map(connect).collect(),
            no_memory: tables.memories.intern(program.protocol.new_memory()),
            no_watch: monitoring.watches.intern(program.protocol.new_watch()),
            continuations: Continuations::new(&tables, mode.reduces),
            store: StoreMemo::new(program, &tables, mode.reduces, usage),
            program: Arc::clone(program),
            mode,
            tables,
            monitoring,
            time_passes: time_passes || lines.any(|line| matches!(line, Line::Wait(_))),
            has_woken: Arc::default(),
            pauses: Pauses::NONE,
            footprint: Footprint::default(),
        }
    }

    pub(super) fn is_invalidated(&self) -> bool {
        self.has_woken.load(Ordering::Relaxed) || self.mode.reduces && self.store.is_invalidated()
    }

    pub(super) fn learnt(&self) -> Learnt {
        let time_passes = self.time_passes || self.has_woken.load(Ordering::Relaxed);
        Arc::new(Assumptions { usage: Arc::clone(&self.store.usage), time_passes })
    }

    /// Shows the monitor an event of `call`, adds its findings to `step`, and returns the new watch.
    pub(super) fn judge(
        &mut self,
        step: &mut ProcessStep,
        call: usize,
        watch: WatchId,
        event: Event,
    ) -> WatchId {
        self.monitoring.judge((&self.program, &self.tables), step, (call, watch), event)
    }

    /// A process at the start of the script of `actor`.
    pub(super) fn new_process(&self, actor: usize) -> Process {
        let mut process = Process {
            actor: actor as u16,
            line: 0,
            phase: Phase::Ended,
            session: self.new_sessions[actor],
            watch: self.no_watch,
            late: Vec::new(),
            results: Vec::new(),
        };
        self.go_to(&mut process, 0, self.no_memory);
        process
    }

    pub(super) fn actor(&self, process: &Process) -> &Actor {
        &self.program.spec.actors[usize::from(process.actor)]
    }

    /// The line that `process` is at, unless it has ended.
    pub(super) fn line(&self, process: &Process) -> Option<Line> {
        self.actor(process).script.get(usize::from(process.line)).copied()
    }

    pub(super) fn call(&self, process: &Process) -> usize {
        match self.line(process) {
            Some(Line::Run(call)) => call,
            _ => unreachable!("a process in an operation is at its line"),
        }
    }

    /// Puts `process` at `line` of its script, or at the first after it that is not `restart`.
    /// Past the last line, it has ended.
    pub(super) fn go_to(&self, process: &mut Process, line: u16, memory: MemoryId) {
        (process.line, process.phase) = (line, Phase::Idle(memory));
        while self.line(process) == Some(Line::Restart) {
            (process.line, process.phase) = (process.line + 1, Phase::Idle(self.no_memory));
        }
        if self.line(process).is_none() {
            (process.line, process.phase, process.watch) = (u16::MAX, Phase::Ended, self.no_watch);
        }
    }

    /// `step` with `fault` charged to its budget, if that allows it.
    pub(super) fn struck(&self, step: &ProcessStep, fault: Option<Term>) -> Option<ProcessStep> {
        let Some(fault) = fault else { return Some(step.clone()) };
        let index = self.program.spec.faults.iter().position(|(on, _)| on.name == fault.name)?;
        let mut step = step.clone();
        match self.program.spec.faults[index].1 {
            Budget::AtMost(limit) if step.shared.spent[index] >= limit => return None,
            Budget::AtMost(_) => step.shared.spent[index] += 1,
            Budget::Unlimited => {}
        }
        step.fault = Some(fault);
        Some(step)
    }

    pub(super) fn with_clock<T>(
        &mut self,
        step: &mut ProcessStep,
        change: impl FnOnce(&mut Clock) -> T,
    ) -> T {
        let mut clock = self.tables.clocks[step.shared.clock].clone();
        let value = change(&mut clock);
        step.shared.clock = self.tables.clocks.intern(clock);
        value
    }

    pub(super) fn wake(&mut self, step: &mut ProcessStep, until: Duration) {
        if !self.time_passes {
            self.has_woken.store(true, Ordering::Relaxed);
        }
        self.with_clock(step, |clock| clock.now = clock.now.max(until));
        step.action = Action::Wake;
    }

    /// Whether time could pass between `step` and the process's question at `at`, or between
    /// that and its first request.
    fn may_stall(&self, step: &ProcessStep, at: ContinuationId) -> bool {
        self.time_passes
            && match self.continuations.get(at).next {
                Yield::Asks(Effect::Now) => true,
                // Later on, a stall could only make the answer yes, which it can always be.
                Yield::Asks(Effect::IsPast(_)) => matches!(step.action, Action::Local(_)),
                _ => false,
            }
    }

    pub(super) fn answer(
        &mut self,
        step: ProcessStep,
        at: ContinuationId,
        answer: Answer<ReplyId>,
        out: &mut Vec<ProcessStep>,
    ) -> Done {
        let arrival = self.continuations.after(&self.program, at, answer)?;
        self.arrive(step, arrival, out)
    }

    /// Runs the operation on from `arrival` until it needs another step or returns.
    pub(super) fn arrive(
        &mut self,
        step: ProcessStep,
        arrival: Arrival,
        out: &mut Vec<ProcessStep>,
    ) -> Done {
        let mut open: smallvec::SmallVec<[_; 1]> = smallvec::smallvec![(step, arrival, 0)];
        let mut stalls = Vec::new();
        while let Some((mut step, Arrival { at, met }, effects)) = open.pop() {
            if effects > MAX_LOCAL_EFFECTS {
                return Err(ModelError::endless(&self.program.ops[self.call(&step.process)]));
            }
            step.met |= met;
            if self.may_stall(&step, at) {
                let mut stalled = ProcessStep { stalls: true, ..step.clone() };
                stalled.process.phase = Phase::Timing(at);
                stalls.push(stalled);
            }
            let Some(answers) = self.settle(&mut step, at) else {
                out.push(step);
                continue;
            };
            for number in answers.rev() {
                let arrival =
                    self.continuations.after(&self.program, at, Answer::Number(number))?;
                open.push((step.clone(), arrival, effects + 1));
            }
        }
        // Of two traces that are as short, the earlier is shown.
        out.append(&mut stalls);
        Ok(())
    }

    /// Puts the process at `at`; or, if that can be answered on the spot, gives the answers.
    pub(super) fn settle(
        &mut self,
        step: &mut ProcessStep,
        at: ContinuationId,
    ) -> Option<std::ops::RangeInclusive<i64>> {
        let now = self.tables.clocks[step.shared.clock].now;
        let only = |number| Some(number..=number);
        step.process.phase = match self.continuations.get(at).next {
            Yield::Asks(Effect::Send(ref requests)) => {
                let status = RequestStatus::Pending { attempts: 0, settled: None };
                let flights =
                    requests.iter().map(|&request| SentRequest { request, status }).collect();
                Phase::Sending { at, flights }
            }
            Yield::Asks(Effect::Timestamp(_)) => Phase::Timing(at),
            Yield::Asks(Effect::Sleep(duration)) => Phase::Sleeping { at, until: now + duration },
            Yield::Asks(Effect::BackOff(_)) => return only(0),
            Yield::Asks(Effect::IsPast(deadline)) => return Some(i64::from(now >= deadline)..=1),
            Yield::Asks(Effect::Pick(options)) => return Some(0..=options as i64 - 1),
            Yield::Asks(Effect::Now) if !self.mode.is_exact => {
                return only(now.as_micros() as i64);
            }
            Yield::Asks(Effect::Now) => {
                return only(
                    self.with_clock(step, |clock| clock.read(Precision::Exact)).as_micros() as i64,
                );
            }
            Yield::Asks(Effect::FreshId) => {
                let source = usize::from(step.process.actor) + 1;
                return only(self.with_clock(step, |clock| clock.fresh_id(source)));
            }
            Yield::Returns(outcome) => {
                self.finish(step, outcome, self.continuations.get(at).memory);
                return None;
            }
        };
        None
    }

    fn finish(&mut self, step: &mut ProcessStep, outcome: OutcomeId, memory: MemoryId) {
        self.compare_with_observed(step, Some(outcome));
        self.end_operation(step, Some(outcome));
        step.returns = Some(outcome);
        let is_daemon = self.actor(&step.process).is_daemon;
        if self.mode.keeps_results && !is_daemon {
            step.process.results.push(outcome);
        }
        let next = if is_daemon { 0 } else { step.process.line + 1 };
        let ends = self.tables.outcomes[outcome].ends_process;
        self.go_to(&mut step.process, if ends { u16::MAX } else { next }, memory);
    }

    pub(super) fn compare_with_observed(&self, step: &mut ProcessStep, outcome: Option<OutcomeId>) {
        let rest = &self.actor(&step.process).script[step.process.line.into()..];
        let outcome = outcome.map(|outcome| &self.tables.outcomes[outcome]);
        step.shared.contradicts_observed |=
            observed::contradicts(&self.program.spec, rest, outcome);
    }

    pub(super) fn end_operation(&mut self, step: &mut ProcessStep, outcome: Option<OutcomeId>) {
        let new_session = self.new_sessions[usize::from(step.process.actor)];
        let session = std::mem::replace(&mut step.process.session, new_session);
        if session != new_session {
            step.shared.store = self.store.disconnect(step.shared.store, session);
        }
        let (call, watch) = (self.call(&step.process), step.process.watch);
        step.process.watch = self.judge(step, call, watch, Event::Ended(outcome));
        for late in &mut step.process.late {
            late.flight = None;
            late.watch.get_or_insert(step.process.watch);
        }
    }
}
