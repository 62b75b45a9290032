//! What a protocol supplies, with the types that are defined in terms of it.

use std::fmt::{Debug, Display};
use std::marker::PhantomData;

use reparent_scenarios::{Error, Setting};

use crate::channel::Channel;
use crate::measurement::{Axis, Workload};
use crate::report::Report;
use crate::value::{Outcome, Value};
use crate::{Exchange, Narration, Node, Precision, Store, Term, Workloads};

/// An operation in its place in a scenario.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call<Op> {
    /// The operation.
    pub op: Op,
    /// The result that the scenario asserts for it.
    pub asserts: Option<Term>,
    /// Whether it is part of the setup.
    pub in_setup: bool,
    /// Its line in the file.
    pub line: usize,
    /// Its words there, without the assertion.
    pub text: String,
}

/// A process that runs by itself, such as a relay: one operation, again and again.
///
/// The operation must begin with a request that waits until there is work. After a crash the
/// process starts again, with no memory.
#[derive(Clone, Debug)]
pub struct Daemon<Op> {
    pub(crate) name: String,
    pub(crate) op: Op,
    pub(crate) copies: usize,
    pub(crate) part: Option<usize>,
}

impl<Op> Daemon<Op> {
    /// One process of this name.
    pub fn new(name: impl Into<String>, op: Op) -> Self {
        Daemon { name: name.into(), op, copies: 1, part: None }
    }

    /// This many processes.
    #[must_use]
    pub fn copies(self, copies: usize) -> Self {
        Daemon { copies, ..self }
    }

    /// Makes it one of the daemons of an independent part of the system.
    ///
    /// This is a promise: no process outside the part needs the part's daemons in order to go on,
    /// or gets a result that depends on them, and no violation involves two parts. The checker
    /// then interleaves one part at a time with the rest, and lets the other parts work last.
    #[must_use]
    pub fn part(self, part: Option<usize>) -> Self {
        Daemon { part, ..self }
    }
}

