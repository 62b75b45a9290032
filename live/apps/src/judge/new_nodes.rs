//! Comparing two trees up to a renaming of their new nodes.
//!
//! Which of two new nodes draws the lower id depends on the order of steps, and is no fault. But an
//! id that the code was given, or has worked out from a parent, is data: to rename it could hide a
//! lost write. So the serial runs are made again with the sequences advanced and other random values, and what changes has
//! been drawn.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use petgraph::algo::is_isomorphic_matching;
use petgraph::graph::UnGraph;
use petgraph::visit::EdgeRef;
use regex_lite::Regex;

use super::answer::{Answer, TextRow};
use super::gaps::{KEY_MARK, NO_ID};
use crate::digest::{Digest, digest};

/// What the serial runs have shown.
pub(super) struct Evidence<'a, 'b> {
    /// `tree` after the setup.
    pub(super) first: &'a Answer,
    /// `tree` after each serial run, and after each with the sequences advanced.
    pub(super) serial: &'a [Arc<Answer>],
    pub(super) advanced: &'a [Arc<Answer>],
    /// Whether the scenario has this word as an argument, or in a script.
    pub(super) is_written: &'b dyn Fn(&str) -> bool,
}

pub(super) struct NewNodes<'a> {
    /// The ids that are never renamed.
    fixed: HashSet<&'a str>,
    /// The words of new ids that no sequence decides, such as the `docs` of `docs/17`.
    fixed_words: HashSet<String>,
    /// The further columns that have been seen to hold drawn ids.
    pub(super) columns: Vec<usize>,
    /// Whether the code counts its own ids, as with `max(id) + 1`.
    counts: bool,
}

impl<'a> NewNodes<'a> {
    pub(super) fn new(evidence: &Evidence<'a, '_>) -> NewNodes<'a> {
        let &Evidence { first, serial, advanced, is_written } = evidence;
        let old = HashSet::<&str>::from_iter(first.nodes());
        let new_in = |trees: &'a [Arc<Answer>]| {
            HashSet::<&str>::from_iter(
                trees.iter().flat_map(|tree| tree.nodes()).filter(|id| !old.contains(id)),
            )
        };
        // If the operations fail with other ids, nothing has been seen to change.
        let (ids, later_ids) =
            (new_in(serial), new_in(if advanced.is_empty() { serial } else { advanced }));
        let (numbers, names): (Vec<&str>, Vec<&str>) =
            ids.intersection(&later_ids).partition(|id| is_number(id));
        // A path of digits is a number too, and begins with its parent's.
        let rows = serial.iter().flat_map(|tree| &tree.rows);
        let links = rows.filter_map(|row| row[0].as_deref().zip(row[1].as_deref()));
        let links = Vec::from_iter(links.filter(|(id, _)| numbers.contains(id)));
        let are_paths =
            !links.is_empty() && links.iter().all(|(id, parent)| id.starts_with(parent));
        let counts = !are_paths && !numbers.iter().all(|number| is_written(number));
        let drawn = Ids::new(later_ids.difference(&ids).copied());
        let holds_drawn = |column: &usize| {
            let mut values = advanced
                .iter()
                .flat_map(|tree| &tree.rows)
                .filter_map(|row| row[*column].as_deref());
            values.any(|value| !drawn.find_in(value).is_empty())
        };
        let words_of = |ids: &HashSet<&str>| {
            let named = ids.iter().filter(|id| !is_number(id));
            HashSet::from_iter(named.flat_map(|id| words(id).map(String::from)))
        };
        NewNodes {
            fixed_words: &words_of(&ids) & &words_of(&later_ids),
            columns: (2..first.columns.len()).filter(holds_drawn).collect(),
            fixed: old
                .iter()
                .copied()
                .chain(names)
                .chain(numbers.into_iter().filter(|_| !counts))
                .collect(),
            counts,
        }
    }

    /// Whether some renaming of the new nodes makes `own` the rows of a `serial` run.
    pub(super) fn are_alike(&self, own: &[TextRow], serial: &[TextRow]) -> bool {
        let of_paths =
            self.counts.then(|| [columns_of_paths(serial), self.columns.clone()].concat());
        let choices = [Vec::new(), self.columns.clone()].into_iter().chain(of_paths).unique();
        own.len() == serial.len() && { choices }.any(|columns| {
            let [own, serial] = [own, serial].map(|rows| self.graph(rows, &columns));
            own.node_weights().sorted().eq(serial.node_weights().sorted())
                && is_isomorphic_matching(&own, &serial, PartialEq::eq, PartialEq::eq)
        })
    }

    /// A vertex for each row, each new id and each new key of another table, and an edge wherever a row has an id: in its first
    /// two columns or in these further `columns`. Two trees are alike if their graphs are.
    fn graph(&self, rows: &[TextRow], columns: &[usize]) -> UnGraph<Digest, usize> {
        let new =
            rows.iter().filter_map(|row| row[0].as_deref()).filter(|id| !self.fixed.contains(id));
        let (mut graph, new) = (UnGraph::default(), Vec::from_iter(new.unique()));
        let mut vertices = HashMap::new();
        for id in &new {
            let kept = Vec::from_iter(words(id).filter(|word| self.fixed_words.contains(*word)));
            vertices.insert(*id, graph.add_node(digest(kept)));
        }
        let cells = rows.iter().flatten().flatten();
        let keys = cells.flat_map(|cell| cell.split(KEY_MARK).skip(1).step_by(2));
        let keys = Vec::from_iter(keys.unique());
        vertices.extend(keys.iter().map(|key| (*key, graph.add_node(digest("key")))));
        let all = Ids::new(new.iter().chain(&keys).copied());
        let keys = Ids::new(keys.into_iter());
        for row in rows {
            let (mut ids, mut cells) = (Vec::new(), Vec::new());
            for (column, value) in row.iter().enumerate() {
                let (text, mut rest) = (value.as_deref().unwrap_or_default(), 0);
                let found = match column {
                    0 | 1 => Vec::from_iter(
                        vertices.get_key_value(text).map(|(id, _)| (0..text.len(), *id)),
                    ),
                    _ if columns.contains(&column) => all.find_in(text),
                    _ => keys.find_in(text),
                };
                for (place, id) in found {
                    ids.extend((!ids.contains(&id)).then_some(id));
                    cells.push((
                        column,
                        Some(&text[rest..place.start]),
                        ids.iter().position(|other| *other == id),
                    ));
                    rest = place.end;
                }
                cells.push((column, value.as_ref().map(|_| &text[rest..]), None));
            }
            let vertex = graph.add_node(digest(("row", cells)));
            for (slot, id) in ids.into_iter().enumerate() {
                graph.add_edge(vertex, vertices[id], slot);
            }
        }
        refine(&mut graph);
        graph
    }
}

