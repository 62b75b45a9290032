//! A process that has stopped at its first connection, and is forked there for each run.
//!
//! An application then starts once for all the runs that begin alike. `preload/fork_server.rs` is the other side.

use std::io::{PipeReader, PipeWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::child::Child;
use super::clock::{Clock, path_of};
use super::layout::{ORDER_BYTES, ORDERS_VARIABLE};
use crate::failure::{Failure, Result};
use crate::readiness::wait;
use crate::resource::{Proxy, Resource};
use crate::timeout::Timeout;

/// The pipe on which a process gets orders, if it turns out to be one that can be forked.
pub(super) struct Orders(PipeReader, PipeWriter);

impl Orders {
    pub(super) fn new() -> Option<Orders> {
        std::io::pipe().ok().map(|(reader, writer)| Orders(reader, writer))
    }

    pub(super) fn variable(&self) -> (&'static str, std::ffi::OsString) {
        (ORDERS_VARIABLE.to_str().unwrap_or_default(), path_of(&self.0).into())
    }
}

/// It lasts as long as any of its copies.
pub(super) type SharedForkServer<R> = Arc<Mutex<ForkServer<R>>>;

pub(crate) struct ForkServer<R: Resource> {
    pub(super) child: Child,
    pub(super) clock: Clock,
    /// No copy connects to it.
    pub(super) proxy: R::Proxy,
    pub(super) orders: Orders,
}

impl<R: Resource> ForkServer<R> {
    /// A copy, whose connections lead to this `port`.
    pub(super) fn fork(&mut self, port: u16, timeout: &Timeout) -> Result<(Child, Clock)> {
        let clock = self.clock.for_copy(port).ok_or(Failure::Unprepared)?;
        let order = |status: &str, stderr: &str| {
            let mut order = [&clock.address(), status, stderr].join("\0").into_bytes();
            order.resize(ORDER_BYTES, 0);
            self.orders.1.write_all(&order)
        };
        Ok((self.child.fork(order, timeout).ok_or(Failure::Unprepared)?, clock))
    }

    /// Whether a copy has removed a file, or has a subprocess that would use the server's clock or its port.
    pub(super) fn is_disturbed(&self) -> bool {
        self.clock.is_disturbed() || wait(&mut self.proxy.interests(), Duration::ZERO)
    }
}
