//! Values whose types only their protocol knows.

use std::any::Any;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};

use reparent_scenarios::Term;
use rustc_hash::FxBuildHasher;

use crate::value::{Outcome, Value};

trait AnyValue: Any + Send + Sync {
    fn boxed(&self) -> Box<dyn AnyValue>;
    fn equals(&self, other: &dyn AnyValue) -> bool;
    fn hash_code(&self) -> u64;
}

impl<T: Value> AnyValue for T {
    fn boxed(&self) -> Box<dyn AnyValue> {
        Box::new(self.clone())
    }

    fn equals(&self, other: &dyn AnyValue) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn hash_code(&self) -> u64 {
        FxBuildHasher.hash_one(self)
    }
}

/// A [`Value`] of a hidden type. Asking for it as another type than it was made from panics.
pub struct Erased(Box<dyn AnyValue>);

const MIXED_UP: &str = "a value goes back to the protocol that has made it";

impl Erased {
    /// Hides the type of `value`.
    pub fn new<T: Value>(value: T) -> Erased {
        Erased(Box::new(value))
    }

    /// A reference to the value.
    pub fn get<T: Any>(&self) -> &T {
        (&*self.0 as &dyn Any).downcast_ref().expect(MIXED_UP)
    }

    pub(crate) fn get_mut<T: Any>(&mut self) -> &mut T {
        (&mut *self.0 as &mut dyn Any).downcast_mut().expect(MIXED_UP)
    }

    pub(crate) fn take<T: Any>(self) -> T {
        *(self.0 as Box<dyn Any>).downcast().expect(MIXED_UP)
    }
}

impl Clone for Erased {
    #[inline]
    fn clone(&self) -> Erased {
        Erased(self.0.boxed())
    }
}

impl PartialEq for Erased {
    #[inline]
    fn eq(&self, other: &Erased) -> bool {
        self.0.equals(&*other.0)
    }
}

impl Eq for Erased {}

impl Hash for Erased {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0.hash_code());
    }
}

/// A [`crate::Protocol::Store`].
pub type AnyStore = Erased;
/// A [`crate::Store::Request`].
pub type AnyRequest = Erased;
/// A [`crate::Store::Reply`].
pub type AnyReply = Erased;
/// A [`crate::Store::Session`].
pub type AnySession = Erased;
/// A [`crate::Exchange`].
pub type AnyExchange = Erased;
/// A [`crate::Protocol::Memory`].
pub type AnyMemory = Erased;
/// A [`crate::Protocol::Monitor`].
pub type AnyMonitor = Erased;
/// A [`crate::Monitor::Watch`].
pub type AnyWatch = Erased;

/// An [`Erased`] that displays as its value does.
#[derive(Clone)]
pub struct Displayed {
    /// The value.
    pub value: Erased,
    show: fn(&Erased, &mut fmt::Formatter<'_>) -> fmt::Result,
}

/// A [`crate::Protocol::Op`].
pub type AnyOp = Displayed;

impl Displayed {
    pub(crate) fn new<T: Value + fmt::Display>(value: T) -> Displayed {
        Displayed {
            value: Erased::new(value),
            show: |value, f| fmt::Display::fmt(value.get::<T>(), f),
        }
    }
}

impl PartialEq for Displayed {
    fn eq(&self, other: &Displayed) -> bool {
        self.value == other.value
    }
}

impl Eq for Displayed {}

impl Hash for Displayed {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.value.hash(hasher);
    }
}

impl fmt::Display for Displayed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.show)(&self.value, f)
    }
}

/// A [`crate::Protocol::Outcome`], with what its methods give.
#[derive(Clone, PartialEq, Eq, Hash)]
#[expect(missing_docs)]
pub struct AnyOutcome {
    pub shown: Displayed,
    pub result: Term,
    pub succeeded: bool,
    pub ends_process: bool,
}

impl AnyOutcome {
    pub(crate) fn new<T: Outcome>(outcome: T) -> AnyOutcome {
        AnyOutcome {
            result: outcome.result(),
            succeeded: outcome.succeeded(),
            ends_process: outcome.ends_process(),
            shown: Displayed::new(outcome),
        }
    }
}
