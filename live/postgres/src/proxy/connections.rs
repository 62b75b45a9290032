//! The connections of one process, and the requests that come on them.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::RwLock;
use reparent_apps::failure::{Failure, Result};
use reparent_apps::resource::{Connections, Event, Proxy, RequestOrder};
use rustix::event::PollFd;

use super::decoder::Decoder;
use super::startup::{Greeting, Login, Port, Startup};
use super::{housekeeping, parts};
use crate::graph::step::MAX_CONNECTIONS;
use crate::rewrite::effects::{Effects, TextFootprint};
use crate::rewrite::tokens::{tokens, word_at};
use crate::wire::channel::Channel;
use crate::wire::message::{Message, frontend};
use crate::wire::request::{LOGIN, Origin, Request, Statement, Transaction, ready};

struct Peer {
    channel: Channel,
    startup: Startup,
    login: Option<Login>,
    /// Whether it is greeted only once its login has been answered as a request.
    is_held: bool,
    decoder: Decoder,
    /// By this the process can cancel its request, and whether it has done so.
    key: u32,
    is_cancelled: bool,
    /// Its number, once one of its requests has been taken.
    number: Option<usize>,
    pending: VecDeque<Request>,
    /// The place of the first of those among all requests: how many answers the process had had when it sent that.
    rank: isize,
    /// The request that has been taken, and not yet answered.
    taken: Option<Request>,
    is_in_transaction: bool,
    may_hold_lock: bool,
}

pub(crate) struct WireProxy {
    port: Port,
    greeting: Arc<RwLock<Greeting>>,
    peers: Vec<Peer>,
    /// How many connections have sent a request.
    used: usize,
    answers: isize,
    accepted: u32,
    holds_logins: bool,
}

impl WireProxy {
    pub(super) fn new(greeting: Arc<RwLock<Greeting>>) -> Result<WireProxy> {
        Ok(WireProxy {
            port: Port::open()?,
            greeting,
            peers: Vec::new(),
            used: 0,
            answers: 0,
            accepted: 0,
            holds_logins: false,
        })
    }

    /// The name of the database that the process has asked for on a connection.
    pub(crate) fn database(&self, connection: usize) -> &str {
        let peer = self.peers.iter().find(|peer| peer.number == Some(connection));
        peer.and_then(|peer| peer.login.as_ref()).map_or("", |login| &login.database)
    }

    fn has_request(&self) -> bool {
        self.peers.iter().any(|peer| !peer.pending.is_empty())
    }
}

impl Proxy for WireProxy {
    type Request = Request;

    fn port(&self) -> u16 {
        self.port.number
    }

