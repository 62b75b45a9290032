//! Comparing two trees up to the gaps in a sequence.
//!
//! A transaction that is retried, or an upsert that finds its row, uses up a number. So a race can end with a
//! higher id of a tag or a revision than any serial run does, and that is no fault. The order of such numbers still counts,
//! unless they are the primary keys of a table. Those are renamed, but only to the key of a row with the same words.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use regex_lite::{Captures, Regex};

use super::answer::{Answer, TextRow};

/// A date, or what a comparison has put in place of a value. The numbers in these are no ids.
pub(super) const NO_ID: &str =
    r"\b\d{4}-\d\d-\d\d([T ][\d:.]+([+-][\d:]+)?|\b)|<(random, in|in|drawn) \d[^>]*>";
/// It stands on both sides of a new key of another table. No text of PostgreSQL has this character.
pub(super) const KEY_MARK: char = '\0';

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!(r#"{NO_ID}|"(?<name>[^"]*)" ?:|(?<word>[\w.-]+)"#);
    Regex::new(&pattern).expect("the pattern is valid")
});

/// A further column of `tree`, and the name that a number has there: its key in JSON, and a prefix such as `INV-`.
type Field = (usize, String);

fn prefixed_number(word: &str) -> Option<(&str, i64)> {
    let hyphen = word.rfind('-').filter(|_| word.starts_with(char::is_alphabetic));
    let (prefix, digits) = word.split_at(hyphen.map_or(0, |at| at + 1));
    Some((prefix, digits.parse().ok()?))
}

/// Puts in place of each whole number of the further columns what `replace` gives for it, if anything.
fn replace_numbers(row: &mut TextRow, mut replace: impl FnMut(Field, i64) -> Option<String>) {
    for (column, cell) in row.iter_mut().enumerate().skip(2) {
        let (Some(cell), mut name) = (cell, String::new()) else { continue };
        let replaced = TOKEN.replace_all(cell, |found: &Captures<'_>| {
            if let Some(next) = found.name("name") {
                name = next.as_str().into();
            }
            let new = found.name("word").and_then(|word| {
                let (prefix, number) = prefixed_number(word.as_str())?;
                Some(prefix.to_owned() + &replace((column, name.clone() + prefix), number)?)
            });
            new.unwrap_or_else(|| found[0].into())
        });
        *cell = replaced.into();
    }
}

fn numbers<'a>(rows: impl Iterator<Item = &'a TextRow>) -> BTreeMap<Field, BTreeSet<i64>> {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for mut row in rows.cloned() {
        replace_numbers(&mut row, |field, number| {
            all.entry(field).or_default().insert(number);
            None
        });
    }
    all
}

/// What the numbers of one field are.
enum Kind {
    /// No sequence decides them, though one may equal the id of a new node.
    Data,
    Drawn {
        /// The least that a serial run has left there. A lower one could be the id of an older row.
        least: i64,
        /// The numbers there that no sequence decides.
        fixed: BTreeSet<i64>,
        /// The shift of their sequence, which tells it from the others.
        sequence: i64,
        /// The table whose primary keys they are.
        table: Option<String>,
    },
}

/// The fields whose numbers are known not to be the ids of new nodes.
pub(super) struct Fields(BTreeMap<Field, Kind>);

impl Fields {
    /// It sees which numbers have moved with the sequences, when those were `advanced` by these `shifts`.
    pub(super) fn new(
        first: &Arc<Answer>,
        [serial, advanced]: [&[Arc<Answer>]; 2],
        shifts: &SequenceShifts,
    ) -> Fields {
        let [usual, later] = [serial, advanced]
            .map(|trees| numbers(trees.iter().chain([first]).flat_map(|tree| &tree.rows)));
        let nodes = advanced.iter().flat_map(|tree| tree.nodes());
        let nodes = BTreeSet::from_iter(nodes.filter_map(|id| Some(prefixed_number(id)?.1)));
        let kind = |(field, usual): (Field, BTreeSet<i64>)| {
            let later = later.get(&field)?;
            let (gone, new) = (&usual - later, later - &usual);
            if new.is_empty() || !new.is_disjoint(&nodes) {
                return (usual == *later && !field.1.is_empty()).then_some((field, Kind::Data));
            }
            let mut moves = gone.iter().zip(&new).map(|(old, new)| new.saturating_sub(*old));
            let shift = moves.all_equal_value().ok().filter(|shift| *shift > 0)?;
            let table = shifts.get(&shift).filter(|_| gone.len() == new.len())?.clone();
            Some((
                field,
                Kind::Drawn {
                    least: *gone.first()?,
                    fixed: &usual & later,
                    sequence: shift,
                    table,
                },
            ))
        };
        Fields(usual.into_iter().filter_map(kind).collect())
    }

