//! Reading a request.

use std::collections::BTreeMap;

use itertools::Itertools;
use reparent_model::dynamo::{
    Attribute, Comparison, Condition, Consistency, Edit, Item, Key, Name, Operand, Write,
};
use serde::Deserialize;
use serde_json::Value;

use super::reader::Reader;
use super::values::Attributes;
use super::{Layout, Result, invalid, parse, unsupported};

const MAX_READS: usize = 100;
const MAX_WRITES: usize = 25;

/// A request, with nothing left of how it was worded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Describe,
    Get(Key, Reading),
    BatchGet(Vec<Key>, Reading),
    /// `after` is where the last page ended: a sort key of the table or the index, and the item's key.
    Query {
        index: Option<Name>,
        partition: Name,
        prefix: Name,
        reading: Reading,
        after: Option<(Name, Key)>,
    },
    Write(Demand),
    BatchWrite(Vec<Write>),
    Transact(Vec<Demand>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reading {
    pub(super) consistency: Consistency,
    pub(super) projection: Option<Vec<Name>>,
}

/// A write, and what its sender wants back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(super) write: Write,
    pub(super) wants_item: bool,
    /// The attributes of it that are wanted, if not all.
    pub(super) projection: Option<Vec<Name>>,
    pub(super) wants_obstacle: bool,
}

/// The fields of every request that is about items.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fields {
    table_name: Option<String>,
    index_name: Option<String>,
    #[serde(default, alias = "Item")]
    key: Attributes,
    #[serde(default)]
    keys: Vec<Attributes>,
    exclusive_start_key: Option<Attributes>,
    #[serde(default)]
    consistent_read: bool,
    projection_expression: Option<String>,
    #[serde(alias = "KeyConditionExpression")]
    condition_expression: Option<String>,
    update_expression: Option<String>,
    expression_attribute_names: Option<BTreeMap<String, String>>,
    expression_attribute_values: Option<Attributes>,
    return_values: Option<String>,
    return_values_on_condition_check_failure: Option<String>,
}

const READ: &str = "ConsistentRead ProjectionExpression ExpressionAttributeNames";
const WRITE: &str = "TableName ConditionExpression ExpressionAttributeNames \
                     ExpressionAttributeValues ReturnValuesOnConditionCheckFailure";

/// Refuses any field of `body` that is not among the `covered`.
fn refuse_others(body: &Value, covered: &[&str]) -> Result<()> {
    let is_covered =
        |name: &str| covered.iter().flat_map(|fields| fields.split(' ')).contains(&name);
    let other = body.as_object().into_iter().flatten().find(|(name, value)| {
        !is_covered(name) && (*name != "ReturnConsumedCapacity" || **value != "NONE")
    });
    other.map_or(Ok(()), |(name, _)| unsupported(format!("the field {name}")))
}

/// The one field of `body`.
fn only(body: &Value) -> Result<(&String, &Value)> {
    let only = body.as_object().into_iter().flatten().exactly_one();
    only.or_else(|_| invalid(format!("{body} must have exactly one field")))
}

fn refuse_bad_batch<'a>(keys: impl ExactSizeIterator<Item = &'a Key>, most: usize) -> Result<()> {
    match keys.len() {
        count if count == 0 || count > most => invalid(format!("a batch has 1 to {most} items")),
        _ if !keys.into_iter().all_unique() => invalid("a batch names one item twice"),
        _ => Ok(()),
    }
}

impl Fields {
    fn read(layout: &Layout, body: &Value, covered: &[&str]) -> Result<Fields> {
        refuse_others(body, covered)?;
        let fields: Fields = parse(body)?;
        if covered.iter().any(|fields| fields.contains("TableName")) {
            layout.refuse_other_table(fields.table_name.as_deref().unwrap_or_default())?;
        }
        Ok(fields)
    }

    /// Its condition, its edits and its way of reading.
    fn expressions(&self) -> Result<(Condition, Vec<Edit>, Reading)> {
        let (names, values) = (&self.expression_attribute_names, &self.expression_attribute_values);
        let mut reader = Reader::new(names.as_ref(), values.as_ref());
        let condition = self.condition_expression.as_ref().map(|text| reader.condition(text));
        let condition = condition.transpose()?.unwrap_or(Condition::NONE);
        let edits = self.update_expression.as_ref().map(|text| reader.update(text));
        let edits = edits.transpose()?.unwrap_or_default();
        let projection = self.projection_expression.as_ref().map(|text| reader.projection(text));
        let projection = projection.transpose()?;
        reader.finish()?;
        let consistency =
            if self.consistent_read { Consistency::Strong } else { Consistency::Eventual };
        Ok((condition, edits, Reading { consistency, projection }))
    }
}

