//! Comparing two trees up to the values that the clock or chance has given them.
//!
//! A row that is stamped with `now()` has another time in each order of the steps, and that is no fault.
//! To see which columns have such values, the serial runs are made again with a later clock, and with
//! other random values. Only what then changes is compared loosely.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use regex_lite::{Captures, Regex};

use super::answer::{Answer, TextRow};
use super::new_nodes::Ids;
use crate::time::{DAY, MILLISECOND, SECOND};
use crate::values::{is_transaction_id, replace_times, shown_time, times_in};

/// How much later the clock is. That shows in the seconds and in each part of their fraction, and lets few leases lapse.
pub const DELAY: i64 = 3_007_007;
/// A number that would be less than this long after 1970 is no time.
const YEAR: i64 = 365 * DAY;
/// Whole numbers that chance moves by less are compared exactly, since they could be sums that have lost an update.
const RANDOM_SPREAD: f64 = 1000.0;
/// It stands where a time has been taken out. PostgreSQL has no such character in a text.
const GAP: &str = "\0";

static WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\w-]+(\.\d+\b)?").expect("the pattern is valid"));

/// The parts of a word, which a UUID has only one of.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[[:xdigit:]]{8}([-_][[:xdigit:]]{4}){3}[-_][[:xdigit:]]{12}|[^-_]+")
        .expect("the pattern is valid")
});

pub struct Varying {
    columns: Vec<Column>,
    pub timing: Timing,
    has_transaction_ids: bool,
}

/// What is known of the readings of the clock in the runs that are compared.
#[derive(Clone, Copy)]
pub struct Timing {
    /// How many microseconds apart two new times may be, and still count as one.
    pub tolerance: i64,
    /// Whether each reading is at least a millisecond after the last, so that equal times are copies of one.
    pub are_distinct: bool,
    /// Whether all give the same time, so that a hash of it is data like any other.
    pub are_equal: bool,
}

/// What the serial runs have shown of one further column of `tree`.
struct Column {
    index: usize,
    /// The times and the words that neither the clock nor chance changes.
    fixed_times: HashSet<i64>,
    fixed_words: HashSet<String>,
    /// The same for the parts of the other words, such as the title in a slug with a random end.
    fixed_parts: HashSet<String>,
    has_new_times: bool,
    /// Whether chance moves its times far, as a jitter does.
    has_random_times: bool,
    /// If it has times as numbers: how many of their units make a second.
    unit: Option<f64>,
    has_hash_of_time: bool,
    has_random_words: bool,
    has_random_numbers: bool,
    /// The lengths of its random words that are no numbers. A code in hexadecimal can happen to look like one.
    code_lengths: BTreeSet<usize>,
    /// Whether chance leaves the lengths of its words as they are.
    has_fixed_lengths: bool,
}

pub(super) fn cells<'a>(
    trees: impl IntoIterator<Item = &'a Answer>,
    column: usize,
) -> impl Iterator<Item = &'a str> {
    trees.into_iter().flat_map(|tree| &tree.rows).filter_map(move |row| row[column].as_deref())
}

pub(super) fn words(cell: &str) -> Vec<String> {
    let rest = replace_times(cell, |_| Some(GAP.into()));
    WORD.find_iter(&rest).map(|word| word.as_str().to_owned()).collect()
}

fn parts(word: &str) -> impl Iterator<Item = &str> {
    PART.find_iter(word).map(|part| part.as_str())
}

fn number(word: &str) -> Option<f64> {
    word.parse().ok().filter(|number: &f64| number.is_finite())
}

/// How far each value that only `usual` has is from each that only `other` has.
fn shifts(usual: &HashSet<String>, other: &HashSet<String>) -> Vec<f64> {
    let [gone, new] = [usual - other, other - usual]
        .map(|words| Vec::from_iter(words.iter().filter_map(|word| number(word))));
    gone.iter().cartesian_product(&new).map(|(old, new)| new - old).collect()
}

