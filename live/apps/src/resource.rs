//! What this crate needs to know of something that processes share, such as a database.
//!
//! A process never reaches the resource itself. It talks to a [`Proxy`] of its own, which hands us each
//! request and waits for the reply. The resource's own crate decides what that reply is.

use std::hash::Hash;
use std::path::Path;
use std::process::Command;

use rustix::event::PollFd;

use crate::digest::Digest;
use crate::failure::Result;
use crate::program::Program;
use crate::spellings::Translation;

pub trait Resource {
    type Request: Request;
    type Proxy: Proxy<Request = Self::Request>;

    /// A proxy for one process, on a port of the loopback address.
    fn proxy(&self) -> Result<Self::Proxy>;

    /// Sets the variables by which a process finds the proxy at this `port`.
    fn set_environment(&self, command: &mut Command, port: u16);

    /// The command that runs a script, which is in `file` or else on its standard input.
    fn interpreter(&self, script: &Program, file: Option<&Path>) -> Command;

    /// Whether what a program sends depends on no reply, unless that is an error.
    fn ignores_replies(program: &Program) -> bool;
}

/// A reply is a sequence of these.
pub type MessageOf<R> = <<R as Resource>::Request as Request>::Message;

/// What a process sends before it waits.
pub trait Request: Clone + PartialEq {
    type Message: Message;

    /// Connections are numbered in the order of their first requests.
    fn connection(&self) -> usize;

    /// False for one that the process has not sent as such, and so gets no reply to.
    fn is_awaited(&self) -> bool;

    /// What the requests from one line of an application have in common.
    fn shape(&self) -> Digest;

    /// The parts that can vary, and a digest of all the rest but its comments.
    fn parts(&self) -> (Digest, Vec<Part>);

    fn translate(&mut self, translation: &Translation);

    /// Its text, for a message.
    fn described(&self) -> String;
}

pub trait Message: Clone + Hash {
    fn is_error(&self) -> bool;

    /// Whether it only names the values that follow.
    fn is_heading(&self) -> bool;

    /// The data that it gives the process.
    fn values(&self) -> Vec<Vec<u8>>;

    fn translated(&self, translation: &Translation) -> Self;

    /// A digest of a reply, less the values that the resource itself says are UUIDs, and with its times to the minute.
    fn outline(reply: &[Self]) -> Digest;
}

/// A piece of a request.
#[derive(Debug, PartialEq)]
pub struct Part {
    pub role: Role,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// A parameter, a literal or other data.
    Value,
    /// A name that the request itself introduces, such as an alias.
    NewName,
    /// Any other name, a keyword or a symbol.
    Word,
}

pub enum Event<R> {
    Request(R),
    /// A connection has closed while it had a transaction or a lock.
    Close(usize),
}

/// Which goes first of the requests that a process has on several connections. Those that follow from
/// one reply count as sent in the order in which their connections were made. Threads make those in a different
/// order each time, so their requests are ordered by what they say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RequestOrder {
    OldestFirst,
    LatestFirst,
}

/// The connections of one process. No method blocks.
pub trait Proxy {
    type Request: Request;

    fn port(&self) -> u16;

    /// What to wait on for more to [`Proxy::serve`].
    fn interests(&self) -> Vec<PollFd<'_>>;

    /// Accepts connections, and reads from each up to its next request.
    fn serve(&mut self) -> Result<()>;

    fn connections(&self) -> Connections;

    /// The next thing that the process has done, of those that are wanted.
    fn take(
        &mut self,
        order: RequestOrder,
        has_threads: bool,
        is_wanted: &dyn Fn(Event<&Self::Request>) -> bool,
    ) -> Result<Option<Event<Self::Request>>>;

    /// Sends the reply to a request, or with none, breaks its connection.
    fn answer(
        &mut self,
        connection: usize,
        reply: Option<&[<Self::Request as Request>::Message]>,
    ) -> Result<()>;

    /// Puts the request that has been taken on a connection back, behind those that are not postponed.
    /// Postponed requests are taken in this `order`.
    fn postpone(&mut self, connection: usize, order: RequestOrder);

    /// Whether the process has asked for the request on a connection to be cancelled.
    fn is_cancelled(&self, connection: usize) -> bool;

    /// Whether it has ended a connection and left a request on that with no reply.
    fn has_abandoned_request(&self) -> bool;

    /// Makes each login a request, until the next [`Proxy::hang_up`]. Otherwise a client is let in at once.
    fn hold_logins(&mut self);

    /// Breaks every connection, also those that have not been accepted yet.
    fn hang_up(&mut self);
}

/// Where the connections of a proxy stand.
pub struct Connections {
    pub are_closed: bool,
    /// Whether what one has done could have overtaken what another is about to do.
    pub are_several: bool,
    /// Whether any has had a request taken, and how many have one to be taken.
    pub are_used: bool,
    pub requests: usize,
    /// How many of those are not in the middle of an earlier one.
    pub other_requests: usize,
    /// How many have a request with no reply that the process has cancelled, or has closed the connection of.
    pub given_up: usize,
}
