//! The result of `replay`.

use reparent_checker::{Replay, Replayed, Status, Step, Trace};
use reparent_scenarios::Scenario;

use crate::document::{
    Block, Case, Example, Fit, Line, Medium, Notice, Section, Span, Suite, View,
};
use crate::words::scenario::{departures, effect, title};
use crate::words::{Mark, strings};

impl View for Replay {
    fn sections(&self, medium: Medium) -> Vec<Section<'_>> {
        let (status, conclusion) = (Replay::status(self), conclusion(self));
        let mut blocks = vec![Block::heading(title(&self.scenario))];
        if let Some(trace) = &self.trace {
            blocks.push(Block::Run(Example::new(&self.scenario, trace, status)));
            blocks.extend([holdings("store", trace.ending()), violation(&self.scenario, trace)]);
        }
        blocks.push(Block::Conclusion(status, conclusion.clone()));
        let possible = match &self.outcome {
            Replayed::Misfit { possible, .. } => &possible[..],
            _ => &[],
        };
        let row = |step: &Step| [step.actor.clone(), step.request.clone(), effect(step)];
        let columns = [Fit::Whole, Fit::Wrapped(64), Fit::Wrapped(60)].map(|fit| ("", fit));
        blocks.extend(
            (medium != Medium::Page).then(|| Block::table("", columns, possible.iter().map(row))),
        );
        let notice = |step: &Step| Notice {
            subject: format!("{} could", step.actor).into(),
            text: format!("{} {}", step.request, effect(step)),
        };
        let headline = self.trace.as_ref().filter(|_| status == Status::AsExpected).map(|trace| {
            match trace.violation {
                Some(_) => (Some(Mark::KnownFlaw), "The violation reproduces"),
                None => (None, "A run with no violation"),
            }
        });
        let case = Case::new("replay", status, &conclusion, self.trace.as_ref());
        vec![Section {
            headline,
            notices: possible.iter().map(notice).collect(),
            suites: vec![Suite::new(&self.scenario.name, [case])],
            ..Section::new("replay", "Ending", blocks)
        }]
    }

    fn rows(&self) -> Option<Vec<Vec<String>>> {
        let steps = (1..).zip(self.trace.iter().flat_map(|trace| &trace.steps));
        let row = |(number, step): (usize, &Step)| {
            strings([&number.to_string(), &step.actor, &step.request, &effect(step)])
        };
        Some(
            [strings(["step", "actor", "request", "effect"])]
                .into_iter()
                .chain(steps.map(row))
                .collect(),
        )
    }
}

pub(super) fn holdings<'a>(holder: &str, ending: &[String]) -> Block<'a> {
    Block::Verbatim(format!("  The {holder} then holds:\n    {}", ending.join("\n    ")))
}

/// What a run violates, and what its scenario has changed in the design.
pub(super) fn violation<'a>(scenario: &Scenario, trace: &'a Trace) -> Block<'a> {
    let violated = trace.violation.iter().map(|it| format!("{}: {}", it.property.name, it.message));
    let violated =
        violated.map(|text| Line::new("", Span::marked(Mark::Failure, text).with_run(Some(trace))));
    Block::Lines(
        violated.chain(departures(scenario).iter().map(|it| Line::new("  ", it))).collect(),
    )
}

pub(super) fn conclusion(replay: &Replay) -> String {
    let trace = replay.trace.as_ref();
    match &replay.outcome {
        Replayed::AsRecorded => {
            let violated = trace.and_then(|trace| trace.violation.as_ref());
            let still = violated.map(|it| format!(" It still violates {}.", it.property.name));
            format!("The trace ends as recorded.{}", still.unwrap_or_default())
        }
        Replayed::NotAsRecorded(property) => {
            format!("Every step fits, but the trace no longer violates {}.", property.name)
        }
        Replayed::Misfit { pin, possible } => format!(
            "{}Step {} (line {}) no longer fits: `{}: {}`. {}",
            if replay.scenario.sql.first_key().is_some() {
                "The code no longer sends the statements of this trace. "
            } else {
                ""
            },
            trace.map_or(0, |trace| trace.steps.len()) + 1,
            pin.line,
            pin.value.actor,
            pin.value.step,
            if possible.is_empty() { "The run is over by then." } else { "What could run there:" },
        ),
        Replayed::Inconclusive(why) => format!("Inconclusive: {why}."),
        Replayed::Chosen(status) => {
            let which = match trace.map(|trace| (trace.violation.is_some(), trace.shortest)) {
                Some((true, true)) => "This is a shortest violation.",
                Some((true, false)) => "There may be a shorter violation than this.",
                _ if replay.scenario.reach.is_empty() => {
                    "With no violation to tell, this is a shortest run."
                }
                _ => {
                    "With no violation to tell, this is a shortest run that meets the scenario's `reach`."
                }
            };
            let verdicts = match status {
                Status::AsExpected => "Every verdict of the scenario is as expected.",
                Status::Undecided => "The check of the scenario is inconclusive.",
                Status::Unexpected => "A verdict of the scenario is not as expected; see `check`.",
            };
            format!("{which} {verdicts}")
        }
    }
}
