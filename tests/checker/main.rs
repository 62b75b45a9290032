//! Tests of the checker and the simulator themselves.

mod agreement;
mod any_number;
mod backend;
mod enumerate;
mod generate;
mod hidden;
mod misbehaviour;
mod postgres;
mod private_inserts;
mod stamp;
mod unruly;

use std::sync::Arc;

use reparent_checker::{ScenarioResult, Status, Verdict};
use reparent_model::{Definition, Plan};
use reparent_scenarios::{Overrides, Scenario, parse_scenario};

fn definition(protocol: &str) -> Definition {
    let mut all = reparent_protocols::definitions()
        .into_iter()
        .chain([Definition::of::<unruly::Unruly>(), Definition::of::<private_inserts::Inserter>()]);
    all.find(|definition| definition.catalog.name == protocol).unwrap()
}

fn plan_with(scenario: &Scenario, overrides: &Overrides) -> Result<Arc<Plan>, reparent::Error> {
    Plan::new(&definition(&scenario.protocol.value), scenario, overrides)
}

fn plan(text: &str) -> Arc<Plan> {
    let plan = parse_scenario("test", text).and_then(|it| plan_with(&it, &Overrides::default()));
    plan.unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn bundled(protocol: &str) -> impl Iterator<Item = Scenario> {
    let parse = move |(name, text)| parse_scenario(&format!("{protocol}/{name}"), text).unwrap();
    reparent_scenarios::bundled(protocol).into_iter().map(parse)
}

#[track_caller]
fn assert_inconclusive(result: &ScenarioResult, why: &str) {
    assert_eq!(result.status(), Status::Undecided);
    assert!(result.properties.iter().all(|found| found.verdict == Verdict::Inconclusive));
    let given = result.coverage.cut_short.as_deref().unwrap();
    assert!(given.contains(why), "{given}");
}
