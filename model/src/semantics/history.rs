//! The answers that an operation has had, and runs that are kept suspended at the end of long ones.

use std::cell::RefCell;
use std::sync::Arc;

use super::state::{ContinuationId, MemoryId, ReplyId};
use crate::channel::Answer;
use crate::operation::Operation;

/// A shorter history is run again from its start.
const LONG: usize = 64;
const MAX_SUSPENDED: usize = 8;

/// A clone shares the answers.
#[derive(Clone)]
pub(super) struct History {
    pub(super) call: usize,
    pub(super) memory: MemoryId,
    pub(super) length: usize,
    last: Option<Arc<Link>>,
}

pub(super) struct Link {
    earlier: Option<Arc<Link>>,
    /// Where the operation stood when it had the answer.
    pub(super) at: ContinuationId,
    pub(super) answer: Answer<ReplyId>,
}

thread_local! {
    /// An operation cannot move to another thread. Without these, one of n steps would take n² to explore.
    static SUSPENDED: RefCell<Vec<(Arc<Link>, Operation<'static>)>> = const { RefCell::new(Vec::new()) };
}

impl History {
    pub(super) fn new(call: usize, memory: MemoryId) -> History {
        History { call, memory, length: 0, last: None }
    }

    pub(super) fn then(&self, at: ContinuationId, answer: &Answer<ReplyId>) -> History {
        let link = Link { earlier: self.last.clone(), at, answer: answer.clone() };
        History { length: self.length + 1, last: Some(link.into()), ..*self }
    }

    /// The first comes first.
    pub(super) fn answers(&self) -> Vec<&Link> {
        let back = std::iter::successors(self.last.as_deref(), |link| link.earlier.as_deref());
        let mut all = Vec::from_iter(back);
        all.reverse();
        all
    }

    /// A run that has had all but the last answer, if one is kept, and that answer.
    pub(super) fn take_suspended(&self) -> Option<(Operation<'static>, &Link)> {
        let last = self.last.as_deref().filter(|_| self.length > LONG)?;
        SUSPENDED.with_borrow_mut(|all| {
            let earlier = last.earlier.as_ref()?;
            let found = all.iter().position(|(link, _)| Arc::ptr_eq(link, earlier))?;
            Some((all.remove(found).1, last))
        })
    }

    /// Keeps a run that has had all the answers, if they are many.
    pub(super) fn suspend(&self, operation: Operation<'static>) {
        if let Some(last) = self.last.clone().filter(|_| self.length >= LONG) {
            SUSPENDED.with_borrow_mut(|all| {
                all.push((last, operation));
                all.drain(..all.len().saturating_sub(MAX_SUSPENDED));
            });
        }
    }
}

/// Ends this thread's runs, which keep their protocol alive, and with it any real client's processes.
pub(super) fn drop_suspended() {
    _ = SUSPENDED.try_with(RefCell::take);
}
