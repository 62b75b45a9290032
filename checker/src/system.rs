//! What is explored, as the searches see it.
//!
//! A state is one shared state and a state for each process, each known only by an id. A
//! transition is a step of one process, and depends on no other process's state. The searches
//! memoise transitions, so a call through these traits costs only on a miss.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reparent_scenarios::{Error, Pin, Scenario};
use smol_str::SmolStr;

use crate::deadline::Deadline;
use crate::error::ModelError;
use crate::results::verdict::Warning;
use crate::spec::resolved::{Property, Spec};
use crate::trace::snapshot::Snapshot;
use crate::trace::steps::{Step, Trace, Violation};

crate::ids! {
    /// All that the processes have in common.
    pub SharedId,
    /// The state of one process. It does not say which copy of its actor that is.
    pub ProcessId
}

/// All that the transitions of one process depend on.
pub type Local = (SharedId, ProcessId);

/// What a system has found out about its scenario, for the next system that is opened.
pub type Learnt = Arc<dyn Any + Send + Sync>;

/// A set of the kinds of pause that a system has. A pause is a transition that stops inside a step.
pub type PauseKinds = u8;

/// A scenario that is ready to be explored.
pub trait Model: Send + Sync {
    /// Its processes and its properties, and what it expects.
    fn spec(&self) -> &Spec;

    /// Its transition system, with empty tables.
    fn open(
        self: Arc<Self>,
        mode: Mode,
        learnt: Option<Learnt>,
    ) -> Result<Box<dyn TransitionSystem>, ModelError>;

    /// Another scenario for the same code.
    fn sibling(&self, _scenario: &Scenario) -> Result<Arc<dyn Model>, Error> {
        Err(Error::new("this cannot be run with other actors"))
    }

    /// Whether each new step takes real time, as on a server. A search then looks for violations first.
    fn is_slow(&self) -> bool {
        false
    }

    /// For a slow one: the same, for a further thread of this `number`, which is to work until the `deadline`. Each
    /// step that it takes is then quick for this one too.
    fn helper(&self, _number: usize, _deadline: &Deadline) -> Option<Arc<dyn Model>> {
        None
    }

    /// Whether [`Mode::abstracts`] makes a difference.
    fn has_abstraction(&self) -> bool {
        false
    }

    /// What a proof for any number of copies takes for granted, or why there can be none.
    fn admit_any_number(&self) -> Result<Vec<String>, String> {
        Err("its states have no bound".into())
    }

    /// What its verdicts rest on, a sentence each, in a simulation or else in a check.
    fn assumptions(&self, _is_simulated: bool) -> Vec<String> {
        Vec::new()
    }

    /// What else a reader of its verdicts must be told.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// States as ids, their labelled transitions, and what each violates. The first three methods are
/// all that a system needs. Each of the other traits is optional: an empty `impl` does without it.
pub trait TransitionSystem:
    Waiting + Reducible + Learning + Slow + Unbounded + Observable + Any + Send
{
    /// The state after setup.
    fn start(&mut self) -> Start;

    /// Every transition of a process, each with its steps in words. A step's actor is left empty.
    fn labelled(&mut self, at: Local) -> Result<Vec<(Transition, Vec<Labelled>)>, ModelError>;

    /// What a state violates if no process can move in it.
    fn judge_quiet(&mut self, shared: SharedId) -> Result<Quiet, ModelError>;

    /// The state for a reader.
    fn snapshot(&self, _shared: SharedId, _processes: &[ProcessId]) -> Snapshot {
        Snapshot::default()
    }

    /// Adds to `out` the transitions that end in one of `pauses`, or if that is empty, in no pause.
    fn transitions(
        &mut self,
        at: Local,
        _pauses: PauseKinds,
        out: &mut Vec<Transition>,
    ) -> Result<Footprint, ModelError> {
        out.extend(self.labelled(at)?.into_iter().map(|(transition, _)| transition));
        Ok(Footprint::default())
    }
}

/// How a search trades detail for speed.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    /// Whether counters and clocks have real numbers, as they do in every trace that is shown.
    pub is_exact: bool,
    /// Whether the abstraction that the model declares is on.
    pub abstracts: bool,
    /// Whether the reductions are on.
    pub reduces: bool,
    pub fusing: Fusing,
    /// Whether the partial-order reduction is on.
    pub partial_order: bool,
    /// Whether states remember what operations have returned.
    pub keeps_results: bool,
    /// Whether a slow system leaves out its faults and its unusual steps.
    pub is_coarse: bool,
}

