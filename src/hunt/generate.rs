//! Small random scenarios, and smaller ones made from them.

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use proptest::{collection, option};
use reparent_model::{Term, Workloads};
use reparent_scenarios::{Actor, Budget, Catalog, Error, Located, Scenario, parse_scenario};

const NAMES: [&str; 3] = ["first", "second", "third"];
const MAX_PHRASES: usize = 2;
const MAX_FAULTS: usize = 2;
/// How often each fault may strike. Twice is what it takes to defeat a second pass or a retry.
const BUDGETS: [u16; 3] = [1, 1, 2];

fn lines(text: &str) -> impl Iterator<Item = Located<String>> {
    let lines = text.split(';').map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| Located::nowhere(line.into()))
}

fn after(actor: &str) -> String {
    format!("after {actor}")
}

/// A scenario of the protocol with no actor yet, and with this line under `[settings]`.
fn blank(catalog: &Catalog, setting: &str) -> Result<Scenario, Error> {
    let text = format!("protocol = ''\nactors.first = ['restart']\n[settings]\n{setting}");
    let blank = parse_scenario(catalog.name, &text)?;
    Ok(Scenario { protocol: catalog.name.into(), actors: Vec::new(), ..blank })
}

/// Every two of `phrases` after each setup, with no fault.
pub(super) fn pairs(
    catalog: &Catalog,
    workloads: &Workloads,
    phrases: &[&str],
) -> Result<Vec<Scenario>, Error> {
    let (blank, pairs) = (blank(catalog, "")?, phrases.iter().combinations_with_replacement(2));
    let scenario = |(pair, setup): (Vec<&&str>, &&str)| {
        let actor =
            |(name, phrase): (&str, &&str)| Actor::new(name.into(), lines(phrase).collect());
        let actors = NAMES.into_iter().zip(pair).map(actor).collect();
        Scenario { setup: lines(setup).collect(), actors, ..blank.clone() }
    };
    Ok(pairs.cartesian_product(workloads.setups).map(scenario).collect())
}

/// Draws scenarios of up to three actors, of which the later may wait for an earlier, and up to two faults.
pub(super) fn random(
    catalog: &Catalog,
    workloads: &Workloads,
    phrases: Vec<&'static str>,
    seed: u64,
) -> Result<impl FnMut() -> Scenario + use<>, Error> {
    // Half of the scenarios have no setting.
    let settings = workloads.settings.iter().flat_map(|setting| [setting, ""]).chain([""]);
    let blanks: Vec<_> = settings.map(|setting| blank(catalog, setting)).try_collect()?;
    let phrases = collection::vec(select(phrases), 1..=MAX_PHRASES);
    let scripts = collection::vec((phrases, option::of(any::<[Index; 2]>())), 1..=NAMES.len());
    let faults = subsequence(catalog.faults, 0..=MAX_FAULTS.min(catalog.faults.len()));
    let parts = (select(blanks), select(workloads.setups), scripts, faults, select(&BUDGETS));
    let scenarios = parts.prop_map(|(mut scenario, setup, scripts, faults, budget)| {
        scenario.setup = lines(setup).collect();

        for (index, (phrases, wait)) in scripts.into_iter().enumerate() {
            let mut script = Vec::from_iter(phrases.into_iter().flat_map(lines));
            if let Some([other, place]) = wait.filter(|_| index > 0 && !script.is_empty()) {
                let line = Located::nowhere(after(NAMES[other.index(index)]));
                script.insert(place.index(script.len()), line);
            }
            scenario.actors.push(Actor::new(NAMES[index].into(), script));
        }
        let names = faults.iter().map(|fault| Located::nowhere(fault.name.to_owned()));
        scenario.faults = names.map(|fault| (fault, Budget::AtMost(budget))).collect();
        scenario
    });
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut runner = TestRunner::new_with_rng(Config::default(), rng);
    Ok(move || scenarios.new_tree(&mut runner).expect("nothing is filtered").current())
}

/// `scenario` without one fault, second strike, actor, line or setting, in each way.
pub(crate) fn smaller(scenario: &Scenario) -> Vec<Scenario> {
    let mut all = Vec::new();
    let mut add = |count: usize, remove: &dyn Fn(&mut Scenario, usize)| {
        for index in (0..count).rev() {
            let mut smaller = scenario.clone();
            remove(&mut smaller, index);
            drop_idle_actors(&mut smaller);
            all.extend((!smaller.actors.is_empty()).then_some(smaller));
        }
    };
    add(scenario.faults.len(), &|smaller, index| drop(smaller.faults.remove(index)));
    let twice =
        Vec::from_iter(scenario.faults.iter().positions(|fault| fault.1 != Budget::AtMost(1)));
    add(twice.len(), &|smaller, index| smaller.faults[twice[index]].1 = Budget::AtMost(1));
    add(scenario.actors.len(), &|smaller, index| smaller.actors[index].script.clear());
    for (actor, written) in scenario.actors.iter().enumerate() {
        add(written.script.len(), &|smaller, index| {
            drop(smaller.actors[actor].script.remove(index))
        });
    }
    add(scenario.settings.len(), &|smaller, index| drop(smaller.settings.remove(index)));
    add(scenario.setup.len(), &|smaller, index| drop(smaller.setup.remove(index)));
    all
}

/// `scenario`, and `scenario` with each one of `faults` that it lacks, beside its own or in their place.
pub(crate) fn with_each(scenario: &Scenario, faults: &[Term]) -> Vec<Scenario> {
    let is_new = |fault: &&Term| scenario.faults.iter().all(|(name, _)| name.value != fault.name);
    let with = |(kept, fault): (usize, &Term)| {
        let mut other = scenario.clone();
        other.faults.truncate(kept);
        other.faults.push((Located::nowhere(fault.name.into()), Budget::AtMost(1)));
        other
    };
    let kept = [scenario.faults.len(), 0].into_iter().dedup();
    let others = kept.cartesian_product(faults.iter().filter(is_new)).map(with);
    [scenario.clone()].into_iter().chain(others).collect()
}

/// `scenario`, and `scenario` with one more `after` in each way, which leaves only some of its runs.
pub(crate) fn stricter(scenario: &Scenario) -> Vec<Scenario> {
    let mut all = vec![scenario.clone()];
    for pair in (0..scenario.actors.len()).permutations(2) {
        let wait = Located::nowhere(after(&scenario.actors[pair[1]].name.value));
        for place in 0..scenario.actors[pair[0]].script.len() {
            let mut stricter = scenario.clone();
            stricter.actors[pair[0]].script.insert(place, wait.clone());
            all.push(stricter);
        }
    }
    all
}

fn drop_idle_actors(scenario: &mut Scenario) {
    while let Some(idle) = scenario.actors.iter().position(|actor| actor.script.is_empty()) {
        let wait = after(&scenario.actors.remove(idle).name.value);
        scenario.actors.iter_mut().for_each(|actor| actor.script.retain(|line| line.value != wait));
    }
}
