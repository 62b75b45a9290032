//! Searching for the least changes under which every property holds.

mod candidates;
mod files;

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use itertools::Itertools;
use reparent_checker::{Deadline, Options};
use reparent_postgres::Host;
use reparent_reports::Witness;
use reparent_reports::views::repair::{FailedFix, Repair, Repairs};
use reparent_scenarios::{Change, ChangeKind, Error, Scenario};

use self::candidates::Candidate;
use self::files::{Files, Judgement};

use crate::output::Progress;

const FEW_CHANGES: usize = 8;

pub(crate) fn repair(
    scenarios: &[Scenario],
    host: &Host,
    options: &Options,
) -> Result<Repairs, Error> {
    let mut found = Repairs::default();
    let (began, time) = (Instant::now(), options.deadline.time_left());
    let options = &Options { threads: rayon::current_num_threads(), ..options.clone() };
    let progress = Progress::new(None, "sets of changes");
    let files = Files::load(scenarios, host, options, &mut found)?;
    if found.violated.is_empty() || !found.without_race.is_empty() || found.cut_short.is_some() {
        return Ok(found);
    }
    // Retries can multiply the runs, and one such set of changes must not use up the time of all.
    let share = time.map(|time| (time / 10).max(began.elapsed() * 5));
    let options = &Options { timeout: options.timeout.or(share), ..options.clone() };
    let changes = files.strengthenings(options)?;
    let mut search =
        Search { files, options, progress, judged: HashMap::new(), minimal: BTreeMap::new() };
    // These come first, so that there is an answer even if the time runs out.
    for (name, changes) in
        candidates::obvious(&changes).sorted_by_key(|(_, changes)| changes.len() > FEW_CHANGES)
    {
        let judgement = match search.files.objection(&changes, options)? {
            // The proofs of all the sets within a large one would take too long, so it waits for its turn among the others.
            None if changes.len() > FEW_CHANGES && !search.minimal.is_empty() => continue,
            objection => search.conclude(&changes, objection)?,
        };
        if let Judgement::Violates(file) = judgement {
            let witnesses = search.files.witnesses(file, &changes, options)?;
            let is_new = |it: &Witness| !found.violated.iter().any(|name| name == it.property());
            let witness = witnesses.into_iter().min_by_key(is_new);
            found.failed.extend(witness.map(|witness| FailedFix { name, changes, witness }));
        }
    }
    let mut untried = candidates::all(&changes).peekable();

    while let Some(candidate) = untried.next_if(|_| !options.deadline.is_over()) {
        if !search.minimal.keys().any(|repair| is_within(repair, &candidate)) {
            search.try_out(&candidate)?;
        }
    }
    if search.minimal.is_empty() && !options.deadline.is_over() {
        found.without_race = search.files.without_race(options)?;
    }
    let undecided = search.judged.values().filter_map(Judgement::why_undecided).min();
    found.cut_short = match untried.peek() {
        _ if options.deadline.is_interrupted() => Some(Deadline::INTERRUPTED.into()),
        Some(_) => Some("the time of --duration has run out".into()),
        None => undecided.map(|why| format!("a check of some changes is inconclusive: {why}")),
    };
    found.tried = search.judged.values().filter(|it| it.why_undecided().is_none()).count();
    found.assumptions = search.files.assumptions();
    let is_least = |repair: &&Repair| {
        !search
            .minimal
            .keys()
            .any(|other| *other != repair.changes && is_within(other, &repair.changes))
    };
    found.repairs =
        search.minimal.values().filter(is_least).cloned().sorted_by_key(price).collect();
    Ok(found)
}

fn is_within(some: &[Change], all: &[Change]) -> bool {
    some.iter().all(|change| all.contains(change))
}

/// An abort costs more than a wait. Between equals, a lock on a row is better than one on the whole
/// tree, which would also hold up calls that the scenarios do not have.
fn price(repair: &Repair) -> impl Ord + use<> {
    let count = |kind| repair.changes.iter().filter(|change| change.kind == kind).count();
    let pairs = repair.waits.iter().chain(&repair.aborts).unique().count();
    (
        pairs,
        repair.aborts.len(),
        count(ChangeKind::AddLock),
        count(ChangeKind::LockRow),
        count(ChangeKind::Serializable),
        repair.changes.len(),
    )
}

struct Search<'a> {
    files: Files,
    options: &'a Options,
    progress: Progress,
    judged: HashMap<Candidate, Judgement>,
    /// The repairs that are none once any one change is left out.
    minimal: BTreeMap<Candidate, Repair>,
}

impl Search<'_> {
    /// Judges a candidate. If it is a repair, goes on to the minimal ones within it.
    fn try_out(&mut self, candidate: &Candidate) -> Result<Judgement, Error> {
        if let Some(known) = self.judged.get(candidate) {
            return Ok(known.clone());
        }
        let objection = self.files.objection(candidate, self.options)?;
        self.conclude(candidate, objection)
    }

    fn conclude(
        &mut self,
        candidate: &Candidate,
        objection: Option<Judgement>,
    ) -> Result<Judgement, Error> {
        let judgement = objection.map_or_else(|| self.files.prove(candidate, self.options), Ok)?;
        self.judged.insert(candidate.clone(), judgement.clone());
        self.progress.advance();
        if let Judgement::Repairs(repair) = &judgement {
            let mut is_minimal = true;
            for smaller in candidate
                .iter()
                .cloned()
                .combinations(candidate.len() - 1)
                .filter(|it| !it.is_empty())
            {
                is_minimal &= !matches!(self.try_out(&smaller)?, Judgement::Repairs(_));
            }
            self.minimal.extend(is_minimal.then(|| (candidate.clone(), repair.clone())));
        }
        Ok(judgement)
    }
}
