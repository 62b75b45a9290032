//! A running client, seen from its proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::child::{Child, last_words};
use super::clock::{Clock, Start};
use super::fork_server::{ForkServer, Orders, SharedForkServer};
use super::launcher::{Exit, Launcher};
use crate::digest::{Digest, digest};
use crate::failure::{Failure, Result};
use crate::program::{Code, Program};
use crate::readiness::wait;
use crate::resource::{Event, MessageOf, Proxy, Request, RequestOrder, Resource};
use crate::timeout::Timeout;

/// How long to wait for another connection, where what is at hand is not what is due.
const FOR_OTHER_CONNECTIONS: Duration = Duration::from_secs(1);
/// How long to wait for a process to become idle, once it has been seen to compute on and on.
const FOR_SPINNING: Duration = Duration::from_millis(25);
/// How long a resident process gets to notice that its connections are gone.
const TO_GIVE_UP: Duration = Duration::from_secs(1);
/// How long a process may compute before its timers run even so. One of them may be what it is spinning for.
pub(super) const TO_BECOME_IDLE: Duration = Duration::from_secs(8);
/// The same before its first request, since a large application computes for long as it starts.
const TO_START: Duration = Duration::from_secs(15);
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);
pub const BETWEEN_SHORT_LOOKS: Duration = Duration::from_micros(500);
/// Most processes wait for their reply as soon as they have sent a request.
const BETWEEN_LOOKS_AT_ONCE: Duration = Duration::from_micros(100);
/// A process's threads are looked at one by one, and one may wake another that has been passed.
pub(super) const IDLE_LOOKS: usize = 2;

/// What a client does next.
#[derive(Clone, Debug)]
pub enum Output<R> {
    Request(R),
    Close(usize),
    Exit(Exit),
}

impl<R: Request> Output<R> {
    /// What the outputs from one line of an application have in common.
    pub(crate) fn shape(&self) -> Digest {
        match self {
            Output::Request(request) => request.shape(),
            Output::Close(connection) => digest(connection),
            Output::Exit(exit) => digest((exit.code, &exit.exception, exit.status)),
        }
    }
}

/// Which output to wait for, if a process has several connections.
pub enum Awaited<'a, R> {
    /// The first for which this holds. Any other is taken only after a while.
    Due(&'a dyn Fn(Event<&R>) -> bool),
    /// The first in its [`RequestOrder`], of all that it sends before it has to wait.
    InOrder,
}

pub struct Process<R: Resource> {
    pub(super) child: Child,
    pub proxy: R::Proxy,
    pub(crate) order: RequestOrder,
    /// Whether it or an earlier run has had requests on two connections at once.
    pub(crate) is_concurrent: bool,
    /// Whether it is a resident one that has had an earlier run.
    pub(crate) is_used: bool,
    /// Whether it has failed to become idle while it was waiting for a reply.
    spins: bool,
    /// How its operation has ended, from when that is noticed until it is reported.
    pub(super) exit: Option<Exit>,
    /// A script has none, and nor has any process where the library cannot be preloaded.
    pub(super) clock: Option<Clock>,
    /// Whether it has had a delay, after which it may leave replies unread.
    pub(super) was_delayed: bool,
    /// How often a server's timers have been run after its response.
    pub(super) late_timers: usize,
    start: Start,
    /// The clock's [`Clock::elapsed`] at the last input.
    pub(super) elapsed_at_input: i64,
    /// When we last stopped waiting for it, and how long we had held it before in this operation.
    pub(super) held: (Instant, Duration),
    /// The pipe for orders, until it is clear whether it becomes a fork server.
    orders: Option<Orders>,
    /// The fork server that it is a copy of.
    server: Option<SharedForkServer<R>>,
}

/// What a process is once it has come to its first connection.
pub(crate) enum Started<R: Resource> {
    Alone(Box<Process<R>>),
    ForkServer(SharedForkServer<R>),
}

impl<R: Resource> Started<R> {
    /// Waits to see whether a process becomes a fork server.
    pub(crate) fn awaited(
        self,
        program: &Program,
        start: Start,
        timeout: &Timeout,
    ) -> Result<Self> {
        match self {
            Started::Alone(process) => process.await_start(program, start, timeout),
            server => Ok(server),
        }
    }

    pub(crate) fn into_process(self, launcher: &Launcher<R>, start: Start) -> Result<Process<R>> {
        match self {
            Started::Alone(process) => Ok(*process),
            Started::ForkServer(server) => Process::fork(launcher, server, start),
        }
    }
}

