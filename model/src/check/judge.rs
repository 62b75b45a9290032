//! The protocol's monitor, asked once for each distinct event.

use derive_where::derive_where;
use smallvec::SmallVec;

use super::engine::Engine;
use super::intern::{
    ExchangeId, Interner, Memo, MonitorId, OutcomeId, StoreId, ViolationId, WatchId,
};
use super::state::Move;
use crate::term::bits;
use crate::{Monitor, Protocol, Report, Scene, Violation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Event {
    Started,
    Applied(ExchangeId),
    Ended(Option<OutcomeId>),
}

#[derive(Clone)]
struct Judgement {
    monitor: MonitorId,
    watch: WatchId,
    met: u64,
    violations: SmallVec<[ViolationId; 2]>,
}

#[derive_where(Clone)]
pub(super) struct Judge<P: Protocol> {
    pub(super) monitors: Interner<MonitorId, P::Monitor>,
    pub(super) watches: Interner<WatchId, <P::Monitor as Monitor<P>>::Watch>,
    pub(super) violations: Interner<ViolationId, Violation>,
    known: Memo<(StoreId, MonitorId, WatchId, u32, Event), Judgement>,
}

impl<P: Protocol> Default for Judge<P> {
    fn default() -> Self {
        Judge {
            monitors: Interner::default(),
            watches: Interner::default(),
            violations: Interner::default(),
            known: Memo::default(),
        }
    }
}

impl<P: Protocol> Engine<P> {
    /// Shows the monitor an event of `call`, adds its findings to `step`, and returns the new watch.
    pub(super) fn judge(
        &self,
        step: &mut Move,
        call: usize,
        watch: WatchId,
        event: Event,
    ) -> WatchId {
        if let Event::Applied(exchange) = event
            && !P::Monitor::observes(
                &self.plan.protocol,
                &self.exchanges.exchanges[exchange].request,
            )
        {
            return watch;
        }
        let key = (step.shared.store, step.shared.monitor, watch, call as u32, event);
        let ask = || self.judge.known.keep(key, self.ask_monitor(step, call, watch, event));
        let judgement = self.judge.known.get(&key).unwrap_or_else(ask);
        step.shared.monitor = judgement.monitor;
        step.met |= judgement.met;
        step.violations.extend(judgement.violations);
        judgement.watch
    }

    fn ask_monitor(&self, step: &Move, call: usize, watch: WatchId, event: Event) -> Judgement {
        let Engine { plan, judge, exchanges, nodes, .. } = self;
        let scene =
            Scene::new(&plan.protocol, &exchanges.stores[step.shared.store], &plan.calls[call].op);
        let mut monitor = judge.monitors[step.shared.monitor].clone();
        let mut watch = judge.watches[watch].clone();
        let mut report = Report::default();
        match event {
            Event::Started => monitor.started(&scene, &mut watch),
            Event::Applied(exchange) => {
                monitor.applied(&scene, &mut watch, &exchanges.exchanges[exchange], &mut report);
            }
            Event::Ended(outcome) => {
                let outcome = outcome.map(|outcome| &nodes.outcomes[outcome]);
                monitor.ended(&scene, &mut watch, outcome, &mut report);
                if let Some(outcome) = outcome {
                    crate::Plan::<P>::judge_result(&plan.calls[call], outcome, &mut report);
                }
            }
        }
        Judgement {
            monitor: judge.monitors.intern(monitor),
            watch: judge.watches.intern(watch),
            met: bits(P::SITUATIONS, report.met),
            violations: report
                .violations
                .into_iter()
                .map(|found| judge.violations.intern(found))
                .collect(),
        }
    }
}
