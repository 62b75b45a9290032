//! How fast the tool itself is, on one thread. `docs/figures.md` has the targets.

use std::sync::Arc;

use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use reparent_checker::{self as check, Effort};
use reparent_model::{Definition, Plan};
use reparent_scenarios::{
    Expectation, Located, Overrides, Profile, Scenario, bundled_profile, read_scenario,
};
use reparent_sim::latency::{Request, measure};

fn bundled(name: &str) -> Scenario {
    let path = format!("{}/../scenarios/bundled/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    read_scenario(path.as_ref()).unwrap()
}

fn definition(protocol: &str) -> Definition {
    reparent_protocols::definitions().into_iter().find(|it| it.catalog.name == protocol).unwrap()
}

fn plan(scenario: &Scenario) -> Arc<Plan> {
    Plan::new(&definition(&scenario.protocol.value), scenario, &Overrides::default()).unwrap()
}

fn seeds(count: u64) -> reparent_sim::Options {
    reparent_sim::Options { seeds: Some(count), ..Default::default() }
}

fn one_thread(_: &mut Criterion) {
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
}

/// One move under traffic, with its setup. An element is a bucket.
fn fan_out(criterion: &mut Criterion) {
    let profile = &Profile::parse("dynamodb", bundled_profile("dynamodb").unwrap()).unwrap();
    let mut group = criterion.benchmark_group("fan-out");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for buckets in [10, 100, 1_000, 10_000] {
        let (values, overrides) = (&[buckets, 1, 8], &Overrides::default());
        let request = Request {
            values,
            overrides,
            profile,
            seed: 0,
            samples: Some(1),
            deadline: &Default::default(),
        };
        group.throughput(Throughput::Elements(buckets));
        group.bench_function(BenchmarkId::from_parameter(buckets), |bencher| {
            bencher.iter(|| measure(&definition("stamp"), &request).unwrap());
        });
    }
}

/// An element is a run.
fn short_runs(criterion: &mut Criterion) {
    const RUNS: u64 = 1000;
    let plan = plan(&bundled("stamp/stale-slow-pass"));
    let mut group = criterion.benchmark_group("simulate");
    group.sample_size(10).sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(RUNS));
    group.bench_function("stamp/stale-slow-pass", |bencher| {
        bencher.iter(|| reparent_sim::simulate(&plan, &seeds(RUNS)).unwrap());
    });
}

/// An element is a request to the store. Known flaws are monitored but ignored, so none is shrunk.
fn long_run(criterion: &mut Criterion, name: &str) {
    let mut scenario = bundled(name);
    let ignore = |(property, _): (Located<String>, _)| (property, Expectation::Ignored);
    scenario.expect = scenario.expect.into_iter().map(ignore).collect();
    let plan = plan(&scenario);
    let run = || reparent_sim::simulate(&plan, &seeds(1)).unwrap().statistics.unwrap().requests;
    let mut group = criterion.benchmark_group("simulate");
    group.sample_size(10).sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(run()));
    group.bench_function(name, |bencher| bencher.iter(run));
}

fn long_runs(criterion: &mut Criterion) {
    for name in ["stamp/sustained", "outbox/sustained", "tree/sustained"] {
        long_run(criterion, name);
    }
}

/// An element is a state.
fn exhaust(criterion: &mut Criterion, name: &str) {
    let plan = plan(&bundled(name));
    let run = || check::check(plan.clone(), &check::Options::default()).coverage.effort;
    let Effort::States(states) = run() else { unreachable!("a check counts states") };
    let mut group = criterion.benchmark_group("check");
    group
        .sample_size(10)
        .sampling_mode(SamplingMode::Flat)
        .throughput(Throughput::Elements(states));
    group.bench_function(name, |bencher| bencher.iter(run));
}

fn checker(criterion: &mut Criterion) {
    exhaust(criterion, "stamp/bad-network");
    exhaust(criterion, "outbox/crashes");
    exhaust(criterion, "tree/opposite-moves-serializable");
}

criterion_group!(benches, one_thread, fan_out, short_runs, long_runs, checker);
criterion_main!(benches);