/// A stream that no other process gets.
pub(crate) fn unique_stream(stream: u64) -> u64 {
    static GIVEN: AtomicU64 = AtomicU64::new(0);
    digest((stream, GIVEN.fetch_add(1, Ordering::Relaxed))) as u64
}

impl<R: Resource> Process<R> {
    /// A resident one then waits for [`Process::begin`].
    pub fn start(launcher: &Launcher<R>, program: &Program, start: Start) -> Result<Process<R>> {
        Process::launch(launcher, program, start, false)
    }

    /// One that `may_serve` then waits for [`Process::await_start`].
    pub(super) fn launch(
        launcher: &Launcher<R>,
        program: &Program,
        start: Start,
        may_serve: bool,
    ) -> Result<Process<R>> {
        let proxy = launcher.resource.proxy()?;
        let port = proxy.port();
        let clock = match program.code {
            Code::Script { .. } => None,
            Code::Command(_) | Code::Http(..) => Clock::new(port, start),
            // A generator that it seeds as it starts will serve several actors, so no two may be alike.
            Code::Resident(_) => {
                Clock::new(port, Start { stream: unique_stream(start.stream), ..start })
            }
        };
        let orders = (may_serve && clock.is_some()).then(Orders::new).flatten();
        let variables =
            clock.iter().flat_map(Clock::environment).chain(orders.iter().map(Orders::variable));
        let child = launcher.spawn_with(variables.collect(), program, port)?;
        Ok(Process { orders, ..Process::new(child, proxy, clock, start) })
    }

    fn new(child: Child, proxy: R::Proxy, clock: Option<Clock>, start: Start) -> Process<R> {
        let (exit, held) = (None, (Instant::now(), Duration::ZERO));
        Process {
            child,
            proxy,
            order: RequestOrder::OldestFirst,
            is_concurrent: false,
            is_used: false,
            spins: false,
            exit,
            clock,
            was_delayed: false,
            late_timers: 0,
            start,
            elapsed_at_input: 0,
            held,
            orders: None,
            server: None,
        }
    }

    fn fork(
        launcher: &Launcher<R>,
        server: SharedForkServer<R>,
        start: Start,
    ) -> Result<Process<R>> {
        let proxy = launcher.resource.proxy()?;
        let (child, clock) = server.lock().fork(proxy.port(), &launcher.timeout)?;
        Ok(Process { server: Some(server), ..Process::new(child, proxy, Some(clock), start) })
    }

    /// Sets what a resident process begins its next operation with, and waits to see whether any other
    /// becomes a fork server.
    fn await_start(
        mut self,
        program: &Program,
        start: Start,
        timeout: &Timeout,
    ) -> Result<Started<R>> {
        let began = Instant::now();
        self.start = start;
        self.set_awaited(true);
        while let Some(orders) = self.orders.take() {
            if let Some(clock) = self.clock.take_if(|clock| clock.is_serving()) {
                let server = ForkServer { child: self.child, clock, proxy: self.proxy, orders };
                return Ok(Started::ForkServer(Arc::new(Mutex::new(server))));
            }
            self.notice_exit(program)?;
            if self.exit.is_none() && !wait(&mut self.proxy.interests(), Duration::ZERO) {
                self.check_timeout(began, program, timeout)?;
                self.wait(began, BETWEEN_LOOKS);
                self.orders = Some(orders);
            }
        }
        Ok(Started::Alone(self.into()))
    }

    /// Tells a resident process to run an operation.
    pub fn begin(&mut self, program: &Program, timeout: &Timeout) -> Result<()> {
        let began = Instant::now();
        self.set_awaited(true);
        while !self.child.is_ready(program)? {
            self.proxy.serve().map_err(|failure| program.place(failure))?;
            if self.proxy.connections().requests > 0 {
                let why = "a resident process may not use the database before it is told to run";
                return Err(program.error(why).into());
            }
            timeout.check(began, &|| "a resident process had not written its first line".into())?;
            self.wait(began, BETWEEN_LOOKS);
        }
        if self.child.is_resident() {
            self.clock.iter_mut().for_each(|clock| clock.restart(self.start));
            self.child.order(program);
            self.resume();
        }
        self.held = (Instant::now(), Duration::ZERO);
        Ok(())
    }

    /// Waits for what it does next.
    pub fn next(
        &mut self,
        program: &Program,
        timeout: &Timeout,
        awaited: Awaited<'_, R::Request>,
    ) -> Result<Output<R::Request>> {
        let held = self.held();
        self.set_awaited(true);
        let output = self.await_output(program, timeout, awaited);
        self.set_awaited(false);
        self.held = (Instant::now(), held);
        self.require_undisturbed().and(output)
    }

