//! What several threads share under one lock, which each gives up while it waits for a process or a server.

use std::ops::{Deref, DerefMut};

use parking_lot::MutexGuard;

trait Guard<Part> {
    fn part(&self) -> &Part;
    fn part_mut(&mut self) -> &mut Part;
    fn release_during(&mut self, work: &mut dyn FnMut());
}

impl<Part, Whole: AsRef<Part> + AsMut<Part>> Guard<Part> for MutexGuard<'_, Whole> {
    fn part(&self) -> &Part {
        (**self).as_ref()
    }

    fn part_mut(&mut self) -> &mut Part {
        (**self).as_mut()
    }

    fn release_during(&mut self, work: &mut dyn FnMut()) {
        MutexGuard::unlocked(self, work);
    }
}

/// One part of what a lock guards.
pub struct Locked<'a, Part>(&'a mut dyn Guard<Part>);

impl<'a, Part> Locked<'a, Part> {
    pub fn new(guard: &'a mut MutexGuard<'_, impl AsRef<Part> + AsMut<Part>>) -> Self {
        Locked(guard)
    }

    /// Does `work` while other threads may change all that the lock guards.
    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (mut work, mut result) = (Some(work), None);
        self.0.release_during(&mut || result = work.take().map(|work| work()));
        result.expect("the work has been done")
    }
}

impl<Part> Deref for Locked<'_, Part> {
    type Target = Part;

    fn deref(&self) -> &Part {
        self.0.part()
    }
}

impl<Part> DerefMut for Locked<'_, Part> {
    fn deref_mut(&mut self) -> &mut Part {
        self.0.part_mut()
    }
}
