//! `as-if-serial` and `no-race-error`, which compare a run with those in which the operations go one at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use reparent_checker::Violation;

use super::answer::{Answer, TextRow};
use super::gaps::{Fields, SequenceShifts, differ_only_in_numbers};
use super::new_nodes::{Evidence, NewNodes};
use super::outcome::OperationOutcome;
use crate::failure::Result;
use crate::terms::{AS_IF_SERIAL, NO_RACE_ERROR};
use crate::workload::Workload;

/// How one line of a process's script has ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineEnding {
    pub line: usize,
    pub outcome: OperationOutcome,
    /// Whether a fault has struck the operation.
    pub is_struck: bool,
}

/// The endings of each process's lines.
pub type Endings = Vec<Vec<LineEnding>>;

/// Whether a line takes part in the serial runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Always,
    Perhaps,
    Never,
}

/// For each process, and each line of its script.
pub type Parts = Vec<Vec<Part>>;

/// Where the sequences stand when a serial run begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum SequenceStart {
    /// As the setup has left them.
    #[default]
    AsLoaded,
    /// At least this many values ahead of that, and with other random values, which shows what in `tree` has been drawn.
    Advanced(usize),
}

pub struct SerialRun {
    pub endings: Endings,
    pub tree: Option<Arc<Answer>>,
    /// How many random numbers the resource has been seen to give each process.
    pub draws: Vec<i64>,
}

/// Something that can run the operations one at a time.
pub trait SerialRuns {
    /// A run for each order of these `parts` that keeps each actor's, and each `after`.
    fn all(&mut self, parts: &Parts, sequences: SequenceStart) -> Result<Arc<[SerialRun]>>;

    fn sequence_shifts(&self, start: SequenceStart) -> SequenceShifts;

    /// Whether the scenario itself has this word, so that no run has made it up.
    fn is_written(&self, word: &str) -> bool;

    /// The rows of `tree` after the setup.
    fn first_tree(&mut self) -> Result<Arc<Answer>>;

    /// The rows of `own` beside those of each `serial` run of these `parts`, with one value for any that
    /// the clock or chance may have made differ.
    fn comparable(
        &mut self,
        parts: &Parts,
        own: &Answer,
        serial: &[Arc<Answer>],
    ) -> Result<Vec<[Vec<TextRow>; 2]>>;

    /// Whether the run is judged only [with repeated numbers](crate::variant::Variant::repeats_numbers). One
    /// that draws again, as in a retry, gets numbers that no `serial` run has had.
    fn defers_to_repeated_numbers(&mut self, _serial: &[SerialRun]) -> bool {
        false
    }

    /// For a tree that is like a `serial` one but for its random words, as [`super::origins::Origins::difference`].
    fn difference_in_origins(
        &mut self,
        _parts: &Parts,
        _own: &Answer,
        _serial: &[Arc<Answer>],
    ) -> Result<Option<String>> {
        Ok(None)
    }
}

/// What a run with these `endings` and this `tree` violates of the two properties.
pub fn violations(
    workload: &Workload,
    runs: &mut dyn SerialRuns,
    endings: &Endings,
    tree: Option<&Answer>,
) -> Result<Vec<Violation>> {
    let mut violations = Vec::new();
    if let Some(tree) = tree {
        violations.extend(as_if_serial(workload, runs, endings, tree)?);
    }
    violations.extend(no_race_error(workload, runs, endings)?);
    Ok(violations)
}

pub fn no_race_error(
    workload: &Workload,
    runs: &mut dyn SerialRuns,
    endings: &Endings,
) -> Result<Option<Violation>> {
    if !workload.judges(NO_RACE_ERROR.name) {
        return Ok(None);
    }
    let messages = race_errors(workload, runs, endings)?;
    Ok((!messages.is_empty()).then(|| Violation::new(NO_RACE_ERROR, messages.join(". And "))))
}

