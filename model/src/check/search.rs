//! The exhaustive search: passes over the states, until one has seen its assumptions hold.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::engine::{Assumptions, Mode};
use super::explorer::{Explorer, Pins};
use super::findings::Findings;
use super::limits::Limits;
use super::pass::{Pass, pass};
use super::persistent::{Forecast, Reducer};
use crate::operation::Defect;
use crate::{Plan, Protocol};

/// Random runs are made first, so that few assumptions are left for a pass to overturn. They go
/// on until this many in a row have taught nothing, or up to the most.
const SCOUTING_PATIENCE: usize = 32;
const MAX_SCOUTING_RUNS: usize = 500;
const SCOUTING_STEPS: usize = 200;

/// A search of fewer states is not worth a second thread.
const LARGE: u64 = 20_000;

pub(super) const SUSTAINED: &str = "a sustained scenario can only be simulated";

/// Visits every state of `plan`, or says in the findings why it did not. Gives back an explorer
/// that is the same on every run, unless a defect has left it useless.
pub(super) fn exhaust<P: Protocol>(
    plan: &Arc<Plan<P>>,
    mode: Mode,
    limits: &Limits,
) -> (Option<Explorer<P>>, Findings) {
    if plan.sustained().is_some() {
        return (None, Findings::stopped(SUSTAINED));
    }
    let steps = plan.pins().iter().map(|pin| pin.value.clone()).collect();
    let search = Search { plan, mode, limits, pins: Pins { steps, whole_run: false } };
    match Defect::catch("the protocol", || search.run()).and_then(|result| result) {
        Ok((explorer, findings)) => (Some(explorer), findings),
        Err(defect) => (None, Findings::stopped(defect)),
    }
}

struct Search<'a, P: Protocol> {
    plan: &'a Arc<Plan<P>>,
    mode: Mode,
    limits: &'a Limits,
    pins: Pins,
}

impl<P: Protocol> Search<'_, P> {
    fn explorer(&self, assumptions: Assumptions<P>) -> Result<Explorer<P>, Defect> {
        Explorer::new(self.plan, self.mode, self.pins.clone(), assumptions)
    }

    fn run(&self) -> Result<(Explorer<P>, Findings), Defect> {
        let mut explorers = vec![scout(self.explorer(Assumptions::default())?, self.limits)?];
        let (mut forecast, mut is_large) = (forecast_of(&explorers), false);
        let (mut findings, has_trap) = loop {
            let is_trial = !is_large && self.limits.threads > 1;
            let limits = self.limits.at_most(if is_trial { LARGE + 1 } else { u64::MAX });
            while is_large && explorers.len() < self.limits.threads {
                explorers.push(explorers[0].clone());
            }
            for explorer in &mut explorers {
                explorer.reducer = forecast.clone().map(Reducer::new);
            }
            let Pass { findings, has_trap } = pass(&mut explorers, &limits)?;
            is_large |= findings.states > LARGE;

            let engine = &explorers[0].engine;
            if engine.is_overturned() || !engine.loops && engine.nodes.has_cycle(|_| true) {
                let assumptions = engine.assumptions();
                explorers.clear();
                explorers.push(scout(self.explorer(assumptions)?, self.limits)?);
                forecast = forecast_of(&explorers);
            } else if is_trial && is_large {
                continue;
            } else if findings.cut_short.is_some() {
                break (findings, false);
            } else {
                forecast = forecast_of(&explorers);
                let mut reducers = explorers.iter().filter_map(|own| own.reducer.as_ref());
                if forecast.iter().all(|later| reducers.all(|reducer| reducer.stands(later))) {
                    break (findings, has_trap);
                }
            }
        };
        findings.cut_short = findings.cut_short.take().or(self.vacuity(&findings, has_trap));

        // Threads number things in no fixed order, and numbers break ties between traces.
        let mut explorer = explorers.swap_remove(0);
        if is_large {
            explorer = self.explorer(explorer.engine.assumptions())?;
        }
        (explorer.reducer, explorer.chart) = (None, None);
        Ok((explorer, findings))
    }

    /// Why a search that has visited every state still says nothing of quiet ones.
    fn vacuity(&self, findings: &Findings, has_trap: bool) -> Option<String> {
        if findings.went_quiet {
            return has_trap.then(|| "some runs can never go quiet".into());
        }
        Some(match self.plan.pins().get(findings.pinned) {
            Some(pin) => {
                format!("the pinned step on line {} no longer fits; `replay` shows why", pin.line)
            }
            None => "no run ever goes quiet".into(),
        })
    }
}

/// What these explorers have learnt of the processes' futures, if the search can use that.
fn forecast_of<P: Protocol>(explorers: &[Explorer<P>]) -> Option<Arc<Forecast>> {
    let charts: Option<Vec<_>> = explorers.iter().map(|own| own.chart.as_ref()).collect();
    Some(Arc::new(Forecast::new(&charts?, &explorers[0].firsts())))
}

/// An explorer like this one, whose assumptions random runs have not overturned.
pub(super) fn scout<P: Protocol>(
    mut explorer: Explorer<P>,
    limits: &Limits,
) -> Result<Explorer<P>, Defect> {
    let mut rng = SmallRng::seed_from_u64(0);
    let (mut successors, mut in_vain) = (Vec::new(), 0);
    for _ in 0..MAX_SCOUTING_RUNS {
        let is_stopped = limits.exceeded(0).is_some();
        if !explorer.engine.mode.reduce || in_vain == SCOUTING_PATIENCE || is_stopped {
            break;
        }
        let discoveries = |own: &Explorer<P>| own.chart.as_ref().map(|chart| chart.discoveries);
        let (mut state, known) = (explorer.start.clone(), discoveries(&explorer));
        for _ in 0..SCOUTING_STEPS {
            successors.clear();
            explorer.expand(&state, &mut successors)?;
            let Some(next) = successors.choose(&mut rng) else { break };
            state = next.state.clone();
        }
        in_vain = if discoveries(&explorer) == known { in_vain + 1 } else { 0 };
        if explorer.engine.is_overturned() {
            (explorer, in_vain) = (explorer.afresh()?, 0);
        }
    }
    if !explorer.engine.loops && explorer.engine.nodes.has_cycle(|_| true) {
        return scout(explorer.afresh()?, limits);
    }
    Ok(explorer)
}
