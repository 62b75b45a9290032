//! A process in the middle of an operation.

use super::HistoryId;
use super::fresh::FreshValues;
use crate::failure::{Failure, Result};
use crate::program::Program;
use crate::resource::Resource;
use crate::supervisor::process::{Awaited, Output, Process};
use crate::timeout::Timeout;

/// A process in the middle of an operation.
pub(super) struct Run<R: Resource> {
    pub(super) process: Process<R>,
    pub(super) fresh: FreshValues,
    /// Where it waits for input.
    pub(super) at: HistoryId,
    /// As in [`super::History`].
    pub(super) has_acted_in_delay: bool,
}

impl<R: Resource> Run<R> {
    /// What it does next, where no run has been before.
    pub(super) fn new_output(
        &mut self,
        program: &Program,
        timeout: &Timeout,
    ) -> Result<Output<R::Request>> {
        let output = match self.process.next(program, timeout, Awaited::InOrder)? {
            Output::Request(request) if !program.is_script() => {
                self.fresh.new_request(request).map(Output::Request)
            }
            output => Some(output),
        };
        output.filter(|_| !self.fresh.is_misled()).ok_or_else(|| {
            Failure::undecided(format!(
                "`{}` is not deterministic: a value that it sends differs from run to run, and is too \
                 short or too common to be told from others",
                program.label
            ))
        })
    }
}