    fn await_output(
        &mut self,
        program: &Program,
        timeout: &Timeout,
        awaited: Awaited<'_, R::Request>,
    ) -> Result<Output<R::Request>> {
        let began = Instant::now();
        loop {
            // What it did before it ended is read after the end is noticed, so that it always comes first.
            self.notice_exit(program)?;
            self.proxy.serve().map_err(|failure| program.place(failure))?;
            if matches!(awaited, Awaited::InOrder) || self.is_concurrent {
                self.await_other_requests(program).map_err(|failure| program.place(failure))?;
            }
            let has_threads =
                !self.is_simulated() || self.clock.iter().any(Clock::has_thread_connected);
            let mut event = match awaited {
                Awaited::Due(is_due) => self.proxy.take(self.order, has_threads, is_due)?,
                Awaited::InOrder => self.proxy.take(self.order, has_threads, &|_| true)?,
            };
            let can_wait = self.proxy.connections().are_several && self.exit.is_none();
            if event.is_none() && (!can_wait || began.elapsed() > FOR_OTHER_CONNECTIONS) {
                event = self.proxy.take(self.order, has_threads, &|_| true)?;
            }
            match event {
                Some(Event::Request(request)) => {
                    self.is_concurrent |= self.proxy.connections().other_requests > 0;
                    return Ok(Output::Request(request));
                }
                Some(Event::Close(connection)) => return Ok(Output::Close(connection)),
                None => {}
            }
            self.notice_response(program)?;
            if let Some(exit) = self.exit.take() {
                let may_be_silent =
                    exit.succeeded() && (program.is_script() || program.is_first_start());
                if !(self.proxy.connections().are_used || may_be_silent) {
                    let (label, last_words) = (&program.label, last_words(&exit.printed));
                    let why = format!("`{label}` has ended without a statement{last_words}");
                    return Err(program.error(why).into());
                }
                self.proxy.hang_up();
                self.clock.take_if(|clock| clock.is_behind() && !self.was_delayed);
                return Ok(Output::Exit(exit));
            }
            self.require_undisturbed()?;
            self.check_timeout(began, program, timeout)?;
            let is_leaving = self.proxy.connections().are_used
                && self.proxy.connections().are_closed
                && !self.child.is_resident();
            let is_soon = is_leaving || self.clock.as_ref().is_some_and(Clock::foresees_sleep);
            self.wait(began, if is_soon { BETWEEN_SHORT_LOOKS } else { BETWEEN_LOOKS });
        }
    }

    /// Lets a process that has sent one request send its others too, so that their order is ours to choose. Another
    /// thread or task may not even have connected yet. It then also takes in each reply before it gets the next.
    fn await_other_requests(&mut self, program: &Program) -> Result<()> {
        let patience = if self.spins { FOR_SPINNING } else { FOR_OTHER_CONNECTIONS };
        let (began, mut looks) = (Instant::now(), 0);
        while !program.is_script() && self.proxy.connections().requests > 0 && looks < IDLE_LOOKS {
            if began.elapsed() > patience {
                self.spins = true;
                break;
            }
            let longest = if self.child.is_idle() { Duration::ZERO } else { BETWEEN_LOOKS_AT_ONCE };
            let is_silent = !wait(&mut self.proxy.interests(), longest);
            looks = if is_silent && longest.is_zero() { looks + 1 } else { 0 };
            self.proxy.serve()?;
        }
        Ok(())
    }

    fn check_timeout(&self, began: Instant, program: &Program, timeout: &Timeout) -> Result<()> {
        timeout.check(began, &|| {
            let are_used = self.proxy.connections().are_used;
            let doing = if are_used { "had sent nothing more" } else { "had not connected" };
            let (label, last_words) = (&program.label, self.child.last_words());
            match self.child.awaited_of_server() {
                Some(awaited) => format!("`{label}` had not ended: {awaited}{last_words}"),
                None => format!("`{label}` {doing}, and had not ended{last_words}"),
            }
        })
    }

    /// A copy counts only for as long as it cannot tell that it is one.
    fn require_undisturbed(&self) -> Result<()> {
        let is_disturbed = self.server.as_ref().is_some_and(|server| server.lock().is_disturbed());
        if is_disturbed { Err(Failure::Unprepared) } else { Ok(()) }
    }

    pub(super) fn notice_exit(&mut self, program: &Program) -> Result<()> {
        if self.exit.is_none() {
            self.exit = self.child.exit(program)?;
        }
        Ok(())
    }