pub fn as_if_serial(
    workload: &Workload,
    runs: &mut dyn SerialRuns,
    endings: &Endings,
    tree: &Answer,
) -> Result<Option<Violation>> {
    if !workload.judges(AS_IF_SERIAL.name) {
        return Ok(None);
    }
    let message = difference(workload, runs, endings, tree)?;
    Ok(message.map(|message| Violation::new(AS_IF_SERIAL, message)))
}

/// The same lines, any of which may be left out.
pub fn subsets(parts: &Parts) -> Parts {
    let optional = |part: &Part| if *part == Part::Never { Part::Never } else { Part::Perhaps };
    parts.iter().map(|lines| lines.iter().map(optional).collect()).collect()
}

pub fn parts(workload: &Workload, part: &dyn Fn(usize, usize) -> Part) -> Parts {
    let of =
        |process| (0..workload.script(process).len()).map(|line| part(process, line)).collect();
    (0..workload.processes.len()).map(of).collect()
}

/// Each line's ending, with its process.
pub fn each(endings: &Endings) -> impl Iterator<Item = (usize, &LineEnding)> {
    let processes = endings.iter().enumerate();
    processes.flat_map(|(process, lines)| lines.iter().map(move |ending| (process, ending)))
}

/// Each operation that has ended in an error which it never gets in a serial run, and which its
/// line does not allow.
fn race_errors(
    workload: &Workload,
    runs: &mut dyn SerialRuns,
    endings: &Endings,
) -> Result<Vec<String>> {
    // After a fault, some operations may never have taken effect.
    let is_struck = each(endings).any(|(_, ending)| ending.is_struck);
    let parts = parts(workload, &|_, _| if is_struck { Part::Perhaps } else { Part::Always });
    let mut messages = Vec::new();
    for (process, LineEnding { line, outcome, is_struck }) in each(endings) {
        let call = workload.call(process, *line);
        if outcome.is_ok()
            || *is_struck
            || call.asserts.as_ref().is_some_and(|all| outcome.is_among(all))
        {
            continue;
        }
        let all = runs.all(&parts, SequenceStart::AsLoaded)?;
        let same_line =
            all.iter().flat_map(|run| &run.endings[process]).filter(|other| other.line == *line);
        let serial = BTreeSet::from_iter(same_line.map(|other| &other.outcome));
        if !serial.contains(outcome) {
            let (own, serial) =
                (outcome.in_full(), serial.iter().map(|other| other.in_full()).join(" or "));
            messages
                .push(format!("`{}` ends as {own}; one at a time, it ends as {serial}", call.text));
        }
    }
    Ok(messages)
}

/// How a run differs from the nearest serial one, unless one is like it.
fn difference(
    workload: &Workload,
    runs: &mut dyn SerialRuns,
    endings: &Endings,
    tree: &Answer,
) -> Result<Option<String>> {
    let parts = parts(workload, &|process, line| match endings[process]
        .iter()
        .find(|ending| ending.line == line)
    {
        Some(ending) if ending.is_struck => Part::Perhaps,
        Some(ending) if ending.outcome.is_ok() => Part::Always,
        _ => Part::Never,
    });
    let all = runs.all(&parts, SequenceStart::AsLoaded)?;
    let serial = fair_trees(&parts, &all);
    if let Some((process, ending)) =
        all.iter().find_map(|run| failure(&parts, run)).filter(|_| serial.is_empty())
    {
        return Ok(Some(format!(
            "the operations that succeeded do not all succeed in any order, one at a time. In one, `{}` ends as {}",
            workload.call(process, ending.line).text,
            ending.outcome.in_full()
        )));
    } else if serial.iter().any(|other| other.rows == tree.rows) {
        return Ok(None);
    }
    let pairs = runs.comparable(&parts, tree, &serial)?;
    let unlike = "no order of the operations that succeeded leaves `tree` as this run does";
    if pairs.iter().any(has_same_rows)
        || is_alike_when_renamed(runs, &parts, tree, &serial, &pairs)?
    {
        let difference = runs.difference_in_origins(&parts, tree, &serial)?;
        return Ok(difference.map(|how| format!("{unlike}. {how}")));
    } else if runs.defers_to_repeated_numbers(&all) {
        return Ok(None);
    }
    let differences = pairs.iter().map(|[own, other]| [only_in(own, other), only_in(other, own)]);
    let nearest = differences.min_by_key(|[own, other]| own.len() + other.len());
    let [own, nearest] = nearest.expect("there is a serial run");
    Ok(Some(format!(
        "{unlike}. It has {}, where the nearest order has {}",
        tree.quote(&own),
        tree.quote(&nearest),
    )))
}