/// A design, written once and run by every runner.
///
/// A value of the type is the protocol as one scenario configures it. It does not know which
/// rules are broken: operations ask their [`Cx`], and the [`Monitor`] cannot ask at all.
pub trait Protocol: Sized + Send + Sync + 'static {
    /// The name that scenarios use.
    const NAME: &'static str;
    /// The title of the design.
    const TITLE: &'static str;
    /// The forms of its operations, such as `move E under P`. Words in capitals are arguments,
    /// and a last one that ends in `…` takes one or more.
    const OPERATIONS: &'static [Term];
    /// What operations can return.
    const RESULTS: &'static [Term];
    /// Its properties, at most 60. The first is the one that the design exists for.
    const PROPERTIES: &'static [Term];
    /// The rules of the design, each of which can be broken.
    const RULES: &'static [Term];
    /// Rules and repairs that no property needs, each with the reason.
    const SURVIVORS: &'static [(Term, &'static str)] = &[];
    /// The rules that the hardened variant adds.
    const REPAIRS: &'static [Term] = &[];
    /// Other designs that a scenario can try.
    const ALTERNATIVES: &'static [Term] = &[];
    /// The faults that can strike it, from the constants of [`crate::fault`] and of its store.
    const FAULTS: &'static [Term];
    /// The situations that its code and its monitor mark, at most 64.
    const SITUATIONS: &'static [Term] = &[];
    /// Its settings.
    const SETTINGS: &'static [Term] = &[];
    /// Which of its [`Protocol::scenarios`] the command `new` starts from, if not the first.
    const STARTER: Option<&'static str> = None;
    /// Whether `latency` times the hardened variant too, when no `--variant` is given.
    const TIMES_BOTH_VARIANTS: bool = true;
    /// What `hunt` makes its scenarios from.
    const WORKLOADS: Option<Workloads> = None;

    /// The store it talks to.
    type Store: Store;
    /// An operation with its arguments.
    type Op: Value + Display;
    /// What an operation returns.
    type Outcome: Outcome;
    /// What a process remembers from one operation to the next.
    type Memory: Value + Default;
    /// The judge of its properties.
    type Monitor: Monitor<Self>;

    /// The operation of this form with these arguments.
    fn operation(form: Term, arguments: &[&str]) -> Result<Self::Op, Error>;

    /// Configures the protocol for a scenario, given every call that the scenario makes.
    fn new(settings: &[(Term, &Setting)], calls: &[Call<Self::Op>]) -> Result<Self, Error>;

    /// What a reader of this scenario's verdicts must be told, such as a departure from the design.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Each line of the scenario that names data which no run can have, with the reason. A pass
    /// gets them as warnings.
    #[doc(hidden)]
    fn misnamed(&self) -> Vec<(usize, String)> {
        Vec::new()
    }

    /// The processes that run by themselves, given which rules and repairs are `on`. In setup,
    /// they finish their work after each step.
    fn daemons(&self, _on: &dyn Fn(Term) -> bool) -> Vec<Daemon<Self::Op>> {
        Vec::new()
    }

    /// What a process remembers, for a reader: each thing's name and its contents.
    fn inspect(&self, memory: &Self::Memory) -> Vec<(String, String)> {
        Vec::from_iter(
            (*memory != Default::default()).then(|| ("this".into(), format!("{memory:?}"))),
        )
    }

    /// The name and the text of each scenario that comes with it. Commands run these by default.
    fn scenarios() -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }

    /// How `latency` times its move, if it can.
    fn benchmark() -> Option<Benchmark<Self>> {
        None
    }

    /// The store before setup.
    fn store(&self, precision: Precision) -> Self::Store;

    /// Runs one operation. Whatever could differ between two runs must come from `cx`.
    fn run(&self, cx: &Cx<Self>, op: &Self::Op) -> impl Future<Output = Self::Outcome>;

    /// A request in a few words, as a trace names the step. Saved traces are matched by these
    /// words, so they should not depend on numbers that [`Precision`] changes.
    fn name_request(&self, request: &<Self::Store as Store>::Request) -> String {
        Self::Store::name(request)
    }

    /// What came of a request, under the same constraint. By default its subjects are the keys of
    /// DynamoDB items, or the names of PostgreSQL tables.
    fn narrate(&self, exchange: &Exchange<Self::Store>) -> Narration {
        Self::Store::narrate(exchange)
    }
}

/// An operation's only source of replies, time, ids, random picks and process memory.
///
/// Await one call at a time. Requests that travel together go through [`Cx::send_all`].
pub struct Cx<P: Protocol> {
    pub(super) channel: Channel,
    pub(super) protocol: PhantomData<P>,
}

/// The judge of a protocol's properties. It is part of every state that the checker stores, so
/// it should remember no more than its properties need.
pub trait Monitor<P: Protocol>: Value + Default {
    /// What it remembers about one process.
    type Watch: Value + Default;

    /// A promise that a run which violates a property still does when an operation starts later,
    /// all requests and replies staying the same. It lets the checker fuse an operation's first
    /// reads with what follows.
    const LATER_STARTS_ARE_STRICTER: bool = false;

    /// Whether [`Monitor::applied`] needs to see this request. Only unseen reads can be fused.
    fn observes(_protocol: &P, _request: &<P::Store as Store>::Request) -> bool {
        true
    }

    /// A promise that it makes nothing of this write, nor of its row in an open transaction, until
    /// that is committed. The checker can then fuse an insert with what follows it.
    fn awaits_commit(_protocol: &P, _request: &<P::Store as Store>::Request) -> bool {
        false
    }