    fn interests(&self) -> Vec<PollFd<'_>> {
        let open =
            self.peers.iter().filter(|peer| !peer.channel.is_closed && peer.pending.is_empty());
        open.map(|peer| peer.channel.interest()).chain([self.port.interest()]).collect()
    }

    fn connections(&self) -> Connections {
        Connections {
            are_closed: self.peers.iter().all(|peer| peer.channel.is_closed),
            are_several: self.peers.len() > 1,
            are_used: self.used > 0,
            requests: self.peers.iter().filter(|peer| !peer.pending.is_empty()).count(),
            other_requests: self.peers.iter().filter(|peer| peer.is_next()).count(),
            given_up: self.peers.iter().filter(|peer| peer.has_given_up()).count(),
        }
    }

    fn serve(&mut self) -> Result<()> {
        while let Some(channel) = self.port.accept() {
            self.accepted += 1;
            let (rank, key, is_held) = (self.answers, self.accepted, self.holds_logins);
            self.peers.push(Peer { rank, key, is_held, ..Peer::new(channel) });
        }
        self.peers.iter_mut().try_for_each(|peer| peer.read(&self.greeting.read()))?;
        // A connection may have closed since it was read, and before another's request was sent.
        if self.peers.len() > 1 && self.has_request() {
            self.peers.iter_mut().try_for_each(|peer| peer.read(&self.greeting.read()))?;
        }
        for key in Vec::from_iter(self.peers.iter().filter_map(|peer| peer.startup.cancels)) {
            let cancelled = self.peers.iter_mut().filter(|peer| peer.key == key);
            cancelled.for_each(|peer| peer.is_cancelled = peer.awaits_reply());
        }
        self.peers.retain(|peer| !peer.has_left() || peer.is_in_transaction || peer.may_hold_lock);
        Ok(())
    }

    fn take(
        &mut self,
        order: RequestOrder,
        has_threads: bool,
        is_wanted: &dyn Fn(Event<&Request>) -> bool,
    ) -> Result<Option<Event<Request>>> {
        let is_due = |peer: &Peer| {
            peer.has_left() && peer.number.is_none_or(|number| is_wanted(Event::Close(number)))
        };
        if let Some(index) = self.peers.iter().position(is_due) {
            return Ok(self.peers.remove(index).number.map(Event::Close));
        }
        let mut peers = Vec::from_iter(&mut self.peers);
        peers.sort_by_cached_key(|peer| (peer.rank, has_threads.then(|| peer.contents())));
        if order == RequestOrder::LatestFirst {
            peers.reverse();
        }
        for peer in peers {
            let number = peer.number.unwrap_or(self.used);
            let Some(request) = peer.pending.front_mut() else { continue };
            request.connection = number;
            if !is_wanted(Event::Request(request)) {
                continue;
            } else if number >= MAX_CONNECTIONS {
                return Err(Failure::unsupported(format!("over {MAX_CONNECTIONS} connections")));
            }
            (peer.number, self.used) = (Some(number), self.used.max(number + 1));
            peer.may_hold_lock |= self.greeting.read().has_hidden_locks;
            peer.inspect_next()?;
            peer.taken = peer.pending.pop_front();
            return Ok(peer.taken.clone().map(Event::Request));
        }
        Ok(None)
    }

    fn answer(&mut self, connection: usize, reply: Option<&[Message]>) -> Result<()> {
        if self.peers.len() > 1 {
            self.serve()?;
        }
        self.answers += 1;
        for peer in &mut self.peers {
            if peer.pending.is_empty() || peer.number == Some(connection) {
                peer.rank = self.answers;
            }
        }
        let index = self.peers.iter().position(|peer| peer.number == Some(connection));
        match (index, reply) {
            (Some(index), Some(reply)) => {
                let peer = &mut self.peers[index];
                peer.is_in_transaction =
                    reply.last() != Some(&ready(Transaction::None)) && !reply.is_empty();
                (peer.taken, peer.is_cancelled) = (None, false);
                match std::mem::take(&mut peer.is_held) {
                    true => peer.greet(&self.greeting.read()),
                    false => peer.channel.send(reply),
                }
            }
            (Some(index), None) => drop(self.peers.remove(index)),
            (None, _) => {}
        }
        Ok(())
    }

    fn postpone(&mut self, connection: usize, order: RequestOrder) {
        self.answers += 1;
        for peer in self.peers.iter_mut().filter(|peer| peer.number == Some(connection)) {
            peer.taken.take().into_iter().for_each(|request| peer.pending.push_front(request));
            let behind_all = isize::MAX / 2 + self.answers;
            peer.rank = if order == RequestOrder::OldestFirst { behind_all } else { -behind_all };
        }
    }

    fn is_cancelled(&self, connection: usize) -> bool {
        self.peers.iter().any(|peer| peer.number == Some(connection) && peer.is_cancelled)
    }

    fn has_abandoned_request(&self) -> bool {
        self.peers.iter().any(|peer| peer.awaits_reply() && peer.channel.has_ended())
    }

    fn hold_logins(&mut self) {
        self.holds_logins = true;
    }

    fn hang_up(&mut self) {
        while self.port.accept().is_some() {}
        (self.peers, self.used, self.holds_logins) = (Vec::new(), 0, false);
    }
}