    /// Waits a little for a process that we have been waiting for `since` then. Outside a delay, its
    /// timers run only here, and not while it has a request that we have yet to take.
    fn wait(&mut self, since: Instant, longest: Duration) {
        let mut interests = self.proxy.interests();
        interests.extend(self.child.interest());
        let is_silent = !wait(&mut interests, longest) && self.proxy.connections().requests == 0;
        if let Some(clock) = self.clock.as_mut().filter(|_| is_silent) {
            // It may have sent a request just before it became idle.
            let mut is_idle = || self.child.is_idle() && !wait(&mut interests, Duration::ZERO);
            let busy_limit =
                if self.proxy.connections().are_used { TO_BECOME_IDLE } else { TO_START };
            clock.pass(longest, || since.elapsed() > busy_limit || is_idle());
        }
    }

    fn set_awaited(&self, is_awaited: bool) {
        self.clock.iter().for_each(|clock| clock.set_awaited(is_awaited));
    }

    /// Sends the reply to `request`, or with none, breaks its connection.
    pub fn answer(&mut self, request: &R::Request, reply: Option<&[MessageOf<R>]>) -> Result<()> {
        // What this reply makes a server print must count as later than a response that it has sent.
        self.child.read_response();
        crate::progress::count_request();
        let is_awaited = request.is_awaited();
        match (&mut self.clock, reply) {
            (Some(clock), Some(_)) if is_awaited => clock.begin_interval_at_reply(),
            (Some(clock), None) if is_awaited => clock.begin_interval_now(),
            _ => {}
        }
        self.proxy.answer(
            request.connection(),
            reply.map(|reply| if is_awaited { reply } else { &[] }),
        )?;
        self.resume();
        Ok(())
    }

    /// Puts `request` behind those on its other connections.
    pub(crate) fn postpone(&mut self, request: &R::Request) {
        self.proxy.postpone(request.connection(), self.order);
        self.resume();
    }

    /// Notes an input, so that [`Process::slept`] counts from here.
    pub(crate) fn resume(&mut self) {
        self.elapsed_at_input = self.elapsed();
    }

    /// Sets the time at which it gets its next answer. Otherwise its clock stays where it is.
    pub fn set_time(&mut self, now: i64) {
        self.clock.iter_mut().for_each(|clock| clock.set_time(now));
    }

    /// As [`Clock::foresee_sleep`].
    pub(crate) fn foresee_sleep(&mut self, micros: i64) {
        self.clock.iter_mut().for_each(|clock| clock.foresee_sleep(micros));
    }

    /// The number of the interval that its last answer has begun.
    pub(crate) fn interval(&self) -> i64 {
        self.clock.as_ref().map_or(0, Clock::interval)
    }

    pub(crate) fn has_read_clock_in(&self, interval: i64) -> bool {
        self.clock.as_ref().is_some_and(|clock| clock.was_read_in(interval))
    }

    /// Whether it has read the wall clock since its last answer.
    pub fn has_read_clock(&self) -> bool {
        self.has_read_clock_in(self.interval())
    }

    /// How many microseconds it has slept since its last input.
    pub fn slept(&self) -> i64 {
        (self.elapsed() - self.elapsed_at_input).max(0)
    }

    pub(super) fn elapsed(&self) -> i64 {
        self.clock.as_ref().map_or(0, Clock::elapsed)
    }

    /// As [`Clock::has_short_timers`].
    pub(crate) fn has_short_timers(&self) -> bool {
        self.clock.as_ref().is_some_and(Clock::has_short_timers)
    }

    /// Whether it has been seen to talk to the proxy through the library.
    pub fn is_simulated(&self) -> bool {
        self.clock.as_ref().is_some_and(Clock::has_connected)
    }

    /// How long it has really waited for us in this operation.
    pub(crate) fn held(&self) -> Duration {
        self.held.1 + self.held.0.elapsed()
    }

    pub(crate) fn is_python(&self) -> bool {
        self.clock.as_ref().is_some_and(Clock::is_python)
    }

    /// From now on, Python writes its stack to its standard error as it sends each request.
    pub(crate) fn write_stacks(&self) {
        self.clock.iter().for_each(Clock::set_writes_stacks);
    }

    pub(crate) fn stderr(&self) -> String {
        self.child.stderr()
    }

    pub(crate) fn is_copy(&self) -> bool {
        self.server.is_some()
    }

    /// Has a resident process give up its operation, by breaking its connections. Returns whether it has.
    pub fn give_up(&mut self, program: &Program) -> bool {
        let began = Instant::now();
        while self.child.is_resident() && began.elapsed() < TO_GIVE_UP {
            self.proxy.hang_up();
            if self.notice_exit(program).is_err() {
                return false;
            } else if self.exit.take().is_some() {
                self.proxy.hang_up();
                return true;
            }
            self.wait(began, BETWEEN_LOOKS);
        }
        false
    }
}
