//! `replay --on`: the steps of a trace, each held until its turn.

use std::collections::BTreeSet;

use reparent_checker::{Deadline, Replay, Trace};
use reparent_model::Plan;
use reparent_model::runner::{TypedStep, TypedSystem};
use reparent_reports::views::server_replay::{ServerOutcome, ServerReplay};
use reparent_scenarios::Error;

use crate::lockstep::{Halt, Lockstep, difference, is_alike, waits};
use crate::server::Server;
use crate::target::{ServerWork, Target, Visit};

/// Takes the steps of `replay`, which must have a trace, on the server.
pub fn replay(target: &Target, plan: &Plan, replay: &Replay) -> Result<ServerReplay, Error> {
    target.run(Replaying { plan, replay, server: target.to_string() })
}

struct Replaying<'a> {
    plan: &'a Plan,
    replay: &'a Replay,
    server: String,
}

impl ServerWork for Replaying<'_> {
    type Output = ServerReplay;

    async fn run<V: Server>(self, visit: &mut Visit<'_, V>) -> Result<ServerReplay, Error> {
        let Replaying { plan, replay, server } = self;
        let mut system = TypedSystem::<V::Model>::new(plan)?;
        let route = system.retrace(replay)?;
        let original = replay.trace.as_ref().expect("the caller has a trace");
        let (empty, mut trace) = (system.empty.clone(), original.clone());
        // The server may take the steps in another order than the one that the snapshots show.
        (trace.steps, trace.violation, trace.snapshots) = (Vec::new(), None, Vec::new());
        let mut result = ServerReplay {
            replay: Replay::clone(replay),
            server,
            trace,
            ending: Vec::new(),
            outcome: ServerOutcome::Inconclusive(Deadline::INTERRUPTED.into()),
            tally: Default::default(),
        };
        let work = async |server: &mut V| {
            let mut run = Lockstep::new(&mut system, server);
            let ended = follow(&mut run, &route, original, &mut result).await;
            if let Some(difference) = difference(ended)? {
                result.outcome = ServerOutcome::Differs(difference);
            }
            result.ending = run.system.describe(&run.place().clone());
            result.tally = run.tally;
            result.trace.steps.splice(..0, run.steps);
            Ok(())
        };
        visit.work(&empty, work).await?;
        let pins = |trace: &Trace| Vec::from_iter(trace.steps.iter().map(|step| step.pin()));
        if pins(&result.trace) == pins(original)
            && matches!(result.outcome, ServerOutcome::Reproduced)
        {
            // These know which step undoes which.
            result.trace.steps.clone_from(&original.steps);
        }
        Ok(result)
    }
}

async fn follow<V: Server>(
    run: &mut Lockstep<'_, V>,
    route: &[TypedStep<V::Model>],
    original: &Trace,
    result: &mut ServerReplay,
) -> Result<(), Halt> {
    run.set_up().await?;
    let mut waiting = BTreeSet::new();
    for (index, taken) in route.iter().enumerate() {
        // A server goes on with a statement as soon as it can, which may be before its turn.
        let resumes = waiting.remove(&taken.process) && taken.request.is_some();
        waiting.extend(waits(taken).then_some(taken.process));
        if resumes && (!run.is_blocked(taken.process) || waits(taken)) {
            continue;
        }
        if resumes || !run.next_steps(taken.process)?.iter().any(|other| is_alike(taken, other)) {
            let step = format!("{}: {}", taken.step.actor, taken.step.request);
            result.outcome = ServerOutcome::Strayed(Some(step));
            return run.compare_contents().await;
        }
        run.take(&route[index..]).await?;
        run.compare_contents().await?;
    }
    run.compare_contents().await?;
    let Some(wanted) = &original.violation else {
        result.outcome = ServerOutcome::Reproduced;
        return Ok(());
    };
    let mut found =
        Vec::from_iter(run.violations.iter().map(|violation| (violation.clone(), Vec::new())));
    if is_quiet(run)? {
        found.extend(run.system.judge_quiet(&run.place().clone())?);
    }
    found.retain(|(violation, _)| violation.property == wanted.property);
    let Some((violation, probe)) =
        found.into_iter().min_by_key(|(violation, probe)| (violation != wanted, probe.len()))
    else {
        result.outcome = ServerOutcome::Strayed(None);
        return Ok(());
    };
    run.recite("(probe)", &probe).await?;
    result.trace.steps.extend(original.steps.iter().filter(|step| step.probe).cloned());
    (result.trace.violation, result.outcome) = (Some(violation), ServerOutcome::Reproduced);
    Ok(())
}

fn is_quiet<V: Server>(run: &mut Lockstep<'_, V>) -> Result<bool, Halt> {
    for process in 0..run.system.processes() {
        if run.next_steps(process)?.iter().any(|taken| !taken.step.is_optional()) {
            return Ok(false);
        }
    }
    Ok(true)
}
