//! What someone has seen of a run's end, and what would put that right.

use reparent_checker::{Line, ModelError, Spec};
use reparent_scenarios::NOT_OBSERVED;

use crate::erased::value::{AnyOp, AnyOutcome};
use crate::program::Program;
use crate::report::{Report, Violation};
use crate::sequential::World;

/// More remedies than this are mostly variations on them.
const MAX_REMEDIES: usize = 3;

fn words(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| c.is_whitespace() || c == ',' || c == ':');
    words.filter(|word| !word.is_empty()).collect()
}

/// Whether `line` has the words of `fact`, next to each other.
fn bears_out(line: &str, fact: &str) -> bool {
    let fact = words(fact);
    !fact.is_empty() && words(line).windows(fact.len()).any(|window| window == fact)
}

/// Whether a process that stops with the `rest` of its script left, with this `outcome` if it has
/// one, has done otherwise than was observed. With an outcome, it need not have stopped for good.
pub(crate) fn contradicts(spec: &Spec, rest: &[Line], outcome: Option<&AnyOutcome>) -> bool {
    let asserts = |line: &Line| spec.calls[line.call()?].asserts.as_ref();
    !spec.scenario.observed.is_empty()
        && match outcome {
            None => rest.iter().any(|line| asserts(line).is_some()),
            Some(outcome) => {
                asserts(&rest[0]).is_some_and(|asserted| !asserted.allows(outcome.result.name))
                    || outcome.ends_process && contradicts(spec, &rest[1..], None)
            }
        }
}

/// The violation of `not-observed`, if `world` is the end that the scenario has observed.
pub(crate) fn judge(program: &Program, World { monitor, store, .. }: &World) -> Option<Violation> {
    let facts = Vec::from_iter(program.spec.scenario.observed.iter().map(|fact| &*fact.value));
    facts.first()?;
    let lines = program.protocol.describe(monitor, store);
    facts.iter().all(|fact| lines.iter().any(|line| bears_out(line, fact))).then_some(())?;
    let mut report = Report::default();
    let violation = report.violate(NOT_OBSERVED, format!("the run ends with {}", facts.join("; ")));
    // The steps that explain what else is wrong here explain this too.
    let wrong = program.protocol.quiet(monitor, store).violations;
    violation.about.extend(wrong.into_iter().flat_map(|found| found.about));
    report.violations.pop()
}

/// The monitor's remedies after which `world` is no longer as observed, and nothing else is wrong.
pub(crate) fn remedies(program: &Program, world: &World) -> Result<Vec<String>, ModelError> {
    let mut working = Vec::new();
    for script in program.protocol.remedies(&world.monitor, &world.store) {
        let mut after = world.clone();
        after.run_to_rest(program, &script)?;
        let wrong = program.protocol.quiet(&after.monitor, &after.store).violations;
        if wrong.is_empty() && judge(program, &after).is_none() {
            working.push(Vec::from_iter(script.iter().map(AnyOp::to_string)).join("; "));
        }
        if working.len() == MAX_REMEDIES {
            break;
        }
    }
    Ok(working)
}
