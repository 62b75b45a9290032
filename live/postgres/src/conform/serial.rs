//! The serial runs that free runs are compared with, made on the same plain database.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::judge::answer::{Answer, TextRow};
use reparent_apps::judge::gaps::SequenceShifts;
use reparent_apps::judge::serial::{Part, Parts, SequenceStart, SerialRun, SerialRuns, parts};

use super::round::{Actors, Run};
use crate::plan::Plan;
use crate::sandbox::saved::SavedSequence;
use crate::sandbox::schema::Columns;

/// Each order is really run, twice.
const MAX_ORDERS: usize = 1_000;

pub(super) struct FreeSerial {
    first_tree: Option<Arc<Answer>>,
    known: HashMap<(Parts, SequenceStart), Arc<[SerialRun]>>,
    /// The further columns of `tree` in which two runs of one order have differed.
    varying: BTreeSet<usize>,
}

impl FreeSerial {
    /// No run may have been made yet.
    pub(super) fn new(actors: &mut Actors<'_>) -> Result<FreeSerial> {
        Ok(FreeSerial {
            first_tree: actors.tree()?,
            known: HashMap::new(),
            varying: BTreeSet::new(),
        })
    }

    pub(super) fn on<'a>(&'a mut self, actors: &'a mut Actors<'_>) -> impl SerialRuns {
        Runs { serial: self, actors }
    }
}

type Order = Vec<(usize, usize)>;

struct Runs<'a, 'b> {
    serial: &'a mut FreeSerial,
    actors: &'a mut Actors<'b>,
}

impl SerialRuns for Runs<'_, '_> {
    fn all(&mut self, parts: &Parts, sequences: SequenceStart) -> Result<Arc<[SerialRun]>> {
        let key = (parts.clone(), sequences);
        if let Some(known) = self.serial.known.get(&key) {
            return Ok(Arc::clone(known));
        }
        let (orders, mut runs) =
            (Vec::from_iter(orders(self.actors.plan, parts).take(MAX_ORDERS + 1)), Vec::new());
        if orders.len() > MAX_ORDERS {
            return Err(Failure::undecided(format!(
                "the operations have over {MAX_ORDERS} serial orders; expect `as-if-serial` and `no-race-error` \
                 to be \"ignored\", and the endings are still compared"
            )));
        }
        for order in orders {
            let Run { endings, tree, .. } = run_in_order(self.actors, &order, sequences)?;
            if let Some(tree) = tree.as_ref().filter(|_| sequences == SequenceStart::AsLoaded) {
                let again = run_in_order(self.actors, &order, sequences)?.tree;
                let columns =
                    again.iter().flat_map(|again| differing_columns(&tree.rows, &again.rows));
                self.serial.varying.extend(columns.filter(|column| *column > 1));
            }
            runs.push(SerialRun { endings, tree, draws: Vec::new() });
        }
        Ok(Arc::clone(self.serial.known.entry(key).or_insert(runs.into())))
    }

    fn sequence_shifts(&self, start: SequenceStart) -> SequenceShifts {
        SavedSequence::shifts(self.actors.plain.sequences.iter(), start)
    }

    fn is_written(&self, word: &str) -> bool {
        self.actors.plan.words().contains(word)
    }

    fn first_tree(&mut self) -> Result<Arc<Answer>> {
        Ok(self.serial.first_tree.clone().expect("there is a tree"))
    }

    fn comparable(
        &mut self,
        _: &Parts,
        own: &Answer,
        serial: &[Arc<Answer>],
    ) -> Result<Vec<[Vec<TextRow>; 2]>> {
        Ok(serial.iter().map(|other| self.masked([own, other])).collect())
    }
}

impl Runs<'_, '_> {
    fn masked(&self, trees: [&Answer; 2]) -> [Vec<TextRow>; 2] {
        let mut trees = trees.map(|tree| tree.rows.clone());
        for column in &self.serial.varying {
            let first = self.serial.first_tree.iter().flat_map(|tree| &tree.rows);
            let old = HashSet::<_>::from_iter(first.map(|row| &row[*column]));
            let cells = trees.iter_mut().flatten().map(|row| &mut row[*column]);
            cells
                .filter(|cell| !old.contains(&**cell))
                .flatten()
                .for_each(|value| *value = "<new>".into());
        }
        trees
    }
}

fn run_in_order(actors: &mut Actors<'_>, order: &Order, sequences: SequenceStart) -> Result<Run> {
    let run = actors.in_order(order, sequences)?;
    if run.is_stuck {
        Err(Failure::undecided("an operation waits for ever, also alone"))
    } else {
        Ok(run)
    }
}

/// The columns of the tables in which two runs of one serial order differ.
pub(super) fn varying_columns(actors: &mut Actors<'_>, uses_clock: bool) -> Result<Columns> {
    let order =
        orders(actors.plan, &parts(actors.plan, &|_, _| Part::Always)).next().unwrap_or_default();
    let mut run = || run_in_order(actors, &order, SequenceStart::AsLoaded);
    let one = run()?.data;
    // A time may be rounded to seconds.
    std::thread::sleep(Duration::from_secs(uses_clock.into()));
    let other = run()?.data;
    let same_table =
        one.iter().cartesian_product(&other).filter(|(one, other)| one.table == other.table);
    Ok(same_table
        .flat_map(|(one, other)| {
            differing_columns(&one.added, &other.added).map(|column| (one.table, column))
        })
        .collect())
}

fn differing_columns<'a, T: Ord>(
    one: &'a [Vec<T>],
    other: &'a [Vec<T>],
) -> impl Iterator<Item = usize> + 'a {
    let values =
        |rows: &'a [Vec<T>], column: usize| rows.iter().map(move |row| &row[column]).sorted();
    (0..one.first().map_or(0, Vec::len))
        .filter(move |column| values(one, *column).ne(values(other, *column)))
}

/// Each order of the lines that take part, which keeps each actor's and each `after`.
fn orders<'a>(plan: &'a Plan, parts: &'a Parts) -> impl Iterator<Item = Order> + 'a {
    let mut open = vec![(vec![0; parts.len()], Order::new())];
    std::iter::from_fn(move || {
        loop {
            let (lines, order) = open.pop()?;
            let next =
                |process| Some((process, plan.next_line(process, &|other| lines[other]).ok()??));
            let mut next = Vec::from_iter((0..parts.len()).filter_map(next));
            if next.is_empty() {
                return Some(order);
            }
            // It makes no difference when a line is left out.
            if let Some(left_out) =
                next.iter().find(|(process, line)| parts[*process][*line] == Part::Never)
            {
                next = vec![*left_out];
            }
            for (process, line) in next {
                let (mut lines, mut order) = (lines.clone(), order.clone());
                lines[process] = line + 1;
                order.extend((parts[process][line] != Part::Never).then_some((process, line)));
                open.push((lines, order));
            }
        }
    })
}
