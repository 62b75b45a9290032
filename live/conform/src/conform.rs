//! `conform`: random schedules on the model and on the server, and the shrinking of a difference.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use reparent_checker::{Shrinker, Step, Trace};
use reparent_model::Plan;
use reparent_model::runner::{TypedStep, TypedSystem};
use reparent_reports::views::conform::{Conformance, Divergence};
use reparent_reports::views::server_replay::Difference;
use reparent_scenarios::{Error, Scenario};

use crate::lockstep::{Halt, Lockstep, difference, is_alike};
use crate::server::Server;
use crate::target::{ServerWork, Target, Visit};

/// A schedule ends here if it has not gone quiet, as under unlimited faults it may not.
const MAX_STEPS: usize = 400;
/// How often a fault strikes where it can, in different schedules.
const FAULT_RATES: [f64; 3] = [0.01, 0.05, 0.25];
/// How often a request pauses where it can, in different schedules.
const PAUSE_RATES: [f64; 3] = [0.0, 0.2, 0.6];
/// How often the process that has just moved moves again, in different schedules.
const STICKINESS: [f64; 3] = [0.0, 0.5, 0.85];

/// A scenario in one variant and with one set of settings.
pub struct Case<'a> {
    /// The scenario as it runs.
    pub plan: &'a Plan,
    /// The seed of each of its schedules.
    pub seeds: Vec<u64>,
}

/// Runs the schedules of one protocol's `cases`, up to the first difference.
pub fn conform(
    target: &Target,
    cases: &[Case<'_>],
    progress: &dyn Fn(),
) -> Result<Conformance, Error> {
    target.run(Conforming { cases, progress })
}

struct Conforming<'a> {
    cases: &'a [Case<'a>],
    progress: &'a dyn Fn(),
}

impl ServerWork for Conforming<'_> {
    type Output = Conformance;

    async fn run<V: Server>(self, visit: &mut Visit<'_, V>) -> Result<Conformance, Error> {
        let mut found = Conformance::default();
        for Case { plan, seeds } in self.cases {
            let (mut system, scenario) = (TypedSystem::<V::Model>::new(plan)?, &plan.spec.scenario);
            let empty = system.empty.clone();
            let work = async |server: &mut V| {
                for seed in seeds {
                    let (mut run, mut schedule) = (Lockstep::new(&mut system, server), Vec::new());
                    let ended = difference(draw(&mut run, *seed, &mut schedule).await)?;
                    found.add(scenario, &run.tally);
                    (self.progress)();
                    let Some(difference) = ended else { continue };
                    let (scenario, drawn) = (Scenario::clone(scenario), run.steps.len());
                    let trace = Trace::of_steps(run.steps);
                    // It is kept first, in case the shrinking is interrupted.
                    let kept =
                        found.divergence.insert(Divergence { scenario, drawn, trace, difference });
                    return shrink(&mut system, server, schedule, kept).await;
                }
                Ok(())
            };
            found.is_interrupted = visit.work(&empty, work).await?.is_none();
            if found.is_interrupted || found.divergence.is_some() {
                break;
            }
        }
        Ok(found)
    }
}

/// Takes random steps, and notes each in `schedule`.
async fn draw<V: Server>(
    run: &mut Lockstep<'_, V>,
    seed: u64,
    schedule: &mut Vec<TypedStep<V::Model>>,
) -> Result<(), Halt> {
    let rng = &mut Pcg64Mcg::seed_from_u64(seed);
    let [fault_rate, pause_rate, stickiness] =
        [FAULT_RATES, PAUSE_RATES, STICKINESS].map(|all| all[rng.gen_range(0..all.len())]);
    run.set_up().await?;
    while schedule.len() < MAX_STEPS {
        let mut order = Vec::from_iter(0..run.system.processes());
        order.shuffle(rng);
        order.extend(schedule.last().map(|last| last.process).filter(|_| rng.gen_bool(stickiness)));
        let mut drawn = None;
        while let Some(process) = order.pop().filter(|_| drawn.is_none()) {
            let (faulty, plain): (Vec<_>, Vec<_>) =
                run.next_steps(process)?.into_iter().partition(|taken| taken.step.fault.is_some());
            let (mut pausing, plain): (Vec<_>, Vec<_>) =
                plain.into_iter().partition(|taken| taken.step.is_optional());
            pausing.retain(|taken| taken.pause.is_some_and(V::can_pause));
            let struck = faulty.choose(rng).filter(|_| rng.gen_bool(fault_rate));
            let paused = pausing.choose(rng).filter(|_| rng.gen_bool(pause_rate));
            drawn = struck.or(paused).or(plain.choose(rng)).cloned();
        }
        let Some(taken) = drawn else { break };
        schedule.push(taken);
        run.take(&schedule[schedule.len() - 1..]).await?;
    }
    run.compare_contents().await
}

/// Leaves out steps for as long as a difference remains. A process's later steps go with an earlier one.
async fn shrink<V: Server>(
    system: &mut TypedSystem<V::Model>,
    server: &mut V,
    mut schedule: Vec<TypedStep<V::Model>>,
    kept: &mut Divergence,
) -> Result<(), Error> {
    let mut shrinker = Shrinker::until_minimal(schedule.len());
    while let Some(steps) = shrinker.propose(schedule.len()) {
        let shorter = [&schedule[..steps.start], &schedule[steps.end..]].concat();
        if let Some(found) = retry(system, server, shorter).await? {
            (schedule, kept.trace.steps, kept.difference) = found;
            shrinker.accept();
        }
    }
    Ok(())
}

/// Takes those steps of `schedule` that still can be taken, up to a difference.
async fn retry<V: Server>(
    system: &mut TypedSystem<V::Model>,
    server: &mut V,
    schedule: Vec<TypedStep<V::Model>>,
) -> Result<Option<(Vec<TypedStep<V::Model>>, Vec<Step>, Difference)>, Error> {
    let (mut run, mut kept) = (Lockstep::new(system, server), Vec::new());
    let follow = async {
        run.set_up().await?;
        for wanted in &schedule {
            // By name, since a request's times and ids change when earlier steps are left out.
            let alike = run.next_steps(wanted.process)?.into_iter().filter(|next| {
                (&next.step.request, next.step.fault) == (&wanted.step.request, wanted.step.fault)
            });
            let distance =
                |next: &TypedStep<_>| (!is_alike(wanted, next), next.reply != wanted.reply);
            if let Some(taken) = alike.min_by_key(distance) {
                kept.push(taken);
                run.take(&kept[kept.len() - 1..]).await?;
            }
        }
        run.compare_contents().await
    };
    Ok(difference(follow.await)?.map(|difference| (kept, run.steps, difference)))
}