    pub(super) fn has_keys(&self) -> bool {
        self.0.values().any(Kind::is_key)
    }

    /// Takes what `other` runs have shown of the keys.
    pub(super) fn add_keys(&mut self, other: Fields) {
        self.0.extend(other.0.into_iter().filter(|(_, kind)| kind.is_key()));
    }

    /// Puts the rank of each drawn number in its place. In the columns that have the ids of `nodes`, it makes data unlike those.
    pub(super) fn close_gaps(&self, rows: &mut [TextRow], tree: &Answer, nodes: &[usize]) {
        let all = numbers(rows.iter());
        let all =
            all.iter().flat_map(|(field, all)| all.iter().map(move |number| (field, *number)));
        let drawn =
            BTreeSet::from_iter(all.filter_map(|(field, number)| {
                Some((self.0.get(field)?.sequence_of(number)?, number))
            }));
        // A rank is among all the fields of a sequence, so that two copies of a number must still agree.
        let replace = |field: Field, own: i64| match self.0.get(&field)? {
            Kind::Data => nodes.contains(&field.0).then(|| format!("n{own}")),
            kind => {
                let sequence = kind.sequence_of(own)?;
                let rank = drawn.range((sequence, i64::MIN)..(sequence, own)).count();
                Some(match kind {
                    Kind::Drawn { table: Some(table), .. } => {
                        let referent = tree.referents.get(&(table.clone(), own)).unwrap_or(&0);
                        format!("{KEY_MARK}key{sequence}x{rank}{KEY_MARK} to{referent:x}")
                    }
                    _ => format!("<drawn {rank}>"),
                })
            }
        };
        rows.iter_mut().for_each(|row| replace_numbers(row, replace));
    }
}

impl Kind {
    fn sequence_of(&self, number: i64) -> Option<i64> {
        let Kind::Drawn { least, fixed, sequence, .. } = self else { return None };
        (number >= *least && !fixed.contains(&number)).then_some(*sequence)
    }

    fn is_key(&self) -> bool {
        matches!(self, Kind::Drawn { table: Some(_), .. })
    }
}

/// Whether two trees are the same but for the whole numbers in their further columns.
pub(super) fn differ_only_in_numbers(pair: &[Vec<TextRow>; 2]) -> bool {
    let blanked = |mut row: TextRow| {
        replace_numbers(&mut row, |_, _| Some(String::new()));
        row
    };
    pair.iter().map(|rows| rows.iter().cloned().map(blanked).sorted().collect_vec()).all_equal()
}

/// How far each sequence is ahead at some start, and the table whose primary key it gives, if any.
pub type SequenceShifts = BTreeMap<i64, Option<String>>;

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(numbers: [i64; 2]) -> Arc<Answer> {
        let row =
            |(id, number): (usize, i64)| vec![Some(id.to_string()), None, Some(number.to_string())];
        let rows = numbers.into_iter().enumerate().map(row).collect();
        Arc::new(Answer { columns: vec![String::new(); 3], rows, ..Answer::default() })
    }

    fn is_alike(own: [i64; 2], serial: [i64; 2], advanced: [i64; 2]) -> bool {
        let fields =
            Fields::new(&tree([0, 0]), [&[tree(serial)], &[tree(advanced)]], &[(100, None)].into());
        let closed = [own, serial].map(|numbers| {
            let mut rows = tree(numbers).rows.clone();
            fields.close_gaps(&mut rows, &Answer::default(), &[]);
            rows
        });
        closed[0] == closed[1]
    }

    #[test]
    fn a_gap_is_ignored_but_not_an_order_a_copy_or_an_older_row() {
        let alike = [[6, 9], [6, 5], [6, 6], [4, 6]].map(|own| is_alike(own, [5, 6], [105, 106]));
        assert_eq!(alike, [true, false, false, false]);
    }

    #[test]
    fn a_number_that_does_not_follow_a_sequence_is_data() {
        assert!(!is_alike([6, 9], [5, 6], [5, 6]) && !is_alike([6, 9], [5, 6], [8, 9]));
        assert!(is_alike([7, 9], [5, 9], [105, 9]) && !is_alike([7, 8], [5, 9], [105, 9]));
    }
}
