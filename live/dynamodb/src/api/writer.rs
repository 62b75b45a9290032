//! The model's conditions and edits, written as expressions.

use itertools::Itertools;
use reparent_model::dynamo::{Attribute, Comparison, Condition, Edit};
use serde_json::Value;

use super::values::{self, Attributes};

/// Writes the expressions of one request, which share their placeholders. No name or value is ever part of their text.
#[derive(Default)]
pub(crate) struct Writer {
    names: Attributes,
    values: Attributes,
}

/// The attributes that hold an item's key, in a table of ours.
pub(crate) const KEYS: [&str; 2] = ["_partition", "_sort"];

impl Writer {
    pub(crate) fn name(&mut self, name: &str) -> String {
        let placeholder = format!("#n{}", self.names.len());
        self.names.insert(placeholder.clone(), name.into());
        placeholder
    }

    fn value(&mut self, attribute: &Attribute) -> String {
        let placeholder = format!(":v{}", self.values.len());
        self.values.insert(placeholder.clone(), values::write(attribute));
        placeholder
    }

    /// The `request` with the placeholders. DynamoDB refuses an empty map of them, and an emulator may refuse a null.
    pub(crate) fn finish(self, mut request: Value) -> Value {
        request["ExpressionAttributeNames"] = (!self.names.is_empty()).then_some(self.names).into();
        request["ExpressionAttributeValues"] =
            (!self.values.is_empty()).then_some(self.values).into();
        request.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null()));
        request
    }

    pub(crate) fn condition(&mut self, condition: &Condition) -> String {
        match condition {
            Condition::Exists => format!("attribute_exists({})", self.name(KEYS[0])),
            Condition::Has(name) => format!("attribute_exists({})", self.name(name)),
            Condition::Compare(name, comparison, value) => {
                let sign = match comparison {
                    Comparison::Equal => "=",
                    Comparison::Below => "<",
                    Comparison::AtMost => "<=",
                    Comparison::AtLeast => ">=",
                    _ => unreachable!("the model has no other comparison"),
                };
                format!("{} {sign} {}", self.name(name), self.value(value))
            }
            Condition::BeginsWith(name, prefix) => {
                format!("begins_with({}, {})", self.name(name), self.value(&prefix.clone().into()))
            }
            Condition::Not(part) => format!("NOT ({})", self.condition(part)),
            Condition::All(parts) if parts.is_empty() => {
                self.condition(&Condition::Exists.or(Condition::absent()))
            }
            Condition::Any(parts) if parts.is_empty() => {
                self.condition(&Condition::Exists.and(Condition::absent()))
            }
            Condition::All(parts) => self.join(parts, " AND "),
            Condition::Any(parts) => self.join(parts, " OR "),
            _ => unreachable!("the model has no other condition"),
        }
    }

    /// DynamoDB refuses redundant parentheses.
    fn join(&mut self, parts: &[Condition], operator: &str) -> String {
        match parts {
            [only] => self.condition(only),
            _ => parts.iter().map(|part| format!("({})", self.condition(part))).join(operator),
        }
    }

    pub(crate) fn update(&mut self, edits: &[Edit]) -> Option<String> {
        let clause = |edit: &Edit| match edit {
            Edit::Set(name, value) => {
                ("SET", format!("{} = {}", self.name(name), self.value(value)))
            }
            Edit::Add(name, amount) => {
                ("ADD", format!("{} {}", self.name(name), self.value(&(*amount).into())))
            }
            other => ("REMOVE", self.name(other.attribute())),
        };
        let clauses = edits.iter().map(clause).into_group_map().into_iter().sorted();
        let text = clauses.map(|(verb, parts)| format!("{verb} {}", parts.join(", "))).join(" ");
        Some(text).filter(|text| !text.is_empty())
    }
}
