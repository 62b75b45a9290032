//! Comparing two trees up to the values that the clock or chance has given them.
//!
//! A row that is stamped with `now()` has another time in each order of the steps, and that is no fault.
//! To see which columns have such values, the serial runs are made again with a later clock, and with
//! other random values. Only what then changes is compared loosely.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, LazyLock};

use regex_lite::{Captures, Regex};

use super::answer::{Answer, TextRow};
use super::new_nodes::Ids;
use crate::simulation::{DAY, SECOND};
use crate::values::{replace_times, shown_time, times_in};

/// How much later the clock is. That shows in whole seconds, and lets few leases lapse.
pub(crate) const DELAY: i64 = 3 * SECOND;
/// A number that would be less than this long after 1970 is no time.
const YEAR: i64 = 365 * DAY;
/// A number with fewer digits is never taken for random, since it could be a sum that has lost an update.
const RANDOM_DIGITS: usize = 7;

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\w-]+(\.\d+\b)?").expect("the pattern is valid"));

pub(crate) struct Varying {
    columns: Vec<Column>,
    /// How many microseconds apart two new times may be, and still count as one.
    tolerance: i64,
}

/// One further column of `tree`.
struct Column {
    index: usize,
    /// Its times after the setup, and those that neither the clock nor chance changes.
    fixed_times: Option<HashSet<i64>>,
    /// If it has times as numbers: how many of their units make a second.
    unit: Option<f64>,
    /// If it has random words: those that chance does not change.
    fixed_words: Option<HashSet<String>>,
}

fn cells<'a>(
    trees: impl IntoIterator<Item = &'a Answer>,
    column: usize,
) -> impl Iterator<Item = &'a str> {
    trees.into_iter().flat_map(|tree| &tree.rows).filter_map(move |row| row[column].as_deref())
}

fn words<'a>(cells: impl Iterator<Item = &'a str>) -> HashSet<String> {
    let words = |cell| {
        let without_times = replace_times(cell, |_| Some(" ".into()));
        Vec::from_iter(WORD.find_iter(&without_times).map(|word| word.as_str().to_owned()))
    };
    cells.flat_map(words).collect()
}

fn number(word: &str) -> Option<f64> {
    word.parse().ok().filter(|number: &f64| number.is_finite())
}

impl Column {
    fn new(index: usize, first: &Answer, trees: [&[Arc<Answer>]; 3]) -> Column {
        let of = |trees: &'_ [Arc<Answer>]| {
            Vec::from_iter(
                cells(trees.iter().map(|tree| &**tree).chain([first]), index).map(String::from),
            )
        };
        let all = trees.map(of);
        let [usual, later, reseeded] =
            all.each_ref().map(|cells| words(cells.iter().map(String::as_str)));
        let times = all
            .each_ref()
            .map(|cells| HashSet::<_>::from_iter(cells.iter().flat_map(|it| times_in(it))));
        let fixed_times = &(&times[0] & &times[1]) & &times[2];
        let [gone, new] = [&usual - &later, &later - &usual]
            .map(|words| Vec::from_iter(words.iter().filter_map(|it| number(it))));
        let is_unit = |unit: &f64| {
            let shift = unit * (DELAY / SECOND) as f64;
            gone.iter().any(|old| new.iter().any(|new| (new - old - shift).abs() < shift / 100.0))
        };
        Column {
            index,
            fixed_times: (fixed_times != times[0]).then_some(fixed_times),
            unit: [1.0, 1e3, 1e6, 1e9].into_iter().find(is_unit),
            fixed_words: (usual != reseeded).then(|| &usual & &reseeded),
        }
    }
}

/// The earliest of `times` that can be reached from `time` by steps within the `tolerance`.
fn earliest_near(times: &BTreeSet<i64>, time: i64, tolerance: i64) -> i64 {
    let earlier = |time: &i64| times.range(time.saturating_sub(tolerance)..*time).next().copied();
    std::iter::successors(Some(time), earlier).last().unwrap_or(time)
}

impl Varying {
    /// The `trees` are those of the serial runs: as they are, with the clock later by [`DELAY`], and
    /// with other random values. `first` is the tree after the setup.
    pub(crate) fn new(first: &Answer, trees: [&[Arc<Answer>]; 3], tolerance: i64) -> Varying {
        let columns = (2..first.columns.len()).map(|index| Column::new(index, first, trees));
        Varying { columns: columns.collect(), tolerance: tolerance + SECOND }
    }

