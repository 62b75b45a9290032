//! Further threads for the search of a slow model.
//!
//! Each *helper* makes the same search in another order, and its results are dropped. What it leaves behind are
//! the steps that it has taken, which the search itself then need not wait for.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crate::deadline::Deadline;
use crate::error::ModelError;
use crate::limits::Limits;
use crate::system::{Mode, Model};

/// A search that ends sooner would not pay for a helper's server.
const BEFORE_HELP: Duration = Duration::from_millis(200);

/// Each has a server, and all share one lock.
const MAX_HELPERS: usize = 7;

pub(crate) type Search = fn(&Arc<dyn Model>, Mode, &Limits) -> Result<(), ModelError>;

/// Each thread says whether it has helped.
#[derive(Default)]
pub(crate) struct Helpers(Vec<(Deadline, JoinHandle<Result<bool, ModelError>>)>);

impl Helpers {
    /// Starts a helper for each further thread that the `limits` allow, unless some are still at work.
    pub(crate) fn start(
        &mut self,
        search: Search,
        model: &Arc<dyn Model>,
        mode: Mode,
        limits: &Limits,
    ) -> Result<(), ModelError> {
        if self.0.iter().any(|(_, thread)| !thread.is_finished()) {
            return Ok(());
        }
        self.stop()?;
        for number in (1..limits.threads).take(MAX_HELPERS) {
            let (model, (limits, deadline)) = (Arc::clone(model), limits.for_helper(number));
            let stop = deadline.clone();
            let help = move || {
                std::thread::park_timeout(BEFORE_HELP);
                let Some(model) =
                    (!deadline.is_over()).then(|| model.helper(number, &deadline)).flatten()
                else {
                    return Ok(false);
                };
                match ModelError::catch("the protocol", || search(&model, mode, &limits)) {
                    Err(error) if !deadline.is_over() => Err(error),
                    _ => Ok(true),
                }
            };
            self.0.push((stop, std::thread::spawn(help)));
        }
        Ok(())
    }

    /// Returns whether any has helped. What has kept one from going on counts against the search too.
    pub(crate) fn stop(&mut self) -> Result<bool, ModelError> {
        for (deadline, thread) in &self.0 {
            deadline.interrupt();
            thread.thread().unpark();
        }
        let ended = Vec::from_iter(self.0.drain(..).filter_map(|(_, thread)| thread.join().ok()));
        ended.into_iter().try_fold(false, |any, has_helped| Ok(any | has_helped?))
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        _ = self.stop();
    }
}