/// Mixes each vertex's neighbours into its colour, until that tells no more of them apart. Graphs that
/// differ then nearly always differ in their colours, and need no search.
fn refine(graph: &mut UnGraph<Digest, usize>) {
    let mut classes = 0;
    while let now = graph.node_weights().unique().count()
        && now > std::mem::replace(&mut classes, now)
    {
        let colour = |vertex| {
            let around = graph.edges(vertex).map(|edge| (*edge.weight(), graph[edge.target()]));
            digest((graph[vertex], around.sorted().collect_vec()))
        };
        let colours = Vec::from_iter(graph.node_indices().map(colour));
        graph.node_weights_mut().zip(colours).for_each(|(old, new)| *old = new);
    }
}

fn is_number(id: &str) -> bool {
    id.parse::<i64>().is_ok_and(|number| number.to_string() == id)
}

/// A UUID is one word, since its short parts would often be another's too.
fn words(text: &str) -> impl Iterator<Item = &str> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[^[:punct:][:space:]]+";
        Regex::new(pattern).expect("the pattern is valid")
    });
    WORD.find_iter(text).map(|word| word.as_str())
}

/// Ids to look for inside values.
pub(super) struct Ids<'a> {
    /// A label of `ltree` has a UUID with `_` for each `-`, or with none.
    by_spelling: HashMap<String, &'a str>,
    /// The lengths of those, the longest first.
    lengths: Vec<usize>,
}

impl<'a> Ids<'a> {
    pub(super) fn new(ids: impl Iterator<Item = &'a str>) -> Ids<'a> {
        const UUID_LENGTH: usize = 36;
        let spellings = |id: &'a str| {
            let separators = if id.len() >= UUID_LENGTH { &["_", "", "-"][..] } else { &["-"] };
            separators.iter().map(move |separator| (id.replace('-', separator), id))
        };
        let by_spelling =
            HashMap::<_, _>::from_iter(ids.filter(|id| !id.is_empty()).flat_map(spellings));
        Ids {
            lengths: by_spelling.keys().map(String::len).sorted().rev().dedup().collect(),
            by_spelling,
        }
    }

    /// Each that is in `value` and is not part of a longer word, in order.
    pub(super) fn find_in(&self, value: &str) -> Vec<(std::ops::Range<usize>, &'a str)> {
        let is_boundary = |at: usize| {
            !value[..at].ends_with(char::is_alphanumeric)
                || !value[at..].starts_with(char::is_alphanumeric)
        };
        static OTHER_NUMBERS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(NO_ID).expect("the pattern is valid"));
        if self.lengths.is_empty() {
            return Vec::new();
        }
        let others = Vec::from_iter(OTHER_NUMBERS.find_iter(value).map(|other| other.range()));
        let is_start =
            |at: usize| is_boundary(at) && !others.iter().any(|other| other.contains(&at));
        let mut found = Vec::<(std::ops::Range<usize>, _)>::new();
        for (start, _) in value.char_indices().filter(|(start, _)| is_start(*start)) {
            let at = |from: usize| {
                self.lengths.iter().find_map(|length| {
                    let id = self.by_spelling.get(value.get(from..from + length)?)?;
                    is_boundary(from + length).then_some((start..from + length, *id))
                })
            };
            // A path that is to be sorted has its numbers padded with zeros.
            let id = at(start)
                .or_else(|| at(value.len() - value[start..].trim_start_matches('0').len()));
            let is_free = found.last().is_none_or(|(last, _)| last.end <= start);
            found.extend(id.filter(|_| is_free));
        }
        found
    }
}

