//! The calls that a hunt puts together, and the order in which it tries their groups.

use std::collections::{BTreeMap, HashSet, VecDeque};

use itertools::Itertools;
use reparent_checker::is_placeholder;
use reparent_postgres::Plan;
use reparent_scenarios::{Actor, Error, Located, Scenario};

/// More would give too many pairs to list.
const MAX_NODES: usize = 20;
const MAX_CALLS: usize = 2_000;
const PUT_OFF_IN_A_ROW: usize = 1_000;
const ACTORS: [&str; 3] = ["alice", "bob", "carol"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Argument {
    /// By its position.
    Node(usize),
    /// Another word that the file's own actors use, by its position.
    Given(usize),
    /// A name that no node has. Those with different numbers differ.
    Fresh(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Call {
    pub(super) form: usize,
    pub(super) arguments: Vec<Argument>,
}

impl Call {
    /// The same with a fresh name of this number.
    pub(super) fn numbered(&self, number: usize) -> Call {
        let renumber =
            |it: &Argument| if let Argument::Fresh(_) = it { Argument::Fresh(number) } else { *it };
        Call { form: self.form, arguments: self.arguments.iter().map(renumber).collect() }
    }
}

struct Node {
    name: String,
    /// `None` also if it is in no tree, as on a cycle or with several parents.
    parent: Option<usize>,
    /// What tells it from others: its further columns, or its name if it is in no tree or the file names it.
    label: Vec<Option<String>>,
}

/// `value` with each name of a node's `lineage`, which begins with itself, given by its place there.
/// So the paths of two siblings are alike. A lone number may be a count, and stays as it is.
fn by_height(value: &str, lineage: &[&String]) -> String {
    if value.parse::<f64>().is_ok() {
        return value.into();
    }
    let words = value.chars().chunk_by(|c| !"./,{}> ".contains(*c));
    let words = words.into_iter().map(|(_, word)| String::from_iter(word));
    let height = |word: &String| lineage.iter().position(|name| *name == word);
    words.map(|word| height(&word).map_or(word, |height| format!("\0{height}"))).collect()
}

/// The operations of a scenario, and the nodes that its setup leaves.
pub(super) struct Names {
    pub(super) forms: Vec<String>,
    nodes: Vec<Node>,
    given: Vec<String>,
    fresh: Vec<String>,
    /// The calls of the file's own actors.
    pub(super) examples: Vec<Call>,
}

impl Names {
    /// `plan` has the file's own actors, if it has any.
    pub(super) fn new(plan: &Plan, tree: &[Vec<Option<String>>]) -> Result<Names, Error> {
        let acted = || plan.spec.calls.iter().filter(|call| !call.in_setup);
        let words = Vec::from_iter(acted().flat_map(|call| &call.arguments).unique());
        let names = Vec::from_iter(tree.iter().filter_map(|row| row[0].clone()).unique());
        if names.len() > MAX_NODES {
            let count = names.len();
            return Err(Error::new(format!(
                "`tree` has {count} nodes after the setup, and a hunt takes at most {MAX_NODES}"
            )));
        } else if let Some(name) = names
            .iter()
            .find(|it| it.is_empty() || it.contains(char::is_whitespace) || it.contains("=>"))
        {
            return Err(Error::new(format!(
                "the node `{name}` of `tree` cannot be an argument, which is one word"
            )));
        }
        let row_of = |name: &String| {
            tree.iter().filter(|row| row[0].as_ref() == Some(name)).exactly_one().ok()
        };
        let node = |name: &String| {
            let parents = std::iter::successors(Some(name), |name| row_of(name)?[1].as_ref());
            let lineage = Vec::from_iter(parents.take(MAX_NODES + 2));
            let relative = |value: &Option<String>| Some(by_height(value.as_ref()?, &lineage));
            match row_of(name).filter(|_| lineage.len() <= MAX_NODES + 1) {
                Some(row) => Node {
                    name: name.clone(),
                    parent: names.iter().position(|other| Some(other) == row[1].as_ref()),
                    label: match words.contains(&name) || plan.mentions(name) {
                        true => vec![None, Some(name.clone())],
                        false => row[2..].iter().map(relative).collect(),
                    },
                },
                None => Node { name: name.clone(), parent: None, label: vec![Some(name.clone())] },
            }
        };
        let numbers: Option<Vec<i64>> = names.iter().map(|name| name.parse().ok()).collect();
        let fresh = (1..).map(|number: i64| match numbers.iter().flatten().max() {
            Some(highest) => highest.wrapping_add(100 + number).to_string(),
            None => format!("new{number}"),
        });
        let given = Vec::from_iter(words.iter().copied().filter(|it| !names.contains(it)).cloned());
        let argument = |word: &String| {
            let node = names.iter().position(|name| name == word).map(Argument::Node);
            node.or(given.iter().position(|other| other == word).map(Argument::Given))
        };
        let examples = acted().map(|call| Call {
            form: call.form,
            arguments: call.arguments.iter().filter_map(argument).collect(),
        });
        let is_free = |name: &String| !names.contains(name) && !given.contains(name);
        Ok(Names {
            examples: examples.unique().collect(),
            forms: plan
                .spec
                .scenario
                .sql
                .operations
                .iter()
                .map(|(form, _)| form.value.clone())
                .collect(),
            nodes: names.iter().map(node).collect(),
            fresh: fresh.filter(is_free).take(ACTORS.len()).collect(),
            given,
        })
    }

    pub(super) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Every call of every operation, over the nodes and one fresh name; and the examples.
    pub(super) fn calls(&self) -> Result<Vec<Call>, Error> {
        let values = (0..self.nodes.len()).map(Argument::Node).chain([Argument::Fresh(0)]);
        let of_form = |(form, words): (usize, &String)| {
            let places =
                words.split(' ').filter(|word| is_placeholder(word)).map(|_| values.clone());
            places.multi_cartesian_product().map(move |arguments| Call { form, arguments })
        };
        let calls =
            Vec::from_iter(self.forms.iter().enumerate().flat_map(of_form).take(MAX_CALLS + 1));
        if calls.len() > MAX_CALLS {
            return Err(Error::new(format!(
                "the operations have over {MAX_CALLS} calls on these nodes; hunt on a smaller tree, or with fewer arguments"
            )));
        }
        Ok(calls.into_iter().chain(self.examples.iter().cloned()).unique().collect())
    }

    pub(super) fn word(&self, argument: Argument) -> &str {
        match argument {
            Argument::Node(node) => &self.nodes[node].name,
            Argument::Given(word) => &self.given[word],
            Argument::Fresh(number) => &self.fresh[number],
        }
    }

    /// A call as a line of a script.
    pub(super) fn line(&self, call: &Call) -> String {
        let mut arguments = call.arguments.iter().map(|it| self.word(*it));
        let words = self.forms[call.form].split(' ');
        words
            .filter_map(|word| if is_placeholder(word) { arguments.next() } else { Some(word) })
            .join(" ")
    }

    /// `base` with an actor for each of these calls.
    pub(super) fn scenario(&self, base: &Scenario, calls: &[Call]) -> Scenario {
        let actor = |(name, call): (&str, &Call)| {
            Actor::new(name.into(), vec![Located::nowhere(self.line(call))])
        };
        let mut scenario = base.clone();
        scenario.actors = ACTORS.into_iter().zip(calls).map(actor).collect();
        scenario
    }

    /// What two groups of calls have in common exactly if they differ only in their order, and by a
    /// renaming of the fresh names and of the nodes that keeps the tree.
    fn shape(&self, calls: &[Call]) -> String {
        let in_order = |calls: Vec<&Call>| {
            let mut uses = BTreeMap::<Argument, Vec<usize>>::new();
            for (place, argument) in calls.iter().flat_map(|call| &call.arguments).enumerate() {
                uses.entry(*argument).or_default().push(place);
            }
            let fresh = uses.range(Argument::Fresh(0)..).map(|(_, places)| places).sorted();
            let forms = calls.iter().map(|call| call.form).collect_vec();
            let given = uses.range(Argument::Given(0)..Argument::Fresh(0)).collect_vec();
            format!("{forms:?}{given:?}{:?}{}", fresh.collect_vec(), self.subtrees(None, &uses))
        };
        calls.iter().permutations(calls.len()).map(in_order).min().unwrap_or_default()
    }

    fn subtrees(&self, parent: Option<usize>, uses: &BTreeMap<Argument, Vec<usize>>) -> String {
        let children = self.nodes.iter().enumerate().filter(|(_, node)| node.parent == parent);
        let subtree = |(child, node): (usize, &Node)| {
            format!(
                "({:?}{:?}{})",
                node.label,
                uses.get(&Argument::Node(child)),
                self.subtrees(Some(child), uses)
            )
        };
        children.map(subtree).sorted().collect()
    }

    /// Each group of `size` of these calls. The operations take turns, so that a hunt which is cut
    /// short has tried some of each.
    pub(super) fn groups<'a>(
        &self,
        calls: &'a [Call],
        size: usize,
    ) -> impl Iterator<Item = Vec<Call>> + Send + use<'a> {
        let of_forms = |forms: Vec<usize>| {
            let each =
                forms.into_iter().map(|form| calls.iter().filter(move |call| call.form == form));
            let groups = each.multi_cartesian_product().filter(|group| group.is_sorted());
            groups.flat_map(with_fresh_names).enumerate()
        };
        let all = (0..self.forms.len()).combinations_with_replacement(size).map(of_forms);
        all.kmerge_by(|one, other| one < other).map(|(_, group)| group)
    }

    /// All of `groups`, with those put last that have the shape of an earlier one. They are not left
    /// out, since code can tell alike nodes apart, as it does when it sorts them by name.
    pub(super) fn alike_last<'a>(
        &'a self,
        mut groups: impl Iterator<Item = Vec<Call>> + Send + 'a,
    ) -> impl Iterator<Item = Vec<Call>> + Send + 'a {
        let (mut shapes, mut later) = (HashSet::new(), VecDeque::new());
        std::iter::from_fn(move || {
            for (count, group) in (1..).zip(groups.by_ref()) {
                if shapes.insert(self.shape(&group)) {
                    return Some(group);
                }
                later.push_back(group);
                // With very many alike, the search for another shape must not keep all waiting.
                if count == PUT_OFF_IN_A_ROW {
                    break;
                }
            }
            later.pop_front()
        })
    }
}

/// A group in which the calls have fresh names of their own, if several have any; and one in which they share one.
fn with_fresh_names(group: Vec<&Call>) -> impl Iterator<Item = Vec<Call>> + use<> {
    let with_name = group.iter().filter(|call| call.arguments.contains(&Argument::Fresh(0)));
    let apart = || group.iter().enumerate().map(|(actor, call)| call.numbered(actor)).collect();
    (with_name.count() > 1).then(apart).into_iter().chain([group
        .iter()
        .copied()
        .cloned()
        .collect()])
}
