//! Comparing two trees up to the gaps in a sequence.
//!
//! A transaction that is retried, or an upsert that finds its row, uses up a number. So a race can end with a
//! higher id of a tag or a revision than any serial run does, and that is no fault. The order of such numbers still counts,
//! unless they are the primary keys of a table. Those are renamed as the ids of new nodes are.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::answer::{Answer, TextRow};
use super::serial::SequenceStart;

/// A further column of `tree` that has numbers from a sequence.
#[derive(Clone)]
pub(super) struct Drawn {
    pub(super) column: usize,
    /// The least that a serial run has left there. A lower one could be the id of an older row.
    least: i64,
    /// The numbers there that no sequence decides.
    fixed: BTreeSet<i64>,
    pub(super) is_key: bool,
}

/// No text of PostgreSQL has this character.
const KEY: &str = "\0key";

/// Whether a cell stands for a new key of another table.
pub(super) fn is_key(cell: &str) -> bool {
    cell.starts_with(KEY)
}

fn number(cell: &Option<String>) -> Option<i64> {
    cell.as_ref()?.parse().ok()
}

impl Drawn {
    /// The columns whose numbers have moved with the sequences, when those were `advanced` by so many values.
    pub(super) fn all(
        first: &Arc<Answer>,
        [serial, advanced]: [&[Arc<Answer>]; 2],
        skipped: usize,
    ) -> Vec<Drawn> {
        let drawn = |column: usize| {
            let [usual, later] = [serial, advanced].map(|trees| {
                let rows = trees.iter().chain([first]).flat_map(|tree| &tree.rows);
                BTreeSet::from_iter(rows.filter_map(|row| number(&row[column])))
            });
            let (gone, new) = (&usual - &later, &later - &usual);
            let mut shifts = gone.iter().zip(&new).map(|(old, new)| new.saturating_sub(*old));
            let shift = shifts.all_equal_value().ok()?;
            (gone.len() == new.len() && shift > 0).then_some(())?;
            let is_key = [false, true]
                .into_iter()
                .find(|is_key| shift % SequenceStart::Advanced(skipped).skipped(*is_key) == 0)?;
            Some(Drawn { column, least: *gone.first()?, fixed: &usual & &later, is_key })
        };
        (2..first.columns.len()).filter_map(drawn).collect()
    }

    /// Puts the rank of each drawn number in its place.
    pub(super) fn close_gaps(&self, rows: &mut [TextRow]) {
        let drawn = |row: &TextRow| {
            number(&row[self.column]).filter(|it| *it >= self.least && !self.fixed.contains(it))
        };
        let all = BTreeSet::from_iter(rows.iter().filter_map(drawn));
        for row in rows {
            if let Some(own) = drawn(row) {
                let (column, rank) = (self.column, all.range(..own).count());
                let label = if self.is_key {
                    format!("{KEY} {column} {rank}")
                } else {
                    format!("<drawn {rank}>")
                };
                row[column] = Some(label);
            }
        }
    }
}

/// Whether two trees are the same but for the whole numbers in their further columns.
pub(super) fn differ_only_in_numbers(pair: &[Vec<TextRow>; 2]) -> bool {
    let blanked = |row: &TextRow| {
        let cells = row.iter().enumerate();
        cells
            .map(|(column, cell)| (column < 2 || number(cell).is_none()).then(|| cell.clone()))
            .collect_vec()
    };
    pair.iter().map(|rows| rows.iter().map(blanked).sorted().collect_vec()).all_equal()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(numbers: [i64; 2]) -> Arc<Answer> {
        let row =
            |(id, number): (usize, i64)| vec![Some(id.to_string()), None, Some(number.to_string())];
        let rows = numbers.into_iter().enumerate().map(row).collect();
        Arc::new(Answer { columns: vec![String::new(); 3], rows })
    }

    fn is_alike(own: [i64; 2], serial: [i64; 2], advanced: [i64; 2]) -> bool {
        let drawn = Drawn::all(&tree([0, 0]), [&[tree(serial)], &[tree(advanced)]], 99);
        let closed = [own, serial].map(|numbers| {
            let mut rows = tree(numbers).rows.clone();
            drawn.iter().for_each(|drawn| drawn.close_gaps(&mut rows));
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