impl Mode {
    /// Real numbers and no reductions.
    pub const EXACT: Mode = Mode { is_exact: true, ..Mode::checking(false) };

    /// The mode of a check, with the reductions on or off.
    pub const fn checking(reduces: bool) -> Mode {
        let fusing = if reduces { Fusing::Lagging } else { Fusing::None };
        let (abstracts, partial_order) = (reduces, reduces);
        Mode {
            is_exact: false,
            abstracts,
            reduces,
            fusing,
            partial_order,
            keeps_results: false,
            is_coarse: false,
        }
    }
}

/// Which reads are one transition with their process's next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fusing {
    /// No read.
    None,
    /// Those of data that nothing writes.
    Constant,
    /// Also those that may lag without limit. A run may then show a stale read where a fresh
    /// one, earlier, would have done.
    Lagging,
}

/// The state after setup.
#[derive(Clone, Debug)]
pub struct Start {
    pub shared: SharedId,
    /// One for each of [`Spec::processes`].
    pub processes: Vec<ProcessId>,
    /// What the setup itself violates.
    pub violations: Vec<Violation>,
}

/// A step of one process, with any that are fused into it.
#[derive(Clone, Copy, Debug)]
pub struct Transition {
    /// Where it leads.
    pub to: Local,
    /// The situations that it meets, as bits by their position in the catalog.
    pub met: u64,
    /// The properties that it violates, as bits by their position in [`Spec::properties`].
    pub violated: u64,
    /// How many steps it has.
    pub steps: u8,
    /// How many faults strike it.
    pub faults: u8,
    /// Whether it is other than what the process would do if left alone, as a pause is.
    pub is_unusual: bool,
}

impl Transition {
    /// One step with no fault, which meets and violates nothing.
    pub fn to(to: Local) -> Transition {
        Transition { to, met: 0, violated: 0, steps: 1, faults: 0, is_unusual: false }
    }
}

/// A step in words, and what it violates.
pub type Labelled = (Step, Vec<Violation>);

/// The judgement of a quiet state.
#[derive(Clone, Debug, Default)]
pub struct Quiet {
    /// As in [`Transition::met`].
    pub met: u64,
    /// Each violation, with the steps of the probe that shows it, if it takes one.
    pub violations: Vec<(Violation, Vec<Step>)>,
}

/// What the next step of a process has to do with those of others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Footprint {
    /// What it could notice if it paused. The system chooses what each bit stands for.
    pub observes: u64,
    /// What a step that has paused could notice of it.
    pub affects: u64,
    /// The pauses that it could take.
    pub pauses: PauseKinds,
    /// Whether it has paused, and can now get the only reply that it ever could.
    pub is_urgent: bool,
}

/// Where a process is in its script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// About to begin a line.
    Idle,
    /// Inside a line.
    Busy,
    /// At an `after` of the actor of this index.
    After(usize),
    /// Past its last line.
    Ended,
}

/// A read or a write of some data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touch {
    /// The table or partition.
    pub collection: String,
    /// The row or item; `None` for all of them.
    pub key: Option<String>,
    pub is_write: bool,
}

/// What the runs of a search have done, as against what they have violated. Calls are given by
/// their index in [`Spec::calls`].
#[derive(Clone, Debug, Default)]
pub struct Exercised {
    /// The calls that have begun.
    pub begun: BTreeSet<usize>,
    /// Those that have done their work in some run.
    pub succeeded: BTreeSet<usize>,
    /// For each that has been refused in some run, the results.
    pub refusals: BTreeMap<usize, BTreeSet<SmolStr>>,
    /// The faults that have struck.
    pub struck: BTreeSet<&'static str>,
    /// The data that each actor has touched.
    pub touches: BTreeMap<usize, BTreeSet<Touch>>,
    /// The properties that have had nothing to judge in any state, each with what it has lacked.
    pub unjudged: Vec<(Property, &'static str)>,
    /// The warnings that only the system can give.
    pub warnings: Vec<Warning>,
    /// Whether a pass is hollow unless operations overlap or a fault strikes.
    pub needs_race: bool,
    /// What the system has taken for granted in these runs.
    pub assumptions: BTreeSet<String>,
}

/// For processes that wait for each other, as at an `after`, or that can be stuck.
pub trait Waiting {
    /// Where a process is in its script.
    fn phase(&self, _process: ProcessId) -> Phase {
        Phase::Busy
    }

