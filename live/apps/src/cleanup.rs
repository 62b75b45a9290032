//! Servers, databases and processes that must be gone when the command ends, however it ends.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

type Removal = Box<dyn FnOnce() + Send>;

static PENDING: Mutex<BTreeMap<u64, Removal>> = Mutex::new(BTreeMap::new());

/// Runs its removal when it is dropped, unless [`clean_up`] has.
pub struct Cleanup(u64);

impl Cleanup {
    pub fn new(removal: impl FnOnce() + Send + 'static) -> Cleanup {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        PENDING.lock().insert(id, Box::new(removal));
        Cleanup(id)
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // The lock is held meanwhile, so that the process cannot exit halfway through a removal.
        let mut pending = PENDING.lock();
        pending.remove(&self.0).into_iter().for_each(|removal| removal());
    }
}

/// Removes all that is left, newest first, and exits the process with this code.
pub fn clean_up(code: i32) -> ! {
    let mut pending = PENDING.lock();
    while let Some((_, removal)) = pending.pop_last() {
        removal();
    }
    std::process::exit(code)
}
