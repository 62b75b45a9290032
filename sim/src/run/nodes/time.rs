//! Modelled time.
//!
//! madsim cannot sleep for less than a millisecond, and adds a few to every message. So one of its
//! seconds stands for one modelled microsecond, and sleeps end on whole ones: what madsim adds is
//! rounded away, and a run takes exactly as long as its draws add up to.

use std::time::Duration;

use madsim::time::TimeHandle;

/// The time since the run began.
pub(super) fn now() -> Duration {
    Duration::from_micros(TimeHandle::current().elapsed().as_secs())
}

pub(super) async fn sleep_until(moment: Duration) {
    let left =
        Duration::from_secs(moment.as_micros() as u64).checked_sub(TimeHandle::current().elapsed());
    if let Some(left) = left {
        madsim::time::sleep(left).await;
    }
}

pub(super) async fn sleep(duration: Duration) {
    sleep_until(now() + duration).await;
}