impl Peer {
    fn new(channel: Channel) -> Peer {
        Peer {
            channel,
            startup: Startup::default(),
            login: None,
            is_held: false,
            decoder: Decoder::default(),
            key: 0,
            is_cancelled: false,
            number: None,
            pending: VecDeque::new(),
            rank: 0,
            taken: None,
            is_in_transaction: false,
            may_hold_lock: false,
        }
    }

    fn has_left(&self) -> bool {
        self.channel.is_closed && !self.awaits_reply()
    }

    fn awaits_reply(&self) -> bool {
        self.taken.is_some() || !self.pending.is_empty()
    }

    fn is_next(&self) -> bool {
        self.taken.is_none() && !self.pending.is_empty()
    }

    fn has_given_up(&self) -> bool {
        self.is_cancelled || self.channel.is_closed && self.awaits_reply()
    }

    /// What tells it from another, in the same way in each run.
    fn contents(&self) -> impl Ord + use<> {
        let request = self.pending.iter().find(|request| request.origin != Origin::Startup);
        let contents = request.map(|request| {
            let (rest, parts) = parts::split(&Request { connection: 0, ..request.clone() });
            (rest, Vec::from_iter(parts.into_iter().map(|part| part.bytes)))
        });
        (self.number.unwrap_or(usize::MAX), contents)
    }

    fn greet(&mut self, greeting: &Greeting) {
        let parameters = &greeting.parameters;
        self.login.iter().for_each(|login| login.greet(&mut self.channel, parameters, self.key));
    }

    fn read(&mut self, greeting: &Greeting) -> Result<()> {
        if self.login.is_none() {
            self.login = self.startup.read(&mut self.channel, greeting)?;
            if self.login.is_some() && self.is_held {
                let (statements, origin) = (vec![Statement::new(LOGIN)], Origin::Login);
                self.pending.push_back(Request { connection: 0, statements, syncs: true, origin });
            } else {
                self.greet(greeting);
            }
        }
        let Some(Login { settings, .. }) = self.login.as_mut().filter(|_| !self.is_held) else {
            return Ok(());
        };
        while self.pending.is_empty()
            && !self.channel.is_closed
            && let Some(message) = self.channel.receive()
        {
            match message.tag {
                frontend::TERMINATE => self.channel.is_closed = true,
                _ => self.pending.extend(self.decoder.take(message)?),
            }
            let startup = self.number.is_none().then_some(&mut *settings);
            if let Some(request) =
                self.pending.front().filter(|_| !self.is_in_transaction && self.taken.is_none())
                && let Some(reply) = housekeeping::reply(request, startup)
            {
                self.pending.clear();
                self.channel.send(&reply);
            }
        }
        if !self.pending.is_empty() && !settings.is_empty() {
            let statements = vec![Statement::setting(std::mem::take(settings))];
            self.pending.push_front(Request {
                connection: 0,
                statements,
                syncs: true,
                origin: Origin::Startup,
            });
        }
        Ok(())
    }

    /// Looks at the request that is about to be taken.
    fn inspect_next(&mut self) -> Result<()> {
        let Request { statements, origin, .. } = &self.pending[0];
        let mut is_in_block = self.is_in_transaction;
        for Statement { sql, .. } in statements {
            let all = tokens(sql).unwrap_or_default();
            self.may_hold_lock |= TextFootprint::of(&all).effects.contains(Effects::LOCKS_SESSION);
            is_in_block |= ["begin", "start"].contains(&word_at(&all, 0));
            // The server treats a text of several statements as a block, which a pipeline is not.
            let is_several = *origin == Origin::SimpleQuery && statements.len() > 1;
            if is_several && !is_in_block && ["lock", "declare"].contains(&word_at(&all, 0)) {
                let what = "LOCK or DECLARE in a text of several statements that has no BEGIN";
                return Err(Failure::unsupported(what));
            }
        }
        Ok(())
    }
}
