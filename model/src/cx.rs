//! What an operation can do through its handle, [`Cx`].

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use reparent_scenarios::Term;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::channel::{Answer, Assumed, Channel, Effect, Failure};
use crate::erased::value::{AnyReply, AnyRequest, Erased};
use crate::protocol::Cx;
use crate::{Protocol, Store};

type Request<P> = <<P as Protocol>::Store as Store>::Request;
type Reply<P> = <<P as Protocol>::Store as Store>::Reply;

/// Keeps the things that go into a digest from being mistaken for each other.
#[derive(Hash)]
enum DigestPart {
    Answer,
    Memory,
    Entered,
    Summary,
    Iteration,
}

impl<P: Protocol> Cx<P> {
    pub(crate) fn new(channel: Channel) -> Self {
        Cx { channel, protocol: PhantomData }
    }

    /// Whether a rule, repair or alternative is in force.
    pub fn on(&self, switch: Term) -> bool {
        self.channel.shared.is_on(switch)
    }

    /// Whether the scenario lets a fault strike. It is for code that stands between a real client
    /// and the store. A protocol must not ask.
    #[doc(hidden)]
    pub fn allows(&self, fault: Term) -> bool {
        self.channel.shared.faults.contains(&fault)
    }

    /// Marks that this run has met a situation.
    pub fn meet(&self, situation: Term) {
        self.channel.mailbox.borrow_mut().met.push(situation);
    }

    /// Sends a request and waits for its reply.
    pub async fn send(&self, request: Request<P>) -> Reply<P> {
        self.send_all(vec![request]).await.remove(0)
    }

    /// Sends requests together. They land separately and in any order; the replies come in the
    /// order of the requests.
    pub async fn send_all(&self, requests: Vec<Request<P>>) -> Vec<Reply<P>> {
        if requests.is_empty() {
            return Vec::new();
        }
        let requests = requests.into_iter().map(Erased::new).collect();
        let Answer::Replies(replies) = self.ask(Effect::Send(requests)).await else {
            unreachable!("a runner answers requests with replies")
        };
        let replies = Vec::from_iter(replies.into_iter().map(Erased::take));
        if let Some(why) = replies.iter().find_map(P::Store::complaint).map(String::from) {
            self.fail::<()>(Box::new(move |op| format!("`{op}` sends a malformed request: {why}")))
                .await;
        }
        self.learn(self.digest(), DigestPart::Answer, &replies);
        replies
    }

    /// The time since the scenario began. In the checker it passes only at a wait or a sleep,
    /// which another process may be at while this one stalls before or after the reading.
    pub async fn now(&self) -> Duration {
        self.assume(Assumed::Time);
        Duration::from_micros(self.number(Effect::Now).await as u64)
    }

    /// Whether `deadline` has passed. Any step may be slow, so until it surely has, the checker
    /// tries both answers.
    pub async fn is_past(&self, deadline: Duration) -> bool {
        self.number(Effect::IsPast(deadline)).await == 1
    }

    /// The clock in milliseconds, for ordering the events of a `series`. Each reading is later
    /// than those before it, unless [`crate::fault::CLOCK_SKEW`] strikes.
    pub async fn timestamp(&self, series: &str) -> i64 {
        self.number(Effect::Timestamp(series.into())).await
    }

    /// Lets `duration` pass.
    pub async fn sleep(&self, duration: Duration) {
        self.number(Effect::Sleep(duration)).await;
    }

    /// Pauses before a retry. It takes time in a simulation, and is no step in the checker.
    pub async fn back_off(&self, duration: Duration) {
        self.number(Effect::BackOff(duration)).await;
    }

    /// An id that no other call returns. Compare it only for equality.
    pub async fn fresh_id(&self) -> u64 {
        self.number(Effect::FreshId).await as u64
    }

    /// One of `options` at random, or `None` if there are none. The checker tries each.
    pub async fn pick<T: Clone>(&self, options: &[T]) -> Option<T> {
        let index = match options.len() {
            0 | 1 => 0,
            count => self.number(Effect::Pick(count)).await as usize,
        };
        options.get(index).cloned()
    }

    /// Reads from the memory of this process.
    pub fn recall<T: Hash>(&self, read: impl Fn(&P::Memory) -> T) -> T {
        let value = read(self.channel.mailbox.borrow().memory.get());
        self.learn(self.digest(), DigestPart::Memory, &value);
        value
    }

    /// Changes the memory of this process.
    pub fn remember(&self, change: impl Fn(&mut P::Memory)) {
        change(self.channel.mailbox.borrow_mut().memory.get_mut());
    }

    /// Runs `part`, and lets the checker forget how it came by its result.
    ///
    /// Runs that agree on the result and on memory then count as one. That is sound because
    /// `part` cannot change what it captures; do not get round that with a `Cell`.
    pub async fn summarise<T: Hash>(&self, part: impl AsyncFn() -> T) -> T {
        if !self.channel.mailbox.borrow().summarises {
            return part().await;
        }
        let before = self.digest();
        self.learn(before, DigestPart::Entered, &());
        let result = part().await;
        self.learn(before, DigestPart::Summary, &result);
        result
    }

    /// Runs `body` until it breaks. As with [`Cx::summarise`], the checker forgets all of earlier
    /// iterations but the `state` they hand on.
    pub async fn iterate<S: Hash, T: Hash>(
        &self,
        mut state: S,
        body: impl AsyncFn(S) -> ControlFlow<T, S>,
    ) -> T {
        let before = self.digest();
        loop {
            self.learn(before, DigestPart::Iteration, &state);
            match body(state).await {
                ControlFlow::Continue(next) => state = next,
                ControlFlow::Break(result) => {
                    self.learn(before, DigestPart::Summary, &result);
                    return result;
                }
            }
        }
    }

    /// Ends the operation with no outcome, and leaves every verdict inconclusive.
    #[doc(hidden)]
    pub async fn give_up<T>(&self, why: String) -> T {
        self.fail(Box::new(|_| why)).await
    }

    async fn fail<T>(&self, why: Failure) -> T {
        self.channel.mailbox.borrow_mut().failure = Some(why);
        std::future::pending().await
    }

    pub(crate) fn assume(&self, assumed: Assumed) {
        // Threads share the flag, and a store would take its cache line from them each time.
        if !self.channel.shared.has_assumed(assumed) {
            self.channel.shared.assumed[assumed as usize].store(true, Ordering::Relaxed);
        }
    }

    fn digest(&self) -> Option<u128> {
        self.channel.mailbox.borrow().digest
    }

    fn learn(&self, before: Option<u128>, kind: DigestPart, value: &impl Hash) {
        self.channel.mailbox.borrow_mut().digest = before.map(|before| {
            let mut hasher = SipHasher13::new();
            (before, kind, value).hash(&mut hasher);
            hasher.finish128().as_u128()
        });
    }

    async fn number(&self, effect: Effect<AnyRequest>) -> i64 {
        let Answer::Number(number) = self.ask(effect).await else {
            unreachable!("a runner has replies only for requests")
        };
        self.learn(self.digest(), DigestPart::Answer, &number);
        number
    }

    async fn ask(&self, effect: Effect<AnyRequest>) -> Answer<AnyReply> {
        let earlier = self.channel.mailbox.borrow_mut().asked.replace(effect);
        assert!(earlier.is_none(), "two calls on `Cx` were awaited at once; use `send_all`");
        let take = || self.channel.mailbox.borrow_mut().answer.take();
        std::future::poll_fn(|_| take().map_or(Poll::Pending, Poll::Ready)).await
    }
}
