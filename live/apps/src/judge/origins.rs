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

/// The cell of a node that has one row.
fn cell_at<'a>(tree: &'a Answer, (node, column): (&str, usize)) -> Option<&'a String> {
    let rows = tree.rows.iter().filter(|row| row[0].as_deref() == Some(node));
    rows.exactly_one().ok()?[column].as_ref()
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

    /// Whether two cells have one origin, if both are known to be random.
    fn agree(&self, cells: [Option<&String>; 2]) -> Option<bool> {
        let [one, other] = cells.map(|cell| self.of(cell?).filter(|origin| *origin != 0));
        Some(one? == other?)
    }

    /// Two nodes whose cells have one origin in each `serial` tree, and not in `own`. Which operation's new node gets
    /// which id may differ from run to run, so a new one is known by its id only if there is no other.
    fn mixed_nodes<'a>(
        &self,
        first: &Answer,
        own: &'a Answer,
        serial: &[Arc<Answer>],
    ) -> Option<[(&'a str, usize); 2]> {
        let old = HashSet::<_>::from_iter(first.nodes());
        let (mut nodes, new): (Vec<_>, Vec<_>) = own.nodes().partition(|node| old.contains(node));
        nodes.extend(new.into_iter().exactly_one());
        let is_random = |place: &_| self.agree([cell_at(own, *place); 2]).is_some();
        let places = nodes.into_iter().cartesian_product(2..own.columns.len()).filter(is_random);
        Vec::from_iter(places).into_iter().tuple_combinations::<(_, _)>().map(<[_; 2]>::from).find(
            |places| {
                let agree = |tree: &Answer| self.agree(places.map(|place| cell_at(tree, place)));
                agree(own) == Some(false) && serial.iter().all(|other| agree(other) == Some(true))
            },
        )
    }

    /// How the random words of `own` come about otherwise than in every `serial` tree, if they do. `first` is the
    /// tree after the setup.
    pub fn difference(
        &self,
        first: &Answer,
        own: &Answer,
        serial: &[Arc<Answer>],
    ) -> Option<String> {
        let is_stale = |column: &usize| {
            let size = self.size(own, *column);
            size.is_some() && serial.iter().all(|other| self.size(other, *column) > size)
        };
        let are_mixed = |columns: &[usize; 2]| {
            let agree = |row: &TextRow| self.agree(columns.map(|column| row[column].as_ref()));
            let rows = serial.iter().flat_map(|other| &other.rows);
            rows.filter_map(agree).all_equal_value() == Ok(true)
                && own.rows.iter().any(|row| agree(row) == Some(false))
        };
        let (further, name) = (2..own.columns.len(), |column: usize| &own.columns[column]);
        let stale = further.clone().find(is_stale).map(|column| {
            format!("Its {} is made from the random values of fewer operations", name(column))
        });
        let in_one_row = || {
            let [one, other] = further
                .tuple_combinations::<(_, _)>()
                .map(<[_; 2]>::from)
                .find(are_mixed)?
                .map(name);
            Some(format!("In one row, {one} and {other}"))
        };
        let in_two_rows = || {
            let places = self.mixed_nodes(first, own, serial)?;
            let [one, other] = places.map(|(node, column)| format!("{} of {node}", name(column)));
            Some(format!("The {one} and the {other}"))
        };
        stale.or_else(|| {
            let cells = in_one_row().or_else(in_two_rows)?;
            Some(format!("{cells} are made from the random values of different operations"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trees(all: &[&str]) -> Vec<Arc<Answer>> {
        let tree = |cells: &&str| {
            let row = |(node, cells): (&str, &str)| {
                [node, "r"]
                    .into_iter()
                    .chain(cells.split(' '))
                    .map(|cell| Some(cell.into()))
                    .collect()
            };
            Arc::new(Answer {
                columns: vec![String::new(); 4],
                rows: ["m", "n"].into_iter().zip(cells.split(", ")).map(row).collect(),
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
        origins.difference(&trees(&["1 1"])[0], &trees(&[own])[0], &trees(&runs[2..])).is_some()
    }

    #[test]
    fn a_hash_must_cover_the_draws_of_as_many_processes() {
        let runs = ["a 1", "b 1", "ab 1", "ba 1"];
        assert_eq!(["b 1", "ba 1", "new 1"].map(|own| differs(own, runs)), [true, false, false]);
    }

    #[test]
    fn the_words_of_two_nodes_must_have_one_origin_if_they_always_have() {
        let runs = ["a1 1, a2 1", "b1 1, b2 1", "b1 1, b2 1", "a1 1, a2 1"];
        assert_eq!(["a1 1, b2 1", "b1 1, b2 1"].map(|own| differs(own, runs)), [true, false]);
        assert!(!differs("a1 1, b2 1", [runs[0], runs[1], "b1 1, a2 1", runs[3]]));
    }

    #[test]
    fn two_words_must_have_one_origin_only_if_they_always_have() {
        assert!(differs("a1 b2", ["a1 a2", "b1 b2", "b1 b2", "a1 a2"]));
        assert!(!differs("a1 b2", ["a1 a2", "b1 b2", "a1 b2", "b1 a2"]));
        assert!(!differs("a1 a2", ["a1 a2", "b1 b2", "a1 b2", "b1 a2"]));
    }
}
