//! The protocol's monitor, with its latest answers.

use reparent_checker::intern::Interner;
use smallvec::SmallVec;

use super::cache::Cache;
use super::state::{ExchangeId, MonitorId, OutcomeId, ProcessStep, StoreId, ViolationId, WatchId};
use super::tables::Tables;
use crate::erased::value::{AnyMonitor, AnyWatch};
use crate::program::{Program, judge_result};
use crate::report::{Report, Violation};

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

type Question = (StoreId, MonitorId, WatchId, u32, Event);

#[derive(Clone, Default)]
pub(super) struct Monitoring {
    pub(super) monitors: Interner<MonitorId, AnyMonitor>,
    pub(super) watches: Interner<WatchId, AnyWatch>,
    pub(super) violations: Interner<ViolationId, Violation>,
    known: Cache<Question, Judgement>,
}

impl Monitoring {
    /// Shows the monitor an event of `call`, adds its findings to `step`, and returns the new watch.
    pub(super) fn judge(
        &mut self,
        (program, tables): (&Program, &Tables),
        step: &mut ProcessStep,
        (call, watch): (usize, WatchId),
        event: Event,
    ) -> WatchId {
        let question = (step.shared.store, step.shared.monitor, watch, call as u32, event);
        let judgement = self.known.get(&question).unwrap_or_else(|| {
            let judgement = self.ask(program, tables, question);
            self.known.keep(question, judgement)
        });
        step.shared.monitor = judgement.monitor;
        step.met |= judgement.met;
        step.violations.extend(judgement.violations);
        judgement.watch
    }

    fn ask(&self, program: &Program, tables: &Tables, question: Question) -> Judgement {
        let (store, monitor, watch, call, event) = question;
        let (protocol, op) = (&program.protocol, &program.ops[call as usize]);
        let (mut monitor, mut watch) =
            (self.monitors[monitor].clone(), self.watches[watch].clone());
        let (scene, mut report) = ((&tables.stores[store], op), Report::default());
        match event {
            Event::Started => protocol.started(&monitor, scene, &mut watch),
            Event::Applied(exchange) => {
                protocol.applied(
                    (&mut monitor, &mut watch, &mut report),
                    scene,
                    &tables.exchanges[exchange],
                );
            }
            Event::Ended(outcome) => {
                let outcome = outcome.map(|outcome| &tables.outcomes[outcome]);
                protocol.ended((&mut monitor, &mut watch, &mut report), scene, outcome);
                let asserts = program.spec.calls[call as usize].asserts.as_ref();
                outcome.inspect(|outcome| judge_result(op, asserts, outcome, &mut report));
            }
        }
        // Most events change neither, and comparing is quicker than hashing.
        let (_, monitor_was, watch_was, ..) = question;
        Judgement {
            monitor: if monitor == self.monitors[monitor_was] {
                monitor_was
            } else {
                self.monitors.intern(monitor)
            },
            watch: if watch == self.watches[watch_was] {
                watch_was
            } else {
                self.watches.intern(watch)
            },
            met: program.spec.situation_bits(report.met),
            violations: report
                .violations
                .into_iter()
                .map(|it| self.violations.intern(it))
                .collect(),
        }
    }
}