    /// The rows of two trees, with one value for new times that are near each other, and one for all
    /// random words that are no node's id.
    pub(crate) fn comparable(&self, trees: [&Answer; 2]) -> [Vec<TextRow>; 2] {
        let mut rows = trees.map(|tree| tree.rows.clone());
        let ids = Ids::new(trees.iter().flat_map(|tree| tree.nodes()));
        let varies = |column: &&Column| {
            column.fixed_times.is_some() || column.unit.is_some() || column.fixed_words.is_some()
        };
        for column in self.columns.iter().filter(varies) {
            let is_new =
                |time: &i64| column.fixed_times.as_ref().is_some_and(|fixed| !fixed.contains(time));
            let times =
                BTreeSet::from_iter(cells(trees, column.index).flat_map(times_in).filter(is_new));
            let as_time = |word: &str| Some((number(word)? / column.unit? * SECOND as f64) as i64);
            let numbers = words(cells(trees, column.index));
            let numbers = BTreeSet::from_iter(
                numbers.iter().filter_map(|word| as_time(word)).filter(|time| *time > YEAR),
            );
            let word = |found: &Captures<'_>| {
                let word = &found[0];
                let is_random =
                    column.fixed_words.as_ref().is_some_and(|fixed| !fixed.contains(word))
                        && (word.len() >= RANDOM_DIGITS || number(word).is_none())
                        && ids.find_in(word).is_empty();
                match as_time(word).filter(|time| numbers.contains(time)) {
                    Some(time) => shown_time(earliest_near(&numbers, time, self.tolerance)),
                    None if is_random => "<random>".into(),
                    None => word.into(),
                }
            };
            for cell in rows.iter_mut().flatten().filter_map(|row| row[column.index].as_mut()) {
                // The times are taken out first, since their parts are no words.
                let mut found = Vec::from_iter(times_in(cell)).into_iter();
                let rest = replace_times(cell, |_| Some(GAP.into()));
                let rest = WORD.replace_all(&rest, &word);
                let mut time = || {
                    found.next().map_or(String::new(), |time| match times.contains(&time) {
                        true => shown_time(earliest_near(&times, time, self.tolerance)),
                        false => shown_time(time),
                    })
                };
                *cell = rest.split(GAP).flat_map(|part| [part.to_owned(), time()]).collect();
            }
        }
        rows
    }
}

/// It stands where a time has been taken out. PostgreSQL has no such character in a text.
const GAP: &str = "\0";

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(cell: &str) -> Arc<Answer> {
        let row = ["a", "r", cell].map(|value| Some(value.into())).into();
        Arc::new(Answer { columns: vec![String::new(); 3], rows: vec![row] })
    }

    /// Whether `own` is like `serial`, which is `later` with a later clock and `reseeded` with other random values.
    fn is_alike([own, serial, later, reseeded]: [&str; 4]) -> bool {
        let trees = [serial, later, reseeded].map(|cell| [tree(cell)]);
        let varying = Varying::new(&tree(""), trees.each_ref().map(|one| &one[..]), 0);
        let [own, serial] = varying.comparable([&tree(own), &tree(serial)]);
        own == serial
    }

    #[test]
    fn times_that_follow_the_clock_may_differ_a_little() {
        let [serial, later] = ["2030-01-01 12:00:00.001+00", "2030-01-01 12:00:03.001+00"];
        assert!(is_alike(["2030-01-01 12:00:00.004+00", serial, later, serial]));
        assert!(!is_alike(["2030-01-31 12:00:00.001+00", serial, later, serial]));
        assert!(!is_alike(["2030-01-01 12:00:00.004+00", serial, serial, serial]));
    }

    #[test]
    fn so_may_numbers_that_follow_it() {
        let [serial, later] = ["1893499200001", "1893499203001"];
        assert!(is_alike(["1893499200004", serial, later, serial]));
        assert!(!is_alike(["1896091200001", serial, later, serial]));
        assert!(!is_alike(["5", "4", "7", "4"]));
    }

    #[test]
    fn only_the_words_that_chance_changes_are_ignored() {
        assert!(is_alike(["docs/x7Kq", "docs/Zp-3", "docs/Zp-3", "docs/m_9A"]));
        assert!(!is_alike(["old/x7Kq", "docs/Zp-3", "docs/Zp-3", "docs/m_9A"]));
        assert!(!is_alike(["940", "870", "870", "855"]));
    }
}
