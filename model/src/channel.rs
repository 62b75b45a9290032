//! What an operation and its runner pass each other, whatever the protocol.

use std::cell::RefCell;
use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reparent_scenarios::{Catalog, Term};
use smol_str::SmolStr;

use crate::erased::value::{AnyMemory, AnyOp, AnyReply, AnyRequest};
use crate::text::is_same_text;

/// What an operation can ask for. Each is explained on [`Cx`](crate::Cx).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect<Request> {
    /// [`Cx::send_all`](crate::Cx::send_all).
    Send(Vec<Request>),
    /// [`Cx::timestamp`](crate::Cx::timestamp).
    Timestamp(SmolStr),
    /// [`Cx::sleep`](crate::Cx::sleep).
    Sleep(Duration),
    /// [`Cx::back_off`](crate::Cx::back_off).
    BackOff(Duration),
    /// [`Cx::now`](crate::Cx::now), in microseconds.
    Now,
    /// [`Cx::is_past`](crate::Cx::is_past), as 0 or 1.
    IsPast(Duration),
    /// [`Cx::fresh_id`](crate::Cx::fresh_id).
    FreshId,
    /// [`Cx::pick`](crate::Cx::pick), among this many.
    Pick(usize),
}

impl<Request> Effect<Request> {
    pub(crate) fn map<T>(self, f: impl FnMut(Request) -> T) -> Effect<T> {
        match self {
            Effect::Send(requests) => Effect::Send(requests.into_iter().map(f).collect()),
            Effect::Timestamp(series) => Effect::Timestamp(series),
            Effect::Sleep(duration) => Effect::Sleep(duration),
            Effect::BackOff(duration) => Effect::BackOff(duration),
            Effect::Now => Effect::Now,
            Effect::IsPast(deadline) => Effect::IsPast(deadline),
            Effect::FreshId => Effect::FreshId,
            Effect::Pick(options) => Effect::Pick(options),
        }
    }
}

/// A runner's answer to an [`Effect`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Answer<Reply> {
    /// To [`Effect::Send`].
    Replies(Vec<Reply>),
    /// To any other; 0 where there is nothing to say.
    Number(i64),
}

/// What a protocol's code takes for granted by the calls that it makes.
#[derive(Clone, Copy)]
pub(crate) enum Assumed {
    /// It uses [`crate::postgres::Connection::transaction`].
    Retries,
    /// It reads the clock.
    Time,
}

/// What all the operations of one scenario share.
pub(crate) struct Context {
    /// Each rule, repair and alternative, and whether it is in force.
    pub(super) switches: Vec<(&'static str, bool)>,
    pub(super) faults: Vec<Term>,
    pub(super) assumed: [AtomicBool; 2],
}

impl Context {
    pub(crate) fn new(catalog: &Catalog, on: &[Term], faults: Vec<Term>) -> Context {
        let declared = catalog.rules.iter().chain(catalog.repairs).chain(catalog.alternatives);
        let switches = declared.map(|switch| (switch.name, on.contains(switch))).collect();
        Context { switches, faults, assumed: Default::default() }
    }

    pub(crate) fn is_on(&self, switch: Term) -> bool {
        let found = self.switches.iter().find(|(name, _)| is_same_text(name, switch.name));
        found.unwrap_or_else(|| panic!("`{switch}` is used but not declared")).1
    }

    pub(crate) fn has_assumed(&self, assumed: Assumed) -> bool {
        self.assumed[assumed as usize].load(Ordering::Relaxed)
    }
}

/// The part of a [`Cx`](crate::Cx) that does not depend on the protocol's types.
pub struct Channel {
    pub(crate) shared: Arc<Context>,
    pub(crate) mailbox: Rc<RefCell<Mailbox>>,
}

/// Why an operation cannot go on, in words that may name it.
pub(super) type Failure = Box<dyn FnOnce(&AnyOp) -> String>;

/// What an operation and its runner pass each other.
pub(crate) struct Mailbox {
    pub(crate) asked: Option<Effect<AnyRequest>>,
    pub(crate) answer: Option<Answer<AnyReply>>,
    pub(crate) memory: AnyMemory,
    pub(crate) met: Vec<Term>,
    pub(crate) failure: Option<Failure>,
    /// A hash of all that the rest of the operation can depend on, apart from `memory`.
    /// `None` when the runner has no use for it.
    pub(crate) digest: Option<u128>,
    /// Whether a summary replaces the digest. A loop always does, or a retry would never close.
    pub(crate) summarises: bool,
}

impl Mailbox {
    pub(crate) fn new(memory: AnyMemory) -> Mailbox {
        let (asked, answer, failure, digest) = (None, None, None, None);
        Mailbox { asked, answer, memory, met: Vec::new(), failure, digest, summarises: false }
    }
}