impl Column {
    fn new(index: usize, first: &Answer, trees: [&[Arc<Answer>]; 3], timing: Timing) -> Column {
        let tolerance = timing.tolerance + SECOND;
        let all = trees.map(|trees| {
            Vec::from_iter(cells(trees.iter().map(|tree| &**tree).chain([first]), index).unique())
        });
        let [usual, later, reseeded] = all
            .each_ref()
            .map(|cells| HashSet::from_iter(cells.iter().flat_map(|cell| words(cell))));
        let times = all
            .each_ref()
            .map(|cells| HashSet::<_>::from_iter(cells.iter().flat_map(|cell| times_in(cell))));
        let fixed_times = &(&times[0] & &times[1]) & &times[2];
        let is_unit = |unit: &f64| {
            let shift = unit * DELAY as f64 / SECOND as f64;
            shifts(&usual, &later).iter().any(|seen| (seen - shift).abs() < shift / 100.0)
        };
        let lengths = |words: &HashSet<String>| BTreeSet::from_iter(words.iter().map(String::len));
        let parts_of = |words: &HashSet<String>| {
            HashSet::<_>::from_iter(words.iter().flat_map(|word| parts(word)).map(String::from))
        };
        let is_fraction =
            |word: &String| number(word).is_some_and(|value| value.abs() < 1.0 && value != 0.0);
        let has_hash_of_time =
            !timing.are_equal && usual.difference(&later).any(|word| number(word).is_none());
        let steady = if timing.are_equal { &usual } else { &later };
        Column {
            index,
            has_new_times: fixed_times != times[0],
            has_random_times: times[2]
                .iter()
                .any(|new| times[0].iter().all(|old| (new - old).abs() > tolerance)),
            fixed_times,
            fixed_words: &(&usual & steady) & &reseeded,
            fixed_parts: &(&parts_of(&usual) & &parts_of(steady)) & &parts_of(&reseeded),
            unit: [1.0, 1e3, 1e6, 1e9].into_iter().find(is_unit),
            has_hash_of_time,
            has_random_words: usual != reseeded || has_hash_of_time,
            has_random_numbers: shifts(&usual, &reseeded)
                .iter()
                .any(|shift| shift.abs() >= RANDOM_SPREAD)
                || usual.difference(&reseeded).any(is_fraction),
            code_lengths: (usual.symmetric_difference(&reseeded))
                .chain(usual.symmetric_difference(steady))
                .filter(|word| number(word).is_none())
                .map(String::len)
                .collect(),
            has_fixed_lengths: lengths(&usual) == lengths(&reseeded),
        }
    }

    /// Whether neither the clock nor chance changes anything in it.
    fn is_fixed(&self) -> bool {
        !(self.has_new_times
            || self.has_random_words
            || self.has_random_numbers
            || self.unit.is_some())
    }

    fn is_new(&self, time: i64) -> bool {
        self.has_new_times && !self.fixed_times.contains(&time)
    }

    /// The times in a tree that follow the clock, written as times or as numbers.
    fn new_times(&self, tree: &Answer) -> Vec<i64> {
        let all = || cells([tree], self.index);
        let as_numbers = all().flat_map(words).filter_map(|word| self.time(&word));
        all().flat_map(times_in).filter(|time| self.is_new(*time)).chain(as_numbers).collect()
    }

    /// The time that a word is, if it is a number that follows the clock.
    fn time(&self, word: &str) -> Option<i64> {
        Some((number(word)? / self.unit? * SECOND as f64) as i64).filter(|time| *time > YEAR)
    }

    fn is_code(&self, word: &str) -> bool {
        number(word).is_none() || self.code_lengths.contains(&word.len())
    }

    fn is_random(&self, word: &str) -> bool {
        let may_be =
            if self.is_code(word) { self.has_random_words } else { self.has_random_numbers };
        may_be && !self.fixed_words.contains(word)
    }
}

/// The earliest of `times` that can be reached from `time` by steps within the `tolerance`.
fn earliest_near(times: &BTreeSet<i64>, time: i64, tolerance: i64) -> i64 {
    let earlier = |time: &i64| times.range(time.saturating_sub(tolerance)..*time).next().copied();
    std::iter::successors(Some(time), earlier).last().unwrap_or(time)
}

