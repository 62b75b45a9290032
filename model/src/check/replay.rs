//! Following given steps with real numbers.

use std::sync::Arc;

use reparent_scenarios::{Located, Pin, Scenario};

use super::engine::{Assumptions, Mode};
use super::explorer::{Explorer, Pins};
use super::limits::Limits;
use super::shortest::{self, Goal, Order};
use super::{Options, check, search, unbounded};
use crate::operation::Defect;
use crate::story::{Step, Story};
use crate::term::bits;
use crate::verdict::{ScenarioResult, Standing};
use crate::{Plan, Protocol, Term};

/// A run that is told for its own sake.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// The scenario, with any overrides written into it.
    pub scenario: Scenario,
    /// The run, as far as it went.
    pub story: Option<Story>,
    /// What it amounts to.
    pub outcome: Replayed,
}

/// What a replay amounts to.
#[derive(Clone, Debug)]
pub enum Replayed {
    /// The pinned steps end in the recorded violation.
    AsRecorded,
    /// The pinned steps all fit, but do not end in a violation of this property.
    NotAsRecorded(Term),
    /// A pinned step cannot be taken.
    Misfit {
        /// The step.
        pin: Located<Pin>,
        /// What could happen in its place.
        possible: Vec<Step>,
    },
    /// Nothing was recorded, so the run was chosen from a check, which stands so.
    Chosen(Standing),
    /// No run could be found, for this reason.
    Inconclusive(String),
}

impl Replay {
    /// How it compares with what was recorded or expected.
    pub fn standing(&self) -> Standing {
        match self.outcome {
            Replayed::AsRecorded => Standing::AsExpected,
            Replayed::NotAsRecorded(_) | Replayed::Misfit { .. } => Standing::Unexpected,
            Replayed::Chosen(standing) => standing,
            Replayed::Inconclusive(_) => Standing::Undecided,
        }
    }
}

/// Follows the steps that `plan` pins. If it records no violation, finds its shortest one, of
/// `property` if that is given, or else a run that meets its `reach`.
pub fn replay<P: Protocol>(
    plan: &Arc<Plan<P>>,
    property: Option<Term>,
    options: &Options,
) -> Replay {
    if plan.has_crowd() {
        return unbounded::replay(plan, property, options);
    }
    let told = Defect::catch("the protocol", || match follow_pins(plan)? {
        Some(told) => Ok(told),
        None => choose(plan, property, options),
    });
    let (story, outcome) = (told.and_then(|told| told))
        .unwrap_or_else(|defect| (None, Replayed::Inconclusive(defect.to_string())));
    Replay { scenario: plan.scenario.clone(), story, outcome }
}

type Told = (Option<Story>, Replayed);

fn exact<P: Protocol>(plan: &Arc<Plan<P>>, steps: Vec<Pin>) -> Result<Explorer<P>, Defect> {
    Explorer::new(plan, Mode::EXACT, Pins { steps, whole_run: true }, Assumptions::default())
}

/// `None` if the pinned steps fit and no violation is recorded.
fn follow_pins<P: Protocol>(plan: &Arc<Plan<P>>) -> Result<Option<Told>, Defect> {
    let pins = plan.pins();
    let mut explorer = exact(plan, pins.iter().map(|pin| pin.value.clone()).collect())?;
    let mut goals = vec![Goal::Furthest];
    let pinned = pins.len() as u32;
    goals.extend(plan.recorded.map(|property| Goal::Violation {
        property,
        explained: None,
        pinned,
    }));
    let mut paths =
        shortest::paths(&mut explorer, &goals, Order::CheapestFirst, &Limits::NONE)?.into_iter();
    let furthest = paths.next().flatten().expect("the empty run gets somewhere");
    if let Some(path) = paths.next().flatten() {
        return Ok(Some((Some(explorer.tell(&path, goals[1])?), Replayed::AsRecorded)));
    }
    let outcome = match (pins.get(furthest.edges.len()), plan.recorded) {
        (Some(pin), _) => {
            Replayed::Misfit { pin: pin.clone(), possible: explorer.steps_after(&furthest)? }
        }
        (None, Some(property)) => Replayed::NotAsRecorded(property),
        (None, None) => return Ok(None),
    };
    Ok(Some((Some(explorer.tell(&furthest, Goal::Furthest)?), outcome)))
}

fn choose<P: Protocol>(
    plan: &Arc<Plan<P>>,
    property: Option<Term>,
    options: &Options,
) -> Result<Told, Defect> {
    let result = check(plan, options);
    let chosen = Replayed::Chosen(result.standing());
    if let Some(story) = worst(&result, property) {
        return Ok((Some(story.clone()), chosen));
    }
    if let Some(why) = result.coverage.cut_short {
        return Ok((None, Replayed::Inconclusive(why)));
    }
    let limits = &Limits::starting_now(options);
    let (Some(mut explorer), _) = search::exhaust(plan, Mode::checking(options), limits) else {
        return Err(Defect("the check could not be repeated".into()));
    };
    // No one run need meet them all: settle for the longest start of the list that one does.
    for count in (0..=plan.reach.len()).rev() {
        explorer.tracked = bits(P::SITUATIONS, plan.reach[..count].iter().copied());
        let goal = Goal::Quiet { met: explorer.tracked };
        if let Some(story) = shortest::stories(&mut explorer, &[goal], limits, u64::MAX)?.remove(0)
        {
            return Ok((repeat(plan, &story, goal)?, chosen));
        }
    }
    Ok((None, Replayed::Inconclusive("no run to a quiet state was found in time".into())))
}

/// The shortest of the violations that stand worst, among those of `property` if that is given.
pub(super) fn worst(result: &ScenarioResult, property: Option<Term>) -> Option<&Story> {
    let violations = (result.properties.iter())
        .filter(|result| property.is_none_or(|wanted| wanted == result.property))
        .filter_map(|result| Some((result.standing, result.story.as_ref()?)));
    let worst = violations
        .min_by_key(|(standing, story)| (std::cmp::Reverse(*standing), story.steps.len()));
    worst.map(|(_, story)| story)
}

/// Repeats `story` with real numbers, if it still reaches `goal` with them.
pub(super) fn repeat<P: Protocol>(
    plan: &Arc<Plan<P>>,
    story: &Story,
    goal: Goal,
) -> Result<Option<Story>, Defect> {
    let repeated = reach(plan, story.pins(), goal, &Limits::NONE)?;
    Ok(repeated.map(|repeated| Story { shortest: story.shortest, ..repeated }))
}

/// Tells the run that begins with `steps` as far as its violation of `property`, if it has one.
#[doc(hidden)]
pub fn confirm<P: Protocol>(
    plan: &Arc<Plan<P>>,
    steps: Vec<Pin>,
    property: Term,
    max_states: u64,
) -> Result<Option<Story>, Defect> {
    reach(plan, steps, Goal::violation(property, None), &Limits::NONE.at_most(max_states))
}

fn reach<P: Protocol>(
    plan: &Arc<Plan<P>>,
    steps: Vec<Pin>,
    goal: Goal,
    limits: &Limits,
) -> Result<Option<Story>, Defect> {
    Defect::catch("the protocol", || {
        let mut explorer = exact(plan, steps)?;
        if let Goal::Quiet { met } = goal {
            explorer.tracked = met;
        }
        let path = shortest::paths(&mut explorer, &[goal], Order::CheapestFirst, limits)?.remove(0);
        path.map(|path| explorer.tell(&path, goal)).transpose()
    })?
}
