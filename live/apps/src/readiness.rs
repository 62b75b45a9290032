//! Waiting for sockets and pipes.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub fn readable(file: BorrowedFd<'_>) -> PollFd<'_> {
    PollFd::from_borrowed_fd(file, PollFlags::IN)
}

/// Waits until one of these is ready, or for this long. Returns whether one is.
pub fn wait(interests: &mut [PollFd<'_>], longest: Duration) -> bool {
    poll(interests, Timespec::try_from(longest).ok().as_ref()).is_ok_and(|ready| ready > 0)
}