impl Call {
    pub(crate) fn read(layout: &Layout, operation: &str, body: &Value) -> Result<Call> {
        match operation {
            "DescribeTable" => Fields::read(layout, body, &["TableName"]).map(|_| Call::Describe),
            "GetItem" => {
                let fields = Fields::read(layout, body, &[READ, "TableName Key"])?;
                Ok(Call::Get(layout.key(&fields.key)?, fields.expressions()?.2))
            }
            "BatchGetItem" => {
                let fields = Fields::read(layout, batch(layout, body)?, &[READ, "Keys"])?;
                let keys: Vec<_> = fields.keys.iter().map(|key| layout.key(key)).try_collect()?;
                refuse_bad_batch(keys.iter(), MAX_READS)?;
                Ok(Call::BatchGet(keys.into_iter().sorted().collect(), fields.expressions()?.2))
            }
            "Query" => query(layout, body),
            "PutItem" | "UpdateItem" | "DeleteItem" => {
                let verb = operation.trim_end_matches("Item");
                demand(layout, verb, body, "ReturnValues").map(Call::Write)
            }
            "BatchWriteItem" => {
                let parts: Vec<Value> = parse(batch(layout, body)?)?;
                let mut writes: Vec<_> =
                    parts.iter().map(|part| batched(layout, part)).try_collect()?;
                refuse_bad_batch(writes.iter().map(|write| &write.key), MAX_WRITES)?;
                writes.sort_by_key(|write| write.key.clone());
                Ok(Call::BatchWrite(writes))
            }
            "TransactWriteItems" => {
                refuse_others(body, &["TransactItems ClientRequestToken"])?;
                let part =
                    |part| only(part).and_then(|(verb, body)| demand(layout, verb, body, ""));
                let parts: Vec<Value> = parse(&body["TransactItems"])?;
                parts.iter().map(part).try_collect().map(Call::Transact)
            }
            "CreateTable" => unsupported("a second table"),
            other => unsupported(format!("the operation {other}")),
        }
    }
}

/// What a batch asks of the table.
fn batch<'a>(layout: &Layout, body: &'a Value) -> Result<&'a Value> {
    refuse_others(body, &["RequestItems"])?;
    let (table, asked) = only(&body["RequestItems"])?;
    layout.refuse_other_table(table).map(|()| asked)
}

fn batched(layout: &Layout, part: &Value) -> Result<Write> {
    match only(part)? {
        (verb, body) if verb == "PutRequest" => {
            let (key, item) = layout.split(&Fields::read(layout, body, &["Item"])?.key)?;
            Ok(Write::put(key, item))
        }
        (verb, body) if verb == "DeleteRequest" => {
            layout.key(&Fields::read(layout, body, &["Key"])?.key).map(Write::delete)
        }
        (other, _) => invalid(format!("a batch cannot have a {other}")),
    }
}

fn query(layout: &Layout, body: &Value) -> Result<Call> {
    let specific =
        "TableName IndexName KeyConditionExpression ExpressionAttributeValues ExclusiveStartKey";
    let fields = Fields::read(layout, body, &[READ, specific])?;
    let index = fields.index_name.as_deref().map(|name| layout.index(name)).transpose()?;
    let (condition, _, reading) = fields.expressions()?;
    if let Some(index) = index {
        let is_held = |name: &Name| layout.is_key(name) || index.keys.iter().any(|key| key == name);
        if fields.consistent_read {
            return invalid("a global index has no consistent reads");
        } else if !index.is_whole && !reading.projection.iter().flatten().all(is_held) {
            return invalid("the index does not project every attribute that is asked for");
        }
    }
    let [partition_key, sort_key] = index.map_or(&layout.keys, |index| &index.keys);
    let (mut partition, mut prefix) = (None, None);
    for part in if let Condition::All(parts) = condition { parts } else { vec![condition] } {
        let (slot, name, text) = match part {
            Condition::Compare(name, Comparison::Equal, Attribute::Text(text))
                if name == partition_key && partition.is_none() =>
            {
                (&mut partition, name, text)
            }
            Condition::BeginsWith(name, text) if name == sort_key && prefix.is_none() => {
                (&mut prefix, name, text)
            }
            _ => return unsupported("a key condition other than `=` and then begins_with"),
        };
        layout.refuse_bad_key(&name, Some(&text.clone().into()))?;
        *slot = Some(text);
    }
    let Some(partition) = partition else { return invalid("a query needs a partition key") };
    let after = fields.exclusive_start_key.as_ref().map(|attributes| {
        let (key, item) = layout.split(attributes)?;
        let sort = layout.join(&key, &item).text(sort_key).cloned();
        sort.map_or_else(|| invalid("the start key lacks the sort key"), |sort| Ok((sort, key)))
    });
    let (index, after) = (fields.index_name.map(Name::from), after.transpose()?);
    Ok(Call::Query { index, partition, prefix: prefix.unwrap_or_default(), reading, after })
}

