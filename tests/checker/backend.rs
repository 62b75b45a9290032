//! A backend that is no `Protocol` and no SQL, under the whole command line: actors add one to a counter.

use std::process::ExitCode;
use std::sync::Arc;

use indexmap::IndexSet;
use reparent::backend::{Backend, Job};
use reparent_checker::*;
use reparent_model::Workloads;
use reparent_scenarios::{Catalog, Error, Overrides, Scenario, Term};

const ADD: Term = Term { name: "add", about: "Reads the counter, and writes it plus one." };
const COUNTED: Term = Term { name: "counted", about: "The counter ends as the number of adds." };
const ATOMIC: Term = Term { name: "atomic", about: "An add reads and writes in one step." };

struct Counter;

impl Backend for Counter {
    fn catalog(&self) -> Catalog {
        let (operations, properties, rules) = (&[ADD], &[COUNTED], &[ATOMIC]);
        Catalog { name: "counter", operations, properties, rules, ..Catalog::default() }
    }
    fn plan(
        &self,
        scenario: &Scenario,
        overrides: &Overrides,
        _: &Options,
    ) -> Result<Box<dyn Job>, Error> {
        let spec = Spec::new(self.catalog(), scenario, overrides)?;
        Ok(Box::new(Arc::new(Adds { spec, processes: IndexSet::new() }) as Arc<dyn Model>))
    }
    fn scenarios(&self) -> Vec<(&'static str, &'static str)> {
        vec![("two-adds", "protocol = 'counter'\nactors = { a = 'add', b = 'add' }")]
    }
    fn workloads(&self) -> Option<Workloads> {
        Some(Workloads::new(&[""], &["add"]))
    }
}

/// The shared state is the counter. A process is its actor, its line, and what it has read.
#[derive(Clone)]
struct Adds {
    spec: Spec,
    processes: IndexSet<(usize, usize, Option<usize>)>,
}

impl Adds {
    fn process(&mut self, actor: usize, line: usize, read: Option<usize>) -> ProcessId {
        self.processes.insert_full((actor, line, read)).0.into()
    }
}

impl Model for Adds {
    fn spec(&self) -> &Spec {
        &self.spec
    }
    fn open(
        self: Arc<Self>,
        _: Mode,
        _: Option<Learnt>,
    ) -> Result<Box<dyn TransitionSystem>, ModelError> {
        Ok(Box::new(Adds::clone(&self)))
    }
}

impl TransitionSystem for Adds {
    fn start(&mut self) -> Start {
        let processes =
            self.spec.processes().into_iter().map(|(actor, _)| self.process(actor, 0, None));
        Start { shared: 0.into(), processes: processes.collect(), violations: Vec::new() }
    }
    fn labelled(
        &mut self,
        (counter, process): Local,
    ) -> Result<Vec<(Transition, Vec<Labelled>)>, ModelError> {
        let (actor, line, read) = self.processes[usize::from(process)];
        let is_atomic = self.spec.switches.contains(&ATOMIC);
        let (request, to) = match read.or(is_atomic.then_some(counter.into())) {
            _ if self.phase(process) != Phase::Busy => return Ok(Vec::new()),
            None => ("read".into(), (counter, self.process(actor, line, Some(counter.into())))),
            Some(read) => (
                format!("write {}", read + 1),
                ((read + 1).into(), self.process(actor, line + 1, None)),
            ),
        };
        Ok(vec![(Transition::to(to), vec![(Step { request, ..Step::default() }, Vec::new())])])
    }
    fn judge_quiet(&mut self, counter: SharedId) -> Result<Quiet, ModelError> {
        let lines = self
            .spec
            .processes()
            .into_iter()
            .flat_map(|(actor, _)| &self.spec.actors[actor].script);
        let is_lost = usize::from(counter) < lines.filter_map(|line| line.call()).count();
        let lost = is_lost.then(|| (Violation::new(COUNTED, "a write is lost".into()), Vec::new()));
        Ok(Quiet { met: 0, violations: Vec::from_iter(lost) })
    }
}

impl Waiting for Adds {
    fn phase(&self, process: ProcessId) -> Phase {
        let (actor, line, _) = self.processes[usize::from(process)];
        match self.spec.actors[actor].script.get(line) {
            Some(Line::After(other)) => Phase::After(*other),
            Some(_) => Phase::Busy,
            None => Phase::Ended,
        }
    }
    fn pass_after(&mut self, process: ProcessId) -> ProcessId {
        let (actor, line, _) = self.processes[usize::from(process)];
        self.process(actor, line + 1, None)
    }
}

impl Reducible for Adds {}
impl Slow for Adds {}

impl Learning for Adds {}
impl Unbounded for Adds {}
impl Observable for Adds {}

#[test]
fn a_new_backend_gets_check_mutate_hunt_and_a_page() {
    for (arguments, code, shown) in [
        ("check counter --traces", 0, "all hold"),
        ("check counter --without atomic --traces", 1, "a write is lost"),
        ("mutate counter --traces", 0, "Caught: 1 of 1 rule"),
        ("hunt counter --cases 20 --into", 0, "0 flaws"),
        ("hunt counter --cases 20 --without atomic --into", 1, "add-breaks-counted.toml"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let page = folder.path().join("page.html");
        let words = ["counting"].into_iter().chain(arguments.split(' ')).map(Into::into);
        let words = words.chain([folder.path().into(), "--html".into(), page.clone().into()]);
        let cli = reparent::Cli::new().backend(Box::new(Counter));
        assert_eq!(cli.run_with(&Vec::from_iter(words)), ExitCode::from(code), "{arguments}");
        let page = std::fs::read_to_string(page).unwrap();
        assert!(page.contains(shown), "{arguments}: {page}");
    }
}
