//! Attribute values, from DynamoDB's JSON and back.

use std::collections::BTreeSet;

use reparent_model::dynamo::{Attribute, Item, Name};
use serde_json::{Map, Value, json};

use super::{Result, invalid, unsupported};

pub(crate) type Attributes = Map<String, Value>;

pub(crate) fn read(value: &Value) -> Result<Attribute> {
    let Some((kind, held)) =
        value.as_object().filter(|one| one.len() == 1).into_iter().flatten().next()
    else {
        return invalid(format!("{value} must have exactly one type"));
    };
    Ok(match (&**kind, held) {
        ("S", Value::String(text)) => text.as_str().into(),
        ("N", Value::String(number)) => match number.parse::<i64>() {
            Ok(number) => number.into(),
            Err(_) => return unsupported(format!("the number {number}, only 64-bit integers")),
        },
        ("BOOL", Value::Bool(flag)) => (*flag).into(),
        ("NULL", Value::Bool(true)) => Attribute::Null,
        ("L", Value::Array(all)) => Attribute::List(all.iter().map(read).collect::<Result<_>>()?),
        ("M", Value::Object(all)) => Attribute::Map(read_item(all)?),
        ("SS", Value::Array(all)) => {
            let set: BTreeSet<_> = all.iter().filter_map(Value::as_str).map(Name::from).collect();
            if set.is_empty() || set.len() < all.len() {
                return invalid("a string set needs one string or more, and none twice");
            }
            Attribute::Texts(set.into())
        }
        ("B" | "BS" | "NS", _) => return unsupported(format!("values of type {kind}")),
        _ => return invalid(format!("{value} is no attribute value")),
    })
}

pub(crate) fn read_item(all: &Attributes) -> Result<Item> {
    all.iter().try_fold(Item::default(), |item, (name, value)| Ok(item.with(name, read(value)?)))
}

pub(super) fn write(value: &Attribute) -> Value {
    match value {
        Attribute::Text(text) => json!({ "S": **text }),
        Attribute::Number(number) => json!({ "N": number.to_string() }),
        Attribute::Flag(flag) => json!({ "BOOL": flag }),
        Attribute::Null => json!({ "NULL": true }),
        Attribute::List(all) => json!({ "L": Vec::from_iter(all.iter().map(write)) }),
        Attribute::Map(item) => json!({ "M": write_item(item) }),
        Attribute::Texts(all) => json!({ "SS": Vec::from_iter(all.iter().map(Name::as_str)) }),
        _ => unreachable!("the model has no other type"),
    }
}

pub(crate) fn write_item(item: &Item) -> Value {
    Value::from_iter(item.attributes().map(|(name, value)| (name.as_str(), write(value))))
}
