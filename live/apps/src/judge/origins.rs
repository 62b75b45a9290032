//! Comparing random words by the processes whose draws they come from.
//!
//! An etag over two new children's UUIDs is as random as a token, yet it is stale if it covers only one. So the
//! serial runs are made again with other draws for one process at a time. A word's *origin* is the set of processes with whose draws it changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use super::answer::{Answer, TextRow};
use super::varying::{cells, words};

/// The processes, as bits.
type Origin = u32;

/// The origin of each word of the serial runs. It is empty for one that is not random.
pub struct Origins(HashMap<String, Origin>);

fn all_words(trees: &[Arc<Answer>]) -> HashSet<String> {
    let further = trees.iter().flat_map(|tree| &tree.rows).flat_map(|row| row.iter().skip(2));
    further.flatten().flat_map(|cell| words(cell)).collect()
}

impl Origins {
    /// The trees are those of each subset of the operations, since a stale value is one that a subset gives.
    pub fn new(usual: &[Arc<Answer>], reseeded: &[Vec<Arc<Answer>>]) -> Origins {
        let reseeded = Vec::from_iter(reseeded.iter().map(|trees| all_words(trees)));
        let with_origin = |word: String| {
            let changing = reseeded.iter().positions(|other| !other.contains(&word));
            let origin = changing.fold(0, |origin, process| origin | 1 << process);
            (word, origin)
        };
        Origins(all_words(usual).into_iter().map(with_origin).collect())
    }

    /// `None` if a word is new. A process that has drawn more often, as in a retry, makes such words.
    fn of(&self, cell: &str) -> Option<Origin> {
        words(cell).iter().try_fold(0, |origin, word| Some(origin | self.0.get(word)?))
    }

    /// How many processes the cells of a column come from, added up.
    fn size(&self, tree: &Answer, column: usize) -> Option<u32> {
        cells([tree], column).map(|cell| self.of(cell).map(u32::count_ones)).sum()
    }

    /// Whether two cells of a row have one origin, if both are known to be random.
    fn agree(&self, row: &TextRow, columns: [usize; 2]) -> Option<bool> {
        let origin = |column: usize| self.of(row[column].as_ref()?).filter(|origin| *origin != 0);
        Some(origin(columns[0])? == origin(columns[1])?)
    }

    /// How the random words of `own` come about otherwise than in every `serial` tree, if they do.
    pub fn difference(&self, own: &Answer, serial: &[Arc<Answer>]) -> Option<String> {
        let is_stale = |column: &usize| {
            let size = self.size(own, *column);
            size.is_some() && serial.iter().all(|other| self.size(other, *column) > size)
        };
        let are_mixed = |columns: &[usize; 2]| {
            let rows = serial.iter().flat_map(|other| &other.rows);
            rows.filter_map(|row| self.agree(row, *columns)).all_equal_value() == Ok(true)
                && own.rows.iter().any(|row| self.agree(row, *columns) == Some(false))
        };
        let (further, name) = (2..own.columns.len(), |column: usize| &own.columns[column]);
        let stale = further.clone().find(is_stale).map(|column| {
            format!("Its {} is made from the random values of fewer operations", name(column))
        });
        stale.or_else(|| {
            let [one, other] = further.tuple_combinations().map(|(one, other)| [one, other]).find(are_mixed)?.map(name);
            Some(format!("In one row, {one} and {other} are made from the random values of different operations"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trees(all: &[&str]) -> Vec<Arc<Answer>> {
        let tree = |cells: &&str| {
            let row = ["a", "r"].into_iter().chain(cells.split(' ')).map(|cell| Some(cell.into()));
            Arc::new(Answer {
                columns: vec![String::new(); 4],
                rows: vec![row.collect()],
                ..Answer::default()
            })
        };
        all.iter().map(tree).collect()
    }

    /// Alice's draws decide each `a` in a word, and Bob's each `b`. The last two `runs` have both operations.
    fn differs(own: &str, runs: [&str; 4]) -> bool {
        let reseeded = ["a", "b"].map(|letter| {
            trees(&runs.map(|cells| cells.replace(letter, "x")).each_ref().map(String::as_str))
        });
        let origins = Origins::new(&trees(&runs), &reseeded);
        origins.difference(&trees(&[own])[0], &trees(&runs[2..])).is_some()
    }

    #[test]
    fn a_hash_must_cover_the_draws_of_as_many_processes() {
        let runs = ["a 1", "b 1", "ab 1", "ba 1"];
        assert_eq!(["b 1", "ba 1", "new 1"].map(|own| differs(own, runs)), [true, false, false]);
    }

    #[test]
    fn two_words_must_have_one_origin_only_if_they_always_have() {
        assert!(differs("a1 b2", ["a1 a2", "b1 b2", "b1 b2", "a1 a2"]));
        assert!(!differs("a1 b2", ["a1 a2", "b1 b2", "a1 b2", "b1 a2"]));
        assert!(!differs("a1 a2", ["a1 a2", "b1 b2", "a1 b2", "b1 a2"]));
    }
}
