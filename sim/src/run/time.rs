//! Modelled time.
//!
//! madsim cannot sleep for less than a millisecond, so one of its milliseconds stands for one
//! modelled microsecond.

use std::time::Duration;

const SCALE: u32 = 1000;

pub(super) async fn sleep(duration: Duration) {
    madsim::time::sleep(duration * SCALE).await;
}

pub(super) async fn timeout<T>(duration: Duration, future: impl Future<Output = T>) -> Option<T> {
    madsim::time::timeout(duration * SCALE, future).await.ok()
}

/// The time since the run began.
pub(super) fn elapsed() -> Duration {
    madsim::time::TimeHandle::current().elapsed() / SCALE
}
