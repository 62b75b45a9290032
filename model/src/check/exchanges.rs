//! Every way in which the store can handle a request.

use std::ops::Range;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::intern::{ExchangeId, Interner, ReplyId, RequestId, SessionId, StoreId};
use super::nodes::Nodes;
use crate::operation::Defect;
use crate::{Access, Chance, Exchange, Handled, Plan, Protocol, Store, Term};

/// More replies to one request than a search could follow up.
const MAX_WAYS: usize = 1 << 16;

/// One way in which a request can go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Way {
    pub(super) store: StoreId,
    pub(super) session: SessionId,
    /// `None` if the request is left waiting.
    pub(super) answer: Option<(ExchangeId, ReplyId)>,
    pub(super) fault: Option<Term>,
    /// See [`Store::waits_needlessly`].
    pub(super) is_needless: bool,
}

pub(super) struct Exchanges<P: Protocol> {
    forget: bool,
    pub(super) stores: Interner<StoreId, P::Store>,
    pub(super) exchanges: Interner<ExchangeId, Exchange<P::Store>>,
    pub(super) sessions: Interner<SessionId, <P::Store as Store>::Session>,
    known: FxHashMap<(StoreId, SessionId, RequestId), Range<u32>>,
    ways: Vec<Way>,
    noted: FxHashSet<RequestId>,
    pub(super) usage: <P::Store as Store>::Usage,
    /// Whether a request has contradicted what was assumed from `usage`.
    pub(super) overturned: bool,
}

impl<P: Protocol> Exchanges<P> {
    pub(super) fn new(forget: bool, usage: <P::Store as Store>::Usage) -> Self {
        Exchanges {
            forget,
            stores: Interner::default(),
            exchanges: Interner::default(),
            sessions: Interner::default(),
            known: FxHashMap::default(),
            ways: Vec::new(),
            noted: FxHashSet::default(),
            usage,
            overturned: false,
        }
    }

    fn note(&mut self, nodes: &Nodes<P>, request: RequestId) {
        if self.noted.insert(request) {
            self.overturned |= P::Store::note(&mut self.usage, &nodes.requests[request]);
        }
    }

    pub(super) fn access(
        &mut self,
        nodes: &Nodes<P>,
        session: SessionId,
        request: RequestId,
    ) -> Access {
        self.note(nodes, request);
        P::Store::access(&self.usage, &self.sessions[session], &nodes.requests[request])
    }

    /// The store once `session` has ended.
    pub(super) fn disconnect(&mut self, store: StoreId, session: SessionId) -> StoreId {
        let mut after = self.stores[store].clone();
        after.disconnect(self.sessions[session].clone());
        self.keep(store, after)
    }

    fn keep(&mut self, before: StoreId, mut after: P::Store) -> StoreId {
        if self.forget {
            after.forget(&mut self.usage);
        }
        if after == self.stores[before] { before } else { self.stores.intern(after) }
    }

    pub(super) fn way(&self, index: u32) -> Way {
        self.ways[index as usize]
    }

    /// The indexes of all the ways that the plan's faults allow, whatever is left of their budgets.
    pub(super) fn ways(
        &mut self,
        plan: &Plan<P>,
        nodes: &mut Nodes<P>,
        store: StoreId,
        session: SessionId,
        request: RequestId,
    ) -> Result<Range<u32>, Defect> {
        if let Some(known) = self.known.get(&(store, session, request)) {
            return Ok(known.clone());
        }
        self.note(nodes, request);
        let first = self.ways.len();
        let mut odometer = Odometer::new(plan.faults.iter().map(|(fault, _)| *fault).collect());
        loop {
            let (mut after, mut left) =
                (self.stores[store].clone(), self.sessions[session].clone());
            let answer = match after.handle(&mut left, &nodes.requests[request], &mut odometer) {
                Handled::Answered(exchange) => {
                    let reply = nodes.replies.intern(exchange.reply.clone());
                    Some(Some((self.exchanges.intern(exchange), reply)))
                }
                Handled::Waits => Some(None),
                Handled::Idle => None,
            };
            if let Some(answer) = answer {
                let is_needless = answer.is_none()
                    && after.waits_needlessly(&self.usage, &left, &nodes.requests[request]);
                let (store, session) = (self.keep(store, after), self.sessions.intern(left));
                self.ways.push(Way { store, session, answer, fault: odometer.struck, is_needless });
            }
            if self.ways.len() - first > MAX_WAYS {
                let name = plan.protocol.name_request(&nodes.requests[request]);
                return Err(Defect(format!("`{name}` can go more than {MAX_WAYS} ways")));
            }
            if !odometer.turn() {
                break;
            }
        }
        let range = first as u32..self.ways.len() as u32;
        self.known.insert((store, session, request), range.clone());
        Ok(range)
    }
}

/// A [`Chance`] that counts through every sequence of choices. One reply suffers one kind of
/// fault at most.
#[derive(Debug)]
struct Odometer {
    faults: Vec<Term>,
    /// Each choice made so far, with the number of options it had.
    wheels: Vec<(usize, usize)>,
    position: usize,
    struck: Option<Term>,
}

impl Odometer {
    fn new(faults: Vec<Term>) -> Self {
        Odometer { faults, wheels: Vec::new(), position: 0, struck: None }
    }

    /// Moves on to the next sequence, if there is one.
    fn turn(&mut self) -> bool {
        (self.position, self.struck) = (0, None);
        while let Some((choice, options)) = self.wheels.pop() {
            if choice + 1 < options {
                self.wheels.push((choice + 1, options));
                return true;
            }
        }
        false
    }

    /// Which of `ways` this fault strikes in, if it does.
    fn strike(&mut self, fault: Term, ways: usize) -> Option<usize> {
        if !self.allows(fault) || self.struck.is_some_and(|other| other != fault) {
            return None;
        }
        let way = self.pick(ways + 1).checked_sub(1)?;
        self.struck = Some(fault);
        Some(way)
    }
}

impl Chance for Odometer {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn allows(&self, fault: Term) -> bool {
        self.faults.contains(&fault)
    }

    fn strikes(&mut self, fault: Term) -> bool {
        self.strike(fault, 1).is_some()
    }

    fn lag(&mut self, fault: Term, replaced_at: &[Duration]) -> Option<usize> {
        self.strike(fault, replaced_at.len())
    }

    fn pick(&mut self, options: usize) -> usize {
        if self.position == self.wheels.len() {
            self.wheels.push((0, options));
        }
        self.position += 1;
        self.wheels[self.position - 1].0
    }
}