/// What has succeeded in the race must succeed in a serial run too, or two spends of one credit would pass.
fn failure<'a>(parts: &Parts, run: &'a SerialRun) -> Option<(usize, &'a LineEnding)> {
    each(&run.endings).find(|(process, ending)| {
        parts[*process][ending.line] == Part::Always && !ending.outcome.is_ok()
    })
}

fn fair_trees(parts: &Parts, all: &[SerialRun]) -> Vec<Arc<Answer>> {
    let fair = all.iter().filter(|run| failure(parts, run).is_none());
    fair.filter_map(|run| run.tree.clone()).collect()
}

/// Whether one of the `pairs` of `tree` and a `serial` tree differs only in what has been drawn from sequences or at random.
fn is_alike_when_renamed(
    runs: &mut dyn SerialRuns,
    parts: &Parts,
    tree: &Answer,
    serial: &[Arc<Answer>],
    pairs: &[[Vec<TextRow>; 2]],
) -> Result<bool> {
    let first = runs.first_tree()?;
    let has_new_nodes =
        serial.iter().any(|other| other.rows.len() == tree.rows.len()) && first.lacks_node_of(tree);
    if !has_new_nodes && !pairs.iter().any(differ_only_in_numbers) {
        return Ok(false);
    }
    // That is more than a run draws, and for a small tree still fits an id of three digits.
    let skipped = (101 + 4 * tree.rows.len()).next_multiple_of(211);
    let advanced = fair_trees(parts, &runs.all(parts, SequenceStart::Advanced(skipped))?);
    let shifts = runs.sequence_shifts(SequenceStart::Advanced(skipped));
    let mut fields = Fields::new(&first, [serial, &advanced], &shifts);
    let new_nodes = {
        let is_written = &|id: &str| runs.is_written(id);
        NewNodes::new(&Evidence { first: &first, serial, advanced: &advanced, is_written })
    };
    // A key may be one that a later operation replaces in every serial run.
    if fields.has_keys() {
        let subsets = subsets(parts);
        let [usual, advanced] = [SequenceStart::AsLoaded, SequenceStart::Advanced(skipped)]
            .map(|start| runs.all(&subsets, start).map(|all| fair_trees(&subsets, &all)));
        fields.add_keys(Fields::new(&first, [&usual?, &advanced?], &shifts));
    }
    Ok(pairs.iter().cloned().zip(serial).any(|(mut pair, other)| {
        for (rows, tree) in pair.iter_mut().zip([tree, other]) {
            fields.close_gaps(rows, tree, &new_nodes.columns);
        }
        new_nodes.are_alike(&pair[0], &pair[1])
    }))
}

pub fn has_same_rows([one, other]: &[Vec<TextRow>; 2]) -> bool {
    one.iter().sorted().eq(other.iter().sorted())
}

/// The rows of `one` that are left once each row of `other` has cancelled one that is equal to it.
fn only_in(one: &[TextRow], other: &[TextRow]) -> Vec<TextRow> {
    let pairs = one.iter().sorted().merge_join_by(other.iter().sorted(), Ord::cmp);
    pairs.filter_map(|pair| pair.just_left().cloned()).collect()
}