    /// An operation starts.
    fn started(&self, _scene: &Scene<'_, P>, _watch: &mut Self::Watch) {}

    /// The store has handled one of an operation's requests. A late write comes with the watch
    /// as its operation left it.
    fn applied(
        &mut self,
        _scene: &Scene<'_, P>,
        _watch: &mut Self::Watch,
        _exchange: &Exchange<P::Store>,
        _report: &mut Report,
    ) {
    }

    /// An operation has returned, or, with no outcome, its process has crashed.
    fn ended(
        &mut self,
        _scene: &Scene<'_, P>,
        _watch: &mut Self::Watch,
        _outcome: Option<&P::Outcome>,
        _report: &mut Report,
    ) {
    }

    /// No process can move and nothing is in flight.
    fn quiet(&self, _protocol: &P, _store: &P::Store, _report: &mut Report) {}

    /// The properties that have nothing to judge in this store, each with what it lacks, such as
    /// `"row"`. If one lacks it in every state, its pass gets a warning.
    fn nothing_to_judge(&self, _protocol: &P, _store: &P::Store) -> Vec<(Term, &'static str)> {
        Vec::new()
    }

    /// Scripts to try from a quiet state. Each runs alone and without faults, on a copy.
    fn probes(&self, _protocol: &P, _store: &P::Store) -> Vec<Vec<P::Op>> {
        Vec::new()
    }

    /// A probe has run. The scene and the outcome are those of its last operation.
    fn probed(&self, _scene: &Scene<'_, P>, _outcome: &P::Outcome, _report: &mut Report) {}

    /// Scripts that might put wrong data right. `explain` tries each on a copy, and offers those
    /// that do. By default, the probes.
    fn remedies(&self, protocol: &P, store: &P::Store) -> Vec<Vec<P::Op>> {
        self.probes(protocol, store)
    }

    /// The state of the store for a reader. By default, all that it holds.
    fn describe(&self, _protocol: &P, store: &P::Store) -> Vec<String> {
        store.inspect().into_iter().map(|(name, held)| format!("{name}: {held}")).collect()
    }

    /// The tree that the store holds, for the HTML report. Without one, that shows the description.
    fn tree(&self, _protocol: &P, _store: &P::Store) -> Vec<Node> {
        Vec::new()
    }
}

/// What a monitor can see at an event.
#[derive(Debug)]
#[non_exhaustive]
pub struct Scene<'a, P: Protocol> {
    /// The protocol's configuration.
    pub protocol: &'a P,
    /// The store after the event.
    pub store: &'a P::Store,
    /// The operation that the event belongs to.
    pub op: &'a P::Op,
}

impl<'a, P: Protocol> Scene<'a, P> {
    /// Puts the three together.
    pub fn new(protocol: &'a P, store: &'a P::Store, op: &'a P::Op) -> Self {
        Scene { protocol, store, op }
    }
}

/// A family of workloads, one for each combination of the axes' values.
pub struct Benchmark<P: Protocol> {
    /// What varies. The first is the size, which plots have along the bottom.
    pub axes: &'static [Axis],
    /// The workload for one value of each axis.
    pub workload: fn(&[u64]) -> Workload,
    /// How to tell that copies of the parent lag behind the move, if they can.
    pub gauge: Option<NewGauge<P>>,
    /// What is measured: `move`, then `stale` if there is a gauge, then the gauge's count if it has one.
    pub metrics: &'static [Term],
}

/// Makes a gauge for one move.
pub type NewGauge<P> = fn() -> Box<dyn Gauge<P>>;

/// Watches the copies of the parent during one move.
pub trait Gauge<P: Protocol>: Send {
    /// The store has handled a request.
    fn applied(&mut self, scene: &Scene<'_, P>, exchange: &Exchange<P::Store>);

    /// An operation has returned.
    fn ended(&mut self, _scene: &Scene<'_, P>, _outcome: &P::Outcome) {}

    /// Whether a copy lags behind the move.
    fn is_stale(&self) -> bool;

    /// How much harm that has done so far.
    fn count(&self) -> u64 {
        0
    }
}