fn demand(layout: &Layout, verb: &str, body: &Value, more: &str) -> Result<Demand> {
    let specific = match verb {
        "Put" => "Item",
        "Update" => "Key UpdateExpression",
        "Delete" | "ConditionCheck" => "Key",
        other => return invalid(format!("a transaction cannot have a {other}")),
    };
    let fields = Fields::read(layout, body, &[WRITE, specific, more])?;
    let (condition, edits, _) = fields.expressions()?;
    for edit in &edits {
        match edit {
            _ if layout.is_key(edit.attribute()) => return invalid("an update changes the key"),
            Edit::Set(name, value) => layout.refuse_bad_key(name, Some(value))?,
            Edit::Remove(_) => {}
            Edit::Compute(name, operand) => {
                layout.refuse_bad_key(name, default_of(name, operand))?
            }
            computed => layout.refuse_bad_key(computed.attribute(), None)?,
        }
    }
    let edited = Vec::from_iter(edits.iter().map(|edit| edit.attribute().clone()));
    let is_in_transaction = more.is_empty();
    let mut write = match verb {
        "Put" => layout.split(&fields.key).map(|(key, item)| Write::put(key, item))?,
        "Update" if edits.is_empty() && is_in_transaction => return invalid("an update is empty"),
        "Update" => Write::update(layout.key(&fields.key)?, edits),
        "Delete" => Write::delete(layout.key(&fields.key)?),
        _ if condition == Condition::NONE => return invalid("a check has no condition"),
        _ => Write::check(layout.key(&fields.key)?, Condition::NONE),
    };
    write.condition = settle_keys(layout, &layout.join(&write.key, &Item::default()), condition);
    let returns = fields.return_values.as_deref().unwrap_or("NONE");
    match (returns, verb) {
        ("NONE" | "ALL_OLD", _) | ("ALL_NEW" | "UPDATED_NEW" | "UPDATED_OLD", "Update") => {}
        _ => return invalid(format!("this write cannot return {returns}")),
    }
    write.returns_old = returns.ends_with("OLD");
    let wants_obstacle = match fields.return_values_on_condition_check_failure.as_deref() {
        None | Some("NONE") => false,
        Some("ALL_OLD") => true,
        Some(other) => return invalid(format!("a failed condition cannot return {other}")),
    };
    let projection = returns.starts_with("UPDATED").then_some(edited);
    Ok(Demand { write, wants_item: returns != "NONE", projection, wants_obstacle })
}

/// The value in `if_not_exists(name, value)`.
fn default_of<'a>(name: &Name, operand: &'a Operand) -> Option<&'a Attribute> {
    match operand {
        Operand::Value(value) => Some(value),
        Operand::IfAbsent(read, otherwise) if read == name => default_of(name, otherwise),
        _ => None,
    }
}

/// The model's items do not hold their keys. What is asked of a `key` is true of an item that
/// exists, or of none.
fn settle_keys(layout: &Layout, key: &Item, condition: Condition) -> Condition {
    let settle = |part| settle_keys(layout, key, part);
    match condition {
        Condition::Has(ref name)
        | Condition::Compare(ref name, ..)
        | Condition::BeginsWith(ref name, _)
            if layout.is_key(name) =>
        {
            if condition.holds(Some(key)) {
                Condition::Exists
            } else {
                Condition::Any(Vec::new())
            }
        }
        Condition::Not(part) => Condition::Not(settle(*part).into()),
        Condition::All(parts) => Condition::All(parts.into_iter().map(settle).collect()),
        Condition::Any(parts) => Condition::Any(parts.into_iter().map(settle).collect()),
        other => other,
    }
}
