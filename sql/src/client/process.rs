//! A running client, seen from its proxy.

use std::time::{Duration, Instant};

use super::child::{Child, Exit, Launcher};
use super::program::Program;
use super::proxy::{Event, Proxy};
use super::request::{Origin, Request};
use crate::failure::{Patience, Result};
use crate::wire::channel::wait;
use crate::wire::message::Message;

/// How long to wait for another connection's request, where the one at hand is not the one that is due.
const FOR_OTHER_CONNECTIONS: Duration = Duration::from_secs(1);
/// How long a resident process gets to notice that its connections are gone.
const TO_GIVE_UP: Duration = Duration::from_secs(1);
pub(crate) const BETWEEN_LOOKS_AT_EXIT: Duration = Duration::from_micros(500);

/// What a client does next.
#[derive(Clone, Debug)]
pub(crate) enum Output {
    Request(Request),
    Close(usize),
    Exit(Exit),
}

pub(crate) struct Process {
    child: Child,
    proxy: Proxy,
    /// How its operation has ended, from when that is noticed until it is reported.
    exit: Option<Exit>,
    /// When it was told what to do, as in [`crate::volatile::now`].
    pub(crate) began: i64,
}

impl Process {
    /// Starts the process of `program`. A resident one then waits for [`Process::begin`].
    pub(crate) fn start(launcher: &Launcher, program: &Program) -> Result<Process> {
        let (proxy, began) = (Proxy::new(launcher.greeting.clone())?, crate::volatile::now());
        Ok(Process { child: launcher.spawn(program, proxy.port.number)?, proxy, exit: None, began })
    }

    /// Tells a resident process to run an operation.
    pub(crate) fn begin(&mut self, program: &Program, patience: &Patience) -> Result<()> {
        let began = Instant::now();
        while !self.child.is_ready(program)? {
            self.proxy.serve().map_err(|failure| program.place(failure))?;
            if self.proxy.has_request() {
                let why = "a resident process may not use the database before it is told to run";
                return Err(program.error(why).into());
            }
            patience
                .check(began, &|| "a resident process had not written its first line".into())?;
            self.wait(Patience::INTERVAL);
        }
        if self.child.is_resident() {
            self.began = crate::volatile::now();
            self.child.order(program);
        }
        Ok(())
    }

    /// Waits for what it does next. If it has several connections, a request that `is_due` comes first.
    pub(crate) fn next(
        &mut self,
        program: &Program,
        patience: &Patience,
        is_due: &dyn Fn(&Request) -> bool,
    ) -> Result<Output> {
        let began = Instant::now();
        loop {
            // What it did before it ended is read after the end is noticed, so that it always comes first.
            self.notice_exit(program)?;
            self.proxy.serve().map_err(|failure| program.place(failure))?;
            let takes_any =
                self.proxy.open_connections() < 2 || began.elapsed() > FOR_OTHER_CONNECTIONS;
            match self.proxy.take(&|request| takes_any || is_due(request))? {
                Some(Event::Request(request)) => return Ok(Output::Request(request)),
                Some(Event::Close(connection)) => return Ok(Output::Close(connection)),
                None => {}
            }
            if let Some(exit) = self.exit.take() {
                if self.proxy.used == 0 && !(exit.succeeded() && program.is_script()) {
                    let (label, last_words) = (&program.label, self.child.last_words());
                    let why = format!("`{label}` has ended without a statement{last_words}");
                    return Err(program.error(why).into());
                }
                self.proxy.hang_up();
                return Ok(Output::Exit(exit));
            }
            let doing =
                if self.proxy.used == 0 { "had not connected" } else { "had sent nothing more" };
            patience.check(began, &|| {
                format!("`{}` {doing}, and had not ended{}", program.label, self.child.last_words())
            })?;
            let is_leaving = self.proxy.used > 0
                && self.proxy.open_connections() == 0
                && !self.child.is_resident();
            self.wait(if is_leaving { BETWEEN_LOOKS_AT_EXIT } else { Patience::INTERVAL / 10 });
        }
    }

    fn notice_exit(&mut self, program: &Program) -> Result<()> {
        if self.exit.is_none() {
            self.exit = self.child.exit(program)?;
        }
        Ok(())
    }

    fn wait(&self, longest: Duration) {
        let mut interests = self.proxy.interests();
        interests.extend(self.child.interest());
        wait(&mut interests, longest);
    }

    /// Sends the reply to `request`, or with none, breaks its connection.
    pub(crate) fn answer(&mut self, request: &Request, reply: Option<&[Message]>) -> Result<()> {
        let is_awaited = request.origin != Origin::Startup;
        self.proxy
            .answer(request.connection, reply.map(|reply| if is_awaited { reply } else { &[] }))
    }

    /// The name of the database that it has asked for on a connection.
    pub(crate) fn database(&self, connection: usize) -> String {
        self.proxy.database(connection).into()
    }

    pub(crate) fn is_concurrent(&self) -> bool {
        self.proxy.is_concurrent
    }

    /// Has a resident process give up its operation, by breaking its connections. Returns whether it has.
    pub(crate) fn give_up(&mut self, program: &Program) -> bool {
        let began = Instant::now();
        while self.child.is_resident() && began.elapsed() < TO_GIVE_UP {
            self.proxy.hang_up();
            if self.notice_exit(program).is_err() {
                return false;
            } else if self.exit.take().is_some() {
                self.proxy.hang_up();
                return true;
            }
            self.wait(Patience::INTERVAL);
        }
        false
    }
}
