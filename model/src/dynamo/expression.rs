//! Condition and update expressions.

use std::cmp::Ordering;
use std::mem::discriminant;

use super::{Attribute, Item, Name};

/// A condition on the item that a write is about to change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Condition {
    /// The item exists: `attribute_exists` of its key.
    Exists,
    /// The item has this attribute.
    Has(Name),
    /// The attribute is there, has the value's type, and compares so with it.
    Compare(Name, Comparison, Attribute),
    /// The opposite.
    Not(Box<Condition>),
    /// All hold.
    All(Vec<Condition>),
    /// At least one holds.
    Any(Vec<Condition>),
}

/// How an attribute must compare with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Comparison {
    /// `=`
    Equal,
    /// `<`
    Below,
    /// `<=`
    AtMost,
    /// `>=`
    AtLeast,
}

impl Condition {
    /// No condition.
    pub const NONE: Condition = Condition::All(Vec::new());

    /// The item does not exist.
    pub fn absent() -> Self {
        Condition::Not(Box::new(Condition::Exists))
    }

    /// `attribute_not_exists(name)`
    pub fn lacks(name: &str) -> Self {
        Condition::Not(Box::new(Condition::Has(name.into())))
    }

    /// `name = value`
    pub fn equal(name: &str, value: impl Into<Attribute>) -> Self {
        Condition::Compare(name.into(), Comparison::Equal, value.into())
    }

    /// `name <> value`, which a missing attribute satisfies.
    pub fn differs(name: &str, value: impl Into<Attribute>) -> Self {
        Condition::Not(Box::new(Condition::equal(name, value)))
    }

    /// `name < value`
    pub fn below(name: &str, value: impl Into<Attribute>) -> Self {
        Condition::Compare(name.into(), Comparison::Below, value.into())
    }

    /// `name <= value`
    pub fn at_most(name: &str, value: impl Into<Attribute>) -> Self {
        Condition::Compare(name.into(), Comparison::AtMost, value.into())
    }

    /// `name >= value`
    pub fn at_least(name: &str, value: impl Into<Attribute>) -> Self {
        Condition::Compare(name.into(), Comparison::AtLeast, value.into())
    }

    /// `self AND other`
    #[must_use]
    pub fn and(self, other: Condition) -> Self {
        Condition::All(vec![self, other])
    }

    /// `self OR other`
    #[must_use]
    pub fn or(self, other: Condition) -> Self {
        Condition::Any(vec![self, other])
    }

    pub(super) fn holds(&self, item: Option<&Item>) -> bool {
        let attribute = |name: &str| item.and_then(|item| item.get(name));
        match self {
            Condition::Exists => item.is_some(),
            Condition::Has(name) => attribute(name).is_some(),
            Condition::Compare(name, comparison, value) => attribute(name)
                .filter(|stored| discriminant(*stored) == discriminant(value))
                .is_some_and(|stored| comparison.accepts(stored.cmp(value))),
            Condition::Not(condition) => !condition.holds(item),
            Condition::All(conditions) => conditions.iter().all(|condition| condition.holds(item)),
            Condition::Any(conditions) => conditions.iter().any(|condition| condition.holds(item)),
        }
    }
}

impl Comparison {
    fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Comparison::Equal => ordering.is_eq(),
            Comparison::Below => ordering.is_lt(),
            Comparison::AtMost => ordering.is_le(),
            Comparison::AtLeast => ordering.is_ge(),
        }
    }
}

/// One clause of an update.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Edit {
    /// `SET name = value`
    Set(Name, Attribute),
    /// `REMOVE name`
    Remove(Name),
    /// `ADD name amount`. A missing attribute counts as 0.
    Add(Name, i64),
}

impl Edit {
    /// `SET name = value`
    pub fn set(name: &str, value: impl Into<Attribute>) -> Self {
        Edit::Set(name.into(), value.into())
    }

    /// Sets the attribute if there is a value, and removes it if not.
    pub fn set_or_remove(name: &str, value: Option<impl Into<Attribute>>) -> Self {
        value.map_or_else(|| Edit::Remove(name.into()), |value| Edit::set(name, value))
    }

    /// `ADD name amount`
    pub fn add(name: &str, amount: i64) -> Self {
        Edit::Add(name.into(), amount)
    }

    /// The attribute it changes.
    pub fn attribute(&self) -> &Name {
        match self {
            Edit::Set(name, _) | Edit::Remove(name) | Edit::Add(name, _) => name,
        }
    }

    /// The edited item, or why DynamoDB would refuse the edit.
    pub(super) fn apply(&self, item: Item) -> Result<Item, &'static str> {
        let value = match (self, item.get(self.attribute())) {
            (Edit::Set(_, value), _) => Some(value.clone()),
            (Edit::Remove(_), _) => None,
            (Edit::Add(_, amount), None) => Some(Attribute::Number(*amount)),
            (Edit::Add(_, amount), Some(Attribute::Number(stored))) => {
                Some(stored.checked_add(*amount).ok_or("a number overflows")?.into())
            }
            (Edit::Add(..), Some(_)) => return Err("ADD needs a number attribute"),
        };
        Ok(item.with_optional(self.attribute(), value))
    }
}
