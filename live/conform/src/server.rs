//! What a real store supplies.

use std::collections::BTreeMap;

use reparent_model::{Pause, Store, Term};
use reparent_scenarios::Error;

pub(crate) type Request<V> = <<V as Server>::Model as Store>::Request;
pub(crate) type Reply<V> = <<V as Server>::Model as Store>::Reply;

/// Each thing that a store holds, by name.
pub(crate) type Contents = BTreeMap<String, String>;

/// A request in its turn, with what the model makes of it.
pub(crate) struct StagedRequest<'a, V: Server> {
    pub(crate) process: usize,
    pub(crate) request: &'a Request<V>,
    /// `None` if the model leaves it halfway.
    pub(crate) expected: Option<&'a Reply<V>>,
    pub(crate) fault: Option<Term>,
    /// Where the server is to stop, if it gets there.
    pub(crate) pause: Option<Pause>,
}

/// How far a server has taken a request that is not blocked.
#[derive(Clone, PartialEq)]
pub(crate) enum Reached<R> {
    Reply(R),
    Pause(Pause),
}

/// A real store, of which only what it creates itself is used.
pub(crate) trait Server: Sized {
    type Model: Store;

    /// Creates the tables of `store`, unless it has just those.
    async fn create(&mut self, store: &Self::Model) -> Result<(), Error>;

    /// Removes all that it has created, whatever was going on.
    async fn remove(&mut self) -> Result<(), Error>;

    /// Ends every session, and makes the tables hold what `store` does.
    async fn load(&mut self, store: &Self::Model) -> Result<(), Error>;

    /// Sends a request as a client would, and waits for its reply. `None` if the server has no part
    /// in it, as with a message broker's.
    async fn call(
        &self,
        process: usize,
        request: &Request<Self>,
    ) -> Result<Option<Reply<Self>>, Error>;

    /// Whether the reply to a poll has found nothing.
    fn is_empty(_reply: &Reply<Self>) -> bool {
        false
    }

    /// Whether it can be made to stop at this point of a request.
    fn can_pause(_at: Pause) -> bool {
        true
    }

    /// Sends a request, or lets one that has paused go on. [`Server::settle`] says what comes of it.
    /// If the server cannot answer it on demand, this says what stands in.
    async fn send(&mut self, turn: StagedRequest<'_, Self>) -> Result<Option<Term>, Error>;

    /// Waits until each request has its reply, has paused or is blocked. Gives the news by process.
    async fn settle(&mut self) -> Result<Vec<(usize, Reached<Reply<Self>>)>, Error>;

    /// Ends all that a process has open.
    async fn hang_up(&mut self, _process: usize) -> Result<(), Error> {
        Ok(())
    }

    /// From here on, no read lags behind what has been written so far.
    fn catch_up(&mut self) {}

    /// What it has committed.
    async fn contents(&self) -> Result<Contents, Error>;

    /// The same of a model.
    fn contents_of(store: &Self::Model) -> Contents;

    /// A reply, whole.
    fn tell(reply: &Reply<Self>) -> String;
}

/// A name that no other run has.
pub(crate) fn unique_name() -> String {
    format!("reparent_{:016x}", rand::random::<u64>())
}