/// `cell` with what these give for each of its times and for each of its other words.
fn replaced(cell: &str, time: impl Fn(i64) -> String, word: impl Fn(&str) -> String) -> String {
    let rest = replace_times(cell, |_| Some(GAP.into()));
    let rest = WORD.replace_all(&rest, |found: &Captures<'_>| word(&found[0]));
    rest.split(GAP).map(String::from).interleave(times_in(cell).map(time)).collect()
}

impl Varying {
    /// The `trees` are those of the serial runs: as they are, with the clock later by [`DELAY`], and
    /// with other random values. `first` is the tree after the setup.
    pub fn new(
        first: &Answer,
        trees: [&[Arc<Answer>]; 3],
        timing: Timing,
        has_transaction_ids: bool,
    ) -> Varying {
        let columns =
            (2..first.columns.len()).map(|index| Column::new(index, first, trees, timing));
        Varying { columns: columns.collect(), timing, has_transaction_ids }
    }

    pub fn has_hash_of_time(&self, column: usize) -> bool {
        self.columns[column - 2].has_hash_of_time
    }

    /// The columns in which `own` has other random words than the `serial` tree that is nearest in those.
    pub fn columns_with_other_words(&self, own: &Answer, serial: &[Arc<Answer>]) -> Vec<usize> {
        let random = |tree: &Answer, column: &Column| {
            let all = cells([tree], column.index).unique().flat_map(words);
            BTreeSet::from_iter(all.filter(|word| column.is_random(word)))
        };
        let own = Vec::from_iter(self.columns.iter().map(|column| (column, random(own, column))));
        let differing = |other: &Arc<Answer>| {
            let all = own.iter().filter(|(column, words)| *words != random(other, column));
            Vec::from_iter(all.map(|(column, _)| column.index))
        };
        serial.iter().map(differing).min_by_key(Vec::len).unwrap_or_default()
    }

    /// The rows of two trees, with one value for new times that are near each other. Such a time, and a random
    /// word that is no node's id, is also known by how often its tree has it, so two copies must still agree.
    pub fn comparable(&self, trees: [&Answer; 2]) -> [Vec<TextRow>; 2] {
        let mut rows = trees.map(|tree| tree.rows.clone());
        if !self.has_transaction_ids && self.columns.iter().all(Column::is_fixed) {
            return rows;
        }
        let ids = Ids::new(trees.iter().flat_map(|tree| tree.nodes()));
        let counts = trees.map(|tree| {
            self.columns
                .iter()
                .flat_map(|column| cells([tree], column.index))
                .flat_map(words)
                .counts()
        });
        // Times in whole seconds are equal more often than their readings.
        let has_copies = |column: &&Column| {
            let mut all = trees.iter().flat_map(|tree| column.new_times(tree));
            self.timing.are_distinct
                && !column.has_random_times
                && all.any(|time| time % SECOND != 0)
        };
        let copied = Vec::from_iter(self.columns.iter().filter(has_copies));
        let readings =
            trees.map(|tree| copied.iter().flat_map(|column| column.new_times(tree)).collect_vec());
        let copies = |time: i64, side: usize| {
            readings[side].iter().filter(|other| (time - **other).abs() < MILLISECOND / 2).count()
        };
        // Which of two new times is the later is left open, and so is which of them `greatest` has copied.
        let sizes =
            |side: usize| readings[side].iter().map(move |time| copies(*time, side)).sorted();
        let have_other_copies = sizes(0).ne(sizes(1));
        for column in &self.columns {
            let times = BTreeSet::from_iter(trees.iter().flat_map(|tree| column.new_times(tree)));
            let rounding =
                if times.iter().all(|time| time % SECOND == 0) { SECOND } else { MILLISECOND };
            let is_copied =
                have_other_copies && copied.iter().any(|other| other.index == column.index);
            let time = |time: i64, side: usize| match times.contains(&time) {
                true if column.has_random_times => "<time>".into(),
                true => {
                    let near = earliest_near(&times, time, self.timing.tolerance + rounding);
                    match is_copied.then(|| copies(time, side)) {
                        Some(copies @ 2..) => {
                            format!("about {} <in {copies} places>", shown_time(near))
                        }
                        _ => shown_time(near),
                    }
                }
                false => shown_time(time),
            };
            let word = |word: &str, side: usize| {
                let is_made =
                    column.is_random(word) || self.has_transaction_ids && is_transaction_id(word);
                let has_length = column.has_fixed_lengths && column.is_code(word);
                match column.time(word) {
                    Some(number) => time(number, side),
                    None if is_made && ids.find_in(word).is_empty() => {
                        let length = if has_length {
                            format!(", of {} characters", word.len())
                        } else {
                            String::new()
                        };
                        let fixed = parts(word)
                            .filter(|part| *part != word && column.fixed_parts.contains(*part));
                        let fixed = String::from_iter(fixed.map(|part| format!(", with {part}")));
                        format!("<random, in {} places{length}{fixed}>", counts[side][word])
                    }
                    None => word.into(),
                }
            };
            for (side, rows) in rows.iter_mut().enumerate() {
                for cell in rows.iter_mut().filter_map(|row| row[column.index].as_mut()) {
                    let new = replaced(cell, |found| time(found, side), |found| word(found, side));
                    // A cell in which nothing varies stays as the server has written it.
                    if new != replaced(cell, shown_time, str::to_owned)
                        || times_in(cell).any(|time| column.is_new(time))
                    {
                        *cell = new;
                    }
                }
            }
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(cell: &str) -> Arc<Answer> {
        let row = ["a", "r", cell].map(|value| Some(value.into())).into();
        Arc::new(Answer { columns: vec![String::new(); 3], rows: vec![row], ..Answer::default() })
    }

    /// Whether `own` is like `serial`, which is `later` with a later clock and `reseeded` with other random values.
    fn is_alike([own, serial, later, reseeded]: [&str; 4]) -> bool {
        let trees = [serial, later, reseeded].map(|cell| [tree(cell)]);
        let timing = Timing { tolerance: 10 * MILLISECOND, are_distinct: true, are_equal: false };
        let varying = Varying::new(&tree(""), trees.each_ref().map(|one| &one[..]), timing, false);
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
    fn two_copies_of_a_time_must_agree() {
        let at =
            |seconds: [&str; 2]| seconds.map(|it| format!("2030-01-01 12:00:0{it}+00")).join(" ");
        let [serial, later] = [["0.001"; 2], ["3.008"; 2]].map(at);
        assert!(is_alike([&at(["0.002"; 2]), &serial, &later, &serial]));
        assert!(!is_alike([&at(["0.002", "0.001"]), &serial, &later, &serial]));
    }

    #[test]
    fn a_fraction_that_follows_the_clock_is_no_time() {
        assert!(!is_alike(["150.00", "170.00", "169.97", "170.00"]));
    }

    #[test]
    fn numbers_that_are_times_may_differ_a_little() {
        let [serial, later] = ["1893499200001", "1893499203008"];
        assert!(is_alike(["1893499200004", serial, later, serial]));
        assert!(!is_alike(["1896091200001", serial, later, serial]));
        assert!(!is_alike(["5", "4", "7", "4"]));
    }

    #[test]
    fn a_lost_second_shows_unless_times_are_rounded_to_seconds() {
        let at = |seconds: &str| format!("2030-01-01 12:00:{seconds}+00");
        assert!(!is_alike([&at("01.002"), &at("02.001"), &at("05.008"), &at("02.001")]));
        assert!(is_alike([&at("01"), &at("02"), &at("05"), &at("02")]));
    }

    #[test]
    fn a_word_with_a_random_end_keeps_its_other_parts() {
        assert!(is_alike(["new-x7Kq", "new-Zp3a", "new-Zp3a", "new-m29A"]));
        assert!(!is_alike(["old-x7Kq", "new-Zp3a", "new-Zp3a", "new-m29A"]));
        assert!(is_alike(["9f86d0", "b5bb9d", "7d865e", "b5bb9d"]));
    }

    #[test]
    fn a_code_that_looks_like_a_number_is_still_a_code() {
        assert!(is_alike(["991875", "b5bb9d", "b5bb9d", "7d865c"]));
        assert!(is_alike(["b5bb9d", "485e94", "485e94", "7d865c"]));
        assert!(!is_alike(["99187", "b5bb9d", "b5bb9d", "7d865c"]));
    }

    #[test]
    fn only_the_words_that_chance_changes_are_ignored() {
        assert!(is_alike(["docs/x7Kq", "docs/Zp-3", "docs/Zp-3", "docs/m_9A"]));
        assert!(!is_alike(["old/x7Kq", "docs/Zp-3", "docs/Zp-3", "docs/m_9A"]));
        assert!(is_alike(["204817", "771093", "771093", "58410"]));
        assert!(!is_alike(["aZ3k", "aZ3kq9Xw", "aZ3kq9Xw", "b7Ymt2Lc"]));
        assert!(!is_alike(["aZ3k q9Xw", "aZ3k aZ3k", "aZ3k aZ3k", "b7Ym b7Ym"]));
        assert!(!is_alike(["940", "870", "870", "855"]));
    }
}
