//! One step of an actor, and where it stops.

use reparent_checker::Violation;
use reparent_scenarios::Term;
use smallvec::SmallVec;

use crate::graph::state::StateId;
use crate::graph::statements::StatementId;
use crate::graph::step::{Move, OutcomeId, ReplyId, Slot};
use crate::search::semantics::Semantics;
use crate::search::world::{Exited, World};
use crate::wire::message::{Message, error_in};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    Statement(StatementId),
    /// Of an implicit transaction.
    Commit,
    Disconnect,
    /// A client's reading of the clock.
    Clock,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Stop {
    #[default]
    AtEnd,
    AtPause(Slot),
    BeforeCommit,
    /// Before a client reads the clock, and right after it has.
    BeforeClock,
    AfterClock,
    /// Before a client gets a reply that it has a timer for.
    BeforeReply,
    /// After a Bind, which otherwise goes with the next statement.
    AfterBind,
    AtLock(Slot),
}

/// The point of a step at which it sends its statement.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    pub(crate) state: StateId,
    pub(crate) slot: Slot,
    pub(crate) statement: StatementId,
    /// How many inputs the client has had, and the statement's position in its request.
    pub(crate) place: (usize, usize),
}

#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) from: StateId,
    pub(crate) world: World,
    /// Whether it is the first of its run.
    pub(crate) is_first: bool,
    /// The call that it begins.
    pub(crate) begins: Option<usize>,
    /// `None` if it has sent nothing that a trace shows.
    pub(crate) subject: Option<Subject>,
    /// Where it has sent that, if it has.
    pub(crate) sent: Option<Sent>,
    /// Whether no other actor could tell if it were put off until this one's next step.
    pub(crate) is_local: bool,
    /// Whether its client has read the clock in it.
    pub(crate) has_read_clock: bool,
    /// The session on which it has last acted.
    pub(super) slot: Option<Slot>,
    /// Whether it postpones a request of its process that could have gone on.
    pub(crate) overlaps: bool,
    /// What a client's timers have to do with it.
    pub(crate) timer: Option<Timer>,
    /// The state before the first of its moves. A client may have read the clock before that.
    pub(crate) moved_from: Option<StateId>,
    pub(crate) moves: SmallVec<[(Move, OutcomeId); 4]>,
    /// The replies to its subject, and to the commit that follows.
    pub(crate) replies: SmallVec<[ReplyId; 2]>,
    pub(crate) stop: Stop,
    pub(crate) fault: Option<Term>,
    pub(crate) exited: Option<Exited>,
    pub(crate) violations: Vec<Violation>,
}

impl Step {
    pub(super) fn new(world: World) -> Step {
        Step {
            from: world.server,
            is_first: world.is_first(),
            world,
            begins: None,
            subject: None,
            sent: None,
            is_local: false,
            has_read_clock: false,
            slot: None,
            overlaps: false,
            timer: None,
            moved_from: None,
            moves: SmallVec::new(),
            replies: SmallVec::new(),
            stop: Stop::AtEnd,
            fault: None,
            exited: None,
            violations: Vec::new(),
        }
    }

    /// Whether it ends where its process could have gone on.
    pub(crate) fn is_paused(&self) -> bool {
        !matches!(self.stop, Stop::AtEnd | Stop::AtLock(_))
    }

    /// The first error among its replies.
    pub(crate) fn error<'a>(&self, semantics: &'a Semantics<'_>) -> Option<&'a Message> {
        self.replies.iter().find_map(|reply| error_in(&semantics.sandbox.graph.replies[*reply]))
    }
}

/// What a client's timers have to do with a step.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timer {
    /// It is a request that a short one has started.
    Overtakes,
    /// It is a stall, in which they run until one makes the client act, or all run out at once.
    FirstRunsOut,
    AllRunOut,
    /// It is a statement that the client has cancelled.
    Cancels,
}

impl Timer {
    /// What a step's name ends with.
    pub(crate) fn mark(self) -> &'static str {
        match self {
            Timer::Overtakes => " (after a short timer, ahead of an earlier request)",
            Timer::FirstRunsOut => " (until a timer makes the client act)",
            Timer::AllRunOut => " (all the client's timers run out)",
            Timer::Cancels => " (cancelled)",
        }
    }
}
