//! A table's keys and indexes, from `CreateTable`.

use reparent_model::dynamo::{Attribute, Change, Item, Key, Name, Schema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::values::{Attributes, read_item, write_item};
use super::{Rejection, Result, invalid, parse, unsupported};

#[derive(Debug)]
pub(crate) struct Layout {
    pub(super) name: String,
    /// The attributes of the partition key and the sort key.
    pub(super) keys: [String; 2],
    indexes: Vec<Index>,
    /// Every attribute that is part of a key, of the table or of an index.
    key_attributes: Vec<String>,
    pub(super) description: Value,
}

#[derive(Debug)]
pub(super) struct Index {
    name: String,
    pub(super) keys: [String; 2],
    pub(super) is_whole: bool,
}

/// Its other fields change no answer that the model gives.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Definition {
    table_name: String,
    key_schema: Vec<Part>,
    attribute_definitions: Vec<Part>,
    #[serde(default)]
    global_secondary_indexes: Vec<IndexDefinition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct IndexDefinition {
    index_name: String,
    key_schema: Vec<Part>,
    projection: Value,
}

#[derive(Deserialize)]
struct Part {
    #[serde(rename = "AttributeName")]
    name: String,
    #[serde(rename = "KeyType", alias = "AttributeType")]
    kind: String,
}

fn pair(parts: &[Part]) -> Result<[String; 2]> {
    match parts {
        [partition, sort] if partition.kind == "HASH" && sort.kind == "RANGE" => {
            Ok([partition, sort].map(|part| part.name.clone()))
        }
        _ => unsupported("a key that is not a partition key and a sort key"),
    }
}

impl Layout {
    pub(super) fn read(body: &Value) -> Result<Layout> {
        let definition: Definition = parse(body)?;
        if let Some(part) = definition.attribute_definitions.iter().find(|part| part.kind != "S") {
            return unsupported(format!("a key that is not a string, as `{}` is not", part.name));
        }
        let index = |index: &IndexDefinition| {
            let is_whole = match index.projection["ProjectionType"].as_str() {
                Some("ALL") => true,
                Some("KEYS_ONLY") => false,
                _ => return unsupported(format!("the projection {}", index.projection)),
            };
            Ok(Index { name: index.index_name.clone(), keys: pair(&index.key_schema)?, is_whole })
        };
        let mut description = body.clone();
        description["TableStatus"] = "ACTIVE".into();
        Ok(Layout {
            keys: pair(&definition.key_schema)?,
            indexes: definition
                .global_secondary_indexes
                .iter()
                .map(index)
                .collect::<Result<_>>()?,
            key_attributes: definition
                .attribute_definitions
                .into_iter()
                .map(|index| index.name)
                .collect(),
            name: definition.table_name,
            description,
        })
    }

    pub(crate) fn schema(&self) -> Schema {
        self.indexes.iter().fold(Schema::default(), |schema, index| {
            let Index { name, keys: [partition, sort], is_whole } = index;
            schema.index(name, partition, sort).projecting(*is_whole)
        })
    }

    pub(super) fn refuse_other_table(&self, name: &str) -> Result<()> {
        if name == self.name { Ok(()) } else { Err(Rejection::NoTable(name.into())) }
    }

    pub(super) fn index(&self, name: &str) -> Result<&Index> {
        match self.indexes.iter().find(|index| index.name == name) {
            None => unsupported(format!("`{name}`, which is no global index")),
            Some(index) if index.keys.iter().any(|key| self.is_key(key)) => {
                unsupported(format!("`{name}`, an index on one of the table's key attributes"))
            }
            Some(index) => Ok(index),
        }
    }

    pub(super) fn is_key(&self, name: &str) -> bool {
        self.keys.iter().any(|key| key == name)
    }

    /// Refuses a `value` that a key of the table or of an index cannot have. `None` is one that is
    /// not known before the write.
    pub(super) fn refuse_bad_key(&self, name: &str, value: Option<&Attribute>) -> Result<()> {
        match value {
            _ if !self.key_attributes.iter().any(|key| key == name) => Ok(()),
            Some(Attribute::Text(text)) if !text.is_empty() => Ok(()),
            Some(_) => {
                invalid(format!("`{name}` is a key, and must be a string that is not empty"))
            }
            None => unsupported(format!("a computed value for the key `{name}`")),
        }
    }

    /// An item's key, and the rest of it.
    pub(super) fn split(&self, attributes: &Attributes) -> Result<(Key, Item)> {
        let item = read_item(attributes)?;
        item.attributes().try_for_each(|(name, value)| self.refuse_bad_key(name, Some(value)))?;
        let [Some(partition), Some(sort)] =
            self.keys.each_ref().map(|name| item.text(name).cloned())
        else {
            return invalid("the key does not match the table's");
        };
        let rest = self.keys.iter().fold(item, |item, name| item.with_optional(name, None::<Name>));
        Ok((Key::new(partition, sort), rest))
    }

    pub(crate) fn key(&self, attributes: &Attributes) -> Result<Key> {
        match attributes.len() {
            2 => Ok(self.split(attributes)?.0),
            _ => invalid("the key does not match the table's"),
        }
    }

    /// An item with its key among its attributes.
    pub(super) fn join(&self, key: &Key, item: &Item) -> Item {
        let [partition, sort] = &self.keys;
        item.clone().with(partition, key.partition.clone()).with(sort, key.sort.clone())
    }

    /// A record of the stream, as a Lambda function is given it.
    pub(crate) fn record(&self, Change { key, before, after, .. }: &Change) -> Value {
        let image =
            |item: &Option<Item>| write_item(&self.join(key, &item.clone().unwrap_or_default()));
        json!({
            "eventName": "MODIFY",
            "dynamodb": { "Keys": image(&None), "OldImage": image(before), "NewImage": image(after) },
        })
    }
}
