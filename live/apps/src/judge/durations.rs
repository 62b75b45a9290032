//! Comparing two trees up to the numbers that measure time within a run.
//!
//! `now() - started_at` is longer if another actor has read the clock in between, and that is no fault. A later
//! clock leaves such a number as it is. So the serial runs are made with a slower one, to see which numbers grow.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use itertools::izip;
use regex_lite::{Captures, Regex};

use super::answer::Answer;
use crate::values::times_in;

/// A larger number that follows the clock is a time, which `varying` compares.
const EARLIEST_TIME: f64 = 1e9;

/// An interval of hours, minutes and seconds is one number.
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\d+(:\d\d:\d\d)?(\.\d+)?").expect("the pattern is valid"));

/// A column, and the position of a number among those of its cell.
type Place = (usize, usize);

/// How far the number in each place can move in the time that a run lasts.
pub struct Durations(HashMap<Place, f64>);

fn cells(tree: &Answer) -> impl Iterator<Item = (usize, &str)> {
    let all = tree.rows.iter().flat_map(|row| row.iter().enumerate().skip(2));
    all.map(|(column, cell)| (column, cell.as_deref().unwrap_or_default()))
}

fn value(number: &str) -> f64 {
    number.split(':').fold(0.0, |sum, part| 60.0 * sum + part.parse::<f64>().unwrap_or_default())
}

fn numbers(cell: &str) -> impl Iterator<Item = (f64, &str)> {
    NUMBER.find_iter(cell).map(|found| (value(found.as_str()), found.as_str()))
}

impl Durations {
    /// The `trees` are those of the serial runs as they are, with some more time at each reading, and with twice as
    /// much more. Two runs together last for this `share` of that time. Only a number that grows evenly counts, since a slower
    /// clock could also change what the code does.
    pub fn new(trees: [&[Arc<Answer>]; 3], share: f64) -> Durations {
        let [one, two, three] = trees.map(|trees| trees.iter().flat_map(|tree| cells(tree)));
        let mut drifts = HashMap::new();
        for ((column, one), (_, two), (_, three)) in izip!(one, two, three) {
            let is_alike =
                |other| times_in(one).next().is_none() && NUMBER.split(one).eq(NUMBER.split(other));
            let all = izip!(numbers(one), numbers(two), numbers(three)).enumerate();
            for (index, ((one, _), (two, _), (three, _))) in
                all.filter(|_| is_alike(two) && is_alike(three))
            {
                let (step, next) = (two - one, three - two);
                if (step - next).abs() < step.abs() / 4.0 && one < EARLIEST_TIME {
                    let drift = drifts.entry((column, index)).or_insert(0.0);
                    *drift = f64::max(*drift, step.abs() * share);
                }
            }
        }
        Durations(drifts)
    }

    /// The two trees, with the least of the durations that are near each other in place of each.
    pub fn equalised(&self, trees: [&Answer; 2]) -> [Answer; 2] {
        let least_near = |place @ (column, index): Place, own: f64| {
            let drift = self.0.get(&place)?;
            let all = trees.iter().flat_map(|tree| cells(tree)).filter(|cell| cell.0 == column);
            let near = all
                .filter_map(|(_, cell)| numbers(cell).nth(index))
                .filter(|(other, _)| (own - other).abs() <= *drift);
            near.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, text)| text)
        };
        trees.map(|tree| {
            let mut rows = tree.rows.clone();
            for (column, cell) in rows.iter_mut().flat_map(|row| row.iter_mut().enumerate()) {
                let Some(cell) = cell else { continue };
                let mut index = 0..;
                let replace = |found: &Captures<'_>| {
                    let place = (column, index.next().unwrap_or_default());
                    least_near(place, value(&found[0])).unwrap_or(&found[0]).to_owned()
                };
                *cell = NUMBER.replace_all(cell, replace).into();
            }
            Answer { columns: tree.columns.clone(), rows }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_alike(own: &str, serial: [&str; 3]) -> bool {
        let tree = |cell: &str| {
            let row = ["a", "r", cell].map(|value| Some(value.into())).into();
            Arc::new(Answer { columns: vec![String::new(); 3], rows: vec![row] })
        };
        let trees = serial.map(|cell| [tree(cell)]);
        let durations = Durations::new(trees.each_ref().map(|one| &one[..]), 10.0);
        let [own, serial] = durations.equalised([&tree(own), &trees[0][0]]);
        own.rows == serial.rows
    }

    #[test]
    fn a_duration_may_differ_by_as_much_as_a_run_lasts() {
        assert!(is_alike("00:00:00.004", ["00:00:00.001", "00:00:00.002", "00:00:00.003"]));
        assert!(is_alike("8.004", ["8.001", "8.002", "8.003"]));
        assert!(!is_alike("9.004", ["8.001", "8.002", "8.003"]));
    }

    #[test]
    fn a_count_may_not_differ() {
        assert!(!is_alike("2", ["1", "2", "2"]));
        let serial = ["2 in 1 ms", "2 in 2 ms", "2 in 3 ms"];
        assert!(is_alike("2 in 4 ms", serial) && !is_alike("1 in 4 ms", serial));
    }
}