    /// Whether a process has no transition, whatever the shared state.
    fn is_inert(&self, _process: ProcessId) -> bool {
        false
    }

    /// The state of a process in [`Phase::After`], once the actor that it waits for has ended.
    fn pass_after(&mut self, process: ProcessId) -> ProcessId {
        process
    }

    /// What it violates if this process can never move again.
    fn stuck(&self, _process: ProcessId) -> Option<Violation> {
        None
    }
}

/// For threads and the reductions.
pub trait Reducible {
    /// Another handle on the same ids, for another thread.
    fn fork(&self) -> Option<Box<dyn TransitionSystem>> {
        None
    }

    /// Changes which steps are fused into one transition.
    fn set_fusing(&mut self, _fusing: Fusing) {}

    /// Whether [`Fusing::Lagging`] can fuse more than [`Fusing::Constant`].
    fn has_lagging_reads(&self) -> bool {
        false
    }

    /// The kinds of pause that matter where another process affects these bits of a [`Footprint`].
    fn pauses_for(&self, _conflicts: u64) -> PauseKinds {
        PauseKinds::MAX
    }

    /// Whether a call that `is_among` these has been seen to come back to where it has been.
    fn has_loop(&self, _is_among: &dyn Fn(usize) -> bool) -> bool {
        true
    }
}

/// For a system that takes things on trust until a run shows otherwise.
pub trait Learning {
    /// Tells it of steps that a run is about to follow.
    fn prepare_for(&mut self, _steps: &[Pin]) {}

    /// Whether its reductions rest on an assumption that has proved false. The search then starts again.
    fn is_invalidated(&self) -> bool {
        false
    }

    /// Tests what the runs so far have taken on trust. It is called once they have all been made.
    fn verify(&mut self) -> Result<(), ModelError> {
        Ok(())
    }

    /// What the next system should assume.
    fn learnt(&self) -> Option<Learnt> {
        None
    }
}

/// For the system of a model that [is slow](Model::is_slow).
pub trait Slow {
    /// The properties that it takes further runs to judge in a quiet state.
    fn slow_properties(&self) -> u64 {
        0
    }

    /// Lets [`TransitionSystem::judge_quiet`] leave out all but these properties.
    fn set_judged(&mut self, _properties: u64) {}

    /// Whether it may take steps that it has not been asked for, while they are cheap. At first it may.
    fn set_running_ahead(&mut self, _is_on: bool) {}
}

/// For abstractions, and proofs for any number of copies.
pub trait Unbounded {
    /// Whether a run so far has done what [`Mode::abstracts`] would hide or invent.
    fn refutes_abstraction(&self) -> bool {
        false
    }

    /// A process at the start of the script of an actor that has any number of copies.
    fn new_process(&mut self, _actor: usize) -> Option<ProcessId> {
        None
    }

    /// What a step between these states does that leaves the states with no bound, if it does.
    fn unbounded_change(&self, _from: SharedId, _to: SharedId) -> Option<&'static str> {
        None
    }
}

/// For the warnings on a hollow pass, and for `conform` and `explain`.
pub trait Observable {
    /// Scripts that would put right a quiet state which violates the property of this name.
    fn remedies(&self, _shared: SharedId, _property: &str) -> Result<Vec<String>, ModelError> {
        Ok(Vec::new())
    }

    /// Marks the steps of a `trace` that explain it. `run` has where each is taken, and the shared state after it.
    fn explain(
        &mut self,
        _run: &[(Local, SharedId)],
        _trace: &mut Trace,
    ) -> Result<(), ModelError> {
        Ok(())
    }

    /// Notes that a run has come here. The reductions also ask for transitions that no run takes.
    fn mark_reached(&mut self, _at: Local) {}

    /// What the runs have done, given the shared states that they have `reached`.
    fn exercised(&self, _reached: &mut dyn Iterator<Item = SharedId>) -> Option<Exercised> {
        None
    }

    /// What the operations of a process have returned, under [`Mode::keeps_results`].
    fn results(&self, _process: ProcessId) -> Vec<String> {
        Vec::new()
    }
}
