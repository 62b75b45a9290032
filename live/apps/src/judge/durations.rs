//! Comparing two trees up to the numbers that measure time within a run.
//!
//! `now() - started_at` is longer if another actor has read the clock in between, and so is a balance that earns
//! interest. That is no fault. So the serial runs are made with a slower clock and with a later one, to see which
//! numbers follow it, and how fast.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use regex_lite::{Captures, Regex};

use super::answer::Answer;

/// A larger number that follows the clock is a time, which `varying` compares.
const EARLIEST_TIME: f64 = 1e9;

/// An interval of hours, minutes and seconds is one number. A date and its time are none.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) \d{4}-\d\d-\d\d[T\x20][\d:.]+([+-][\d:]+)?
        | (?<number>-?\d+(:\d\d:\d\d)?(\.\d+)?(e-\d+)?)";
    Regex::new(pattern).expect("the pattern is valid")
});

/// A column, and the position of a number among those of its cell.
type Place = (usize, usize);

/// How far the number in each place can move in the time that a run lasts.
#[derive(Default)]
pub struct Durations(HashMap<Place, f64>);

fn cells(tree: &Answer) -> impl Iterator<Item = (usize, &str)> {
    let all = tree.rows.iter().flat_map(|row| row.iter().enumerate().skip(2));
    all.map(|(column, cell)| (column, cell.as_deref().unwrap_or_default()))
}

fn value(number: &str) -> f64 {
    let (sign, digits) = number.strip_prefix('-').map_or((1.0, number), |digits| (-1.0, digits));
    let parts = digits.split(':').map(|part| part.parse::<f64>().unwrap_or_default());
    sign * parts.fold(0.0, |sum, part| 60.0 * sum + part)
}

fn numbers(cell: &str) -> impl Iterator<Item = (f64, &str)> {
    let all = NUMBER.captures_iter(cell).filter_map(|found| Some(found.name("number")?.as_str()));
    all.map(|number| (value(number), number))
}

/// Each number that is no time, as each of these sets of serial runs has it.
fn aligned<const N: usize>(
    trees: [&[Arc<Answer>]; N],
) -> impl Iterator<Item = (Place, [(f64, &str); N])> {
    let mut all = trees.map(|trees| trees.iter().flat_map(|tree| cells(tree)));
    let same_cell = std::iter::from_fn(move || all.iter_mut().map(Iterator::next).collect());
    let is_alike = |cells: &Vec<(usize, &str)>| {
        cells.iter().map(|(_, cell)| NUMBER.split(cell).collect_vec()).all_equal()
    };
    same_cell.filter(is_alike).flat_map(|cells| {
        let mut all = Vec::from_iter(cells.iter().map(|(_, cell)| numbers(cell)));
        let same_number = std::iter::from_fn(move || {
            all.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>()?.try_into().ok()
        });
        let places = (0..).map(move |index| (cells[0].0, index));
        places.zip(same_number).filter(|(_, all): &(_, [(f64, _); N])| all[0].0 < EARLIEST_TIME)
    })
}

impl Durations {
    /// The `trees` are those of the serial runs as they are, with some more time at each reading, and with twice as
    /// much more. Two runs together last for this `share` of that time. Only a number that grows evenly counts, since a slower
    /// clock could also change what the code does.
    pub fn add_slower(&mut self, trees: [&[Arc<Answer>]; 3], share: f64) {
        for (place, [(one, _), (two, _), (three, _)]) in aligned(trees) {
            let (step, next) = (two - one, three - two);
            if (step - next).abs() < step.abs() / 4.0 {
                self.widen(place, step.abs() * share);
            }
        }
    }

    /// The same for runs that begin later. A number that is rounded may move only then, and a run can be on either side of
    /// the rounding. A whole number could be a count, so it is given no such slack.
    pub fn add_later(&mut self, trees: [&[Arc<Answer>]; 2], share: f64) {
        for (place, [(one, text), (two, _)]) in aligned(trees) {
            if let Some((_, fraction)) = text.split_once('.').filter(|_| one != two) {
                let last_digit = 0.1_f64.powi(fraction.len() as i32);
                let rounding = if last_digit < (two - one).abs() / 2.0 { last_digit } else { 0.0 };
                self.widen(place, (two - one).abs() * share + rounding);
            }
        }
    }

    fn widen(&mut self, place: Place, drift: f64) {
        let widest = self.0.entry(place).or_default();
        *widest = widest.max(drift);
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
                    let near = found.name("number").and_then(|number| {
                        least_near((column, index.next()?), value(number.as_str()))
                    });
                    near.unwrap_or(&found[0]).to_owned()
                };
                *cell = NUMBER.replace_all(cell, replace).into();
            }
            Answer { columns: tree.columns.clone(), rows, ..Answer::default() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(cell: &str) -> Arc<Answer> {
        let row = ["a", "r", cell].map(|value| Some(value.into())).into();
        Arc::new(Answer { columns: vec![String::new(); 3], rows: vec![row], ..Answer::default() })
    }

    fn are_equalised(durations: &Durations, cells: [&str; 2]) -> bool {
        let [one, other] = durations.equalised([&tree(cells[0]), &tree(cells[1])]);
        one.rows == other.rows
    }

    fn is_alike(own: &str, serial: [&str; 3]) -> bool {
        let (trees, mut durations) = (serial.map(|cell| [tree(cell)]), Durations::default());
        durations.add_slower(trees.each_ref().map(|one| &one[..]), 10.0);
        are_equalised(&durations, [own, serial[0]])
    }

    #[test]
    fn a_rounded_balance_may_differ_in_its_last_digit_only() {
        let is_alike = |own, serial: [&str; 2]| {
            let (trees, mut durations) = (serial.map(|cell| [tree(cell)]), Durations::default());
            durations.add_later(trees.each_ref().map(|one| &one[..]), 0.01);
            are_equalised(&durations, [own, serial[0]])
        };
        assert!(is_alike("169.99", ["170.00", "169.97"]));
        assert!(!is_alike("150.00", ["170.00", "169.97"]));
        assert!(!is_alike("169.99", ["170.00", "170.00"]));
        assert!(!is_alike("5", ["4", "7"]) && !is_alike("4.1", ["4.0", "4.1"]));
    }

    #[test]
    fn a_duration_may_change_its_sign_and_stand_beside_a_time() {
        assert!(is_alike("-2e-05", ["1e-05", "2e-05", "3e-05"]));
        let [own, serial @ ..] = [4, 1, 2, 3].map(|n| format!("2030-01-01 12:00:00+00: {n} ms"));
        assert!(is_alike(&own, serial.each_ref().map(String::as_str)));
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