/// The further columns in which every word that is a node's id is that of the row's own node or of an
/// ancestor. A size or a position can equal a new node's id by chance, and renaming that would hide
/// a lost update.
fn columns_of_paths(rows: &[TextRow]) -> Vec<usize> {
    let by_id =
        HashMap::<_, _>::from_iter(rows.iter().filter_map(|row| Some((row[0].as_deref()?, row))));
    let fits = |row: &TextRow, column: usize| {
        let lineage =
            std::iter::successors(Some(row), |row| by_id.get(row[1].as_deref()?).copied());
        let lineage = Vec::from_iter(lineage.take(rows.len()).map(|row| row[0].as_deref()));
        let mut all = row[column].iter().flat_map(|value| words(value));
        all.all(|word| lineage.contains(&Some(word)) || !by_id.contains_key(word))
    };
    let columns = 2..rows.first().map_or(0, Vec::len);
    columns.filter(|column| rows.iter().all(|row| fits(row, *column))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows are separated by `;`, their columns by spaces, and `-` is NULL.
    fn tree(text: &str) -> Arc<Answer> {
        let row = |row: &str| {
            row.split_whitespace().map(|value| (value != "-").then(|| value.into())).collect()
        };
        let rows = Vec::<TextRow>::from_iter(text.split(';').map(row));
        Arc::new(Answer { columns: vec![String::new(); rows[0].len()], rows, ..Answer::default() })
    }

    /// Whether `own` is like `serial`, which is `advanced` when the sequences are. The scenario has the numbers 5 and 6.
    fn is_alike([own, serial, advanced]: [&str; 3]) -> bool {
        let (first, own, serial, advanced) =
            (tree("r - -"), tree(own), [tree(serial)], [tree(advanced)]);
        let is_written = &|id: &str| ["5", "6"].contains(&id);
        let evidence = Evidence { first: &first, serial: &serial, advanced: &advanced, is_written };
        NewNodes::new(&evidence).are_alike(&own.rows, &serial[0].rows)
    }

    #[test]
    fn drawn_ids_are_renamed_wherever_they_were_seen() {
        assert!(is_alike(["6 r a; 5 6 b", "5 r a; 6 5 b", "105 r a; 106 105 b"]));
        assert!(is_alike(["N-9 r N-7; N-7 r -", "N-1 r N-2; N-2 r -", "N-101 r N-102; N-102 r -"]));
        assert!(is_alike(["12 r r.0012", "5 r r.0005", "105 r r.0105"]));
        assert!(!is_alike(["5 r a; 6 r b", "5 r a; 6 5 b", "105 r a; 106 105 b"]));
    }

    #[test]
    fn a_date_has_no_ids() {
        let ids = Ids::new(["5", "2"].into_iter());
        let found = ids.find_in("2030-02-05 12:00:05.002 <in 2 places>, 5");
        assert_eq!(found, [(39..40, "5")]);
    }

    #[test]
    fn a_count_that_equals_an_id_is_not_renamed() {
        assert!(!is_alike(["3 r 3", "2 r 2", "102 r 2"]));
    }

    #[test]
    fn an_id_that_is_given_or_worked_out_is_not_renamed() {
        assert!(!is_alike(["6 r a; 5 6 b", "5 r a; 6 5 b", "5 r a; 6 5 b"]));
        assert!(!is_alike([
            "0102 01 a; 0101 01 b",
            "0101 01 a; 0102 01 b",
            "0101 01 a; 0102 01 b"
        ]));
        assert!(!is_alike(["12 1 a; 11 1 b", "11 1 a; 12 1 b", "11 1 a; 12 1 b"]));
        assert!(!is_alike(["old/x r a", "new/x r a", "new/x r a"]));
        assert!(!is_alike(["old/1 r a", "new/1 r a", "new/101 r a"]));
    }

    #[test]
    fn ids_that_the_code_counts_are_renamed_in_paths() {
        assert!(is_alike(["3 r r/3; 2 3 r/3/2", "2 r r/2; 3 2 r/2/3", "2 r r/2; 3 2 r/2/3"]));
    }

    #[test]
    fn two_cycles_are_not_one_although_their_colours_agree() {
        let [one, two] = ["1 2 a; 2 3 a; 3 4 a; 4 1 a", "1 2 a; 2 1 a; 3 4 a; 4 3 a"];
        assert!(!is_alike([one, two, two]));
    }

    #[test]
    fn hundreds_of_new_nodes_are_compared() {
        let rows = |id: &dyn Fn(usize) -> usize| {
            (1..300).map(|n| format!("{} {} x", id(n), id(n / 3 + 1))).join(";")
        };
        assert!(is_alike([&rows(&|n| 400 - n), &rows(&|n| n), &rows(&|n| n + 1000)]));
    }
}
