//! A table of ours at a real endpoint, which takes the requests of the store model.

mod address;
mod transport;

use itertools::Itertools;
use reparent_model::dynamo::{
    Action, Attribute, Condition, Failure, Item, Key, Name, Reason, Reply, Response, Schema, Write,
};
use reparent_scenarios::Error;
use serde_json::{Value, json};

pub use self::address::Address;
use self::transport::{Answer, Transport, failed, kind};
use crate::api::values::{read_item, write_item};
use crate::api::writer::{KEYS, Writer};

/// No key of DynamoDB's may be empty, and the model's may. So each gets this in front.
const MARK: &str = "#";
const NOT_FOUND: &str = "ResourceNotFoundException";

pub struct Remote {
    transport: Transport,
    pub table: String,
}

fn marked(text: &str) -> Attribute {
    format!("{MARK}{text}").as_str().into()
}

fn keyed(key: &Key, item: &Item) -> Value {
    write_item(&item.clone().with(KEYS[0], marked(&key.partition)).with(KEYS[1], marked(&key.sort)))
}

fn entry(attributes: &Value) -> Result<(Key, Item), Error> {
    let read = || {
        let item = read_item(attributes.as_object()?).ok()?;
        let [partition, sort] = KEYS.map(|name| item.text(name)?.strip_prefix(MARK));
        let key = Key::new(partition?, sort?);
        Some((key, KEYS.iter().fold(item, |item, name| item.with_optional(name, None::<Name>))))
    };
    read().ok_or_else(|| {
        Error::new(format!("the endpoint returns an item that was never written: {attributes}"))
    })
}

fn item(attributes: &Value) -> Result<Option<Item>, Error> {
    let is_there = attributes.as_object().is_some_and(|all| !all.is_empty());
    is_there.then(|| Ok(entry(attributes)?.1)).transpose()
}

fn entries(page: &Value) -> Result<Vec<(Key, Item)>, Error> {
    page["Items"].as_array().into_iter().flatten().map(entry).collect()
}

/// An index's name must be at least three characters of ASCII.
fn index_name(position: usize) -> String {
    format!("index-{position}")
}

impl Remote {
    pub fn new(address: &Address, table: String) -> Remote {
        Remote { transport: Transport::new(address), table }
    }

    async fn send(&self, operation: &str, mut request: Value) -> Result<Answer, Error> {
        request["TableName"] = self.table.as_str().into();
        self.transport.send(operation, request).await
    }

    /// Whether the table is there, and ready.
    pub async fn is_active(&self) -> Result<bool, Error> {
        match self.send("DescribeTable", json!({})).await? {
            Ok(found) => Ok(found["Table"]["TableStatus"] == "ACTIVE"),
            Err(error) if kind(&error) == NOT_FOUND => Ok(false),
            Err(error) => Err(failed(error)),
        }
    }

    /// The inner error is a refusal, after which no table is there. After the outer one, there may be.
    pub async fn create(&self, schema: &Schema) -> Result<Result<(), Error>, Error> {
        let key = |names: [&str; 2]| {
            let parts = names.into_iter().dedup().zip(["HASH", "RANGE"]);
            Value::from_iter(
                parts.map(|(name, kind)| json!({ "AttributeName": name, "KeyType": kind })),
            )
        };
        let indexes = Vec::from_iter(schema.indexes().enumerate().map(|(position, [_, by, order])| {
            let (name, projection) = (index_name(position), json!({ "ProjectionType": "KEYS_ONLY" }));
            json!({ "IndexName": name, "KeySchema": key([by, order]), "Projection": projection })
        }));
        let names = schema.indexes().flat_map(|[_, by, order]| [by.as_str(), order]).chain(KEYS);
        let attributes =
            names.unique().map(|name| json!({ "AttributeName": name, "AttributeType": "S" }));
        let request = json!({
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": key(KEYS),
            "AttributeDefinitions": Value::from_iter(attributes),
            "GlobalSecondaryIndexes": (!indexes.is_empty()).then_some(indexes),
        });
        Ok(self
            .send("CreateTable", Writer::default().finish(request))
            .await?
            .map(drop)
            .map_err(failed))
    }

    pub async fn delete(&self) -> Result<(), Error> {
        let error = self.send("DeleteTable", json!({})).await?.err();
        error.filter(|error| kind(error) != NOT_FOUND).map_or(Ok(()), |error| Err(failed(error)))
    }

    pub async fn get(
        &self,
        key: &Key,
        is_strong: bool,
        projection: Option<&[Name]>,
    ) -> Result<Option<Item>, Error> {
        let mut writer = Writer::default();
        let wanted = |names: &[Name]| {
            names.iter().map(Name::as_str).chain(KEYS).map(|name| writer.name(name)).join(", ")
        };
        let request = json!({
            "Key": keyed(key, &Item::default()),
            "ConsistentRead": is_strong,
            "ProjectionExpression": projection.map(wanted),
        });
        item(&self.send("GetItem", writer.finish(request)).await?.map_err(failed)?["Item"])
    }

    async fn page(&self, condition: &Condition, mut request: Value) -> Result<Value, Error> {
        let mut writer = Writer::default();
        request["KeyConditionExpression"] = writer.condition(condition).into();
        self.send("Query", writer.finish(request)).await?.map_err(failed)
    }

    pub async fn query(
        &self,
        partition: &Name,
        is_strong: bool,
        after: Option<&Name>,
        limit: Option<usize>,
    ) -> Result<Response, Error> {
        let start =
            after.map(|sort| keyed(&Key::new(partition.clone(), sort.clone()), &Item::default()));
        let request =
            json!({ "ConsistentRead": is_strong, "ExclusiveStartKey": start, "Limit": limit });
        let page = self.page(&Condition::equal(KEYS[0], marked(partition)), request).await?;
        let items = entries(&page)?;
        // At the limit DynamoDB always gives a key to go on from, and an emulator may not.
        let goes_on = !page["LastEvaluatedKey"].is_null() || limit == Some(items.len());
        let next = items.last().filter(|_| goes_on).map(|(last, _)| last.sort.clone());
        Ok(Response::Page { next, items })
    }

    pub async fn query_index(
        &self,
        schema: &Schema,
        [index, partition, prefix]: [&Name; 3],
        after: Option<&(Name, Key)>,
    ) -> Result<Response, Error> {
        let found = schema.indexes().find_position(|[name, ..]| *name == index);
        let (position, [_, by, order]) =
            found.ok_or_else(|| Error::new(format!("there is no index `{index}`")))?;
        let mut parts = vec![Condition::equal(by, partition.clone())];
        parts.extend(
            (!prefix.is_empty() && by != order)
                .then(|| Condition::BeginsWith(order.clone(), prefix.clone())),
        );
        let start = |(sort, key): &(Name, Key)| {
            keyed(key, &Item::default().with(by, partition.clone()).with(order, sort.clone()))
        };
        let request =
            json!({ "IndexName": index_name(position), "ExclusiveStartKey": after.map(start) });
        let page = self.page(&Condition::All(parts), request).await?;
        let place =
            |(key, listed): (Key, Item)| (listed.text(order).cloned().unwrap_or_default(), key);
        // DynamoDB promises no order among entries with one sort key.
        let found =
            entries(&page)?.into_iter().map(place).filter(|(sort, _)| sort.starts_with(&**prefix));
        let last = Some(&page["LastEvaluatedKey"]).filter(|last| !last.is_null());
        let next = last.map(entry).transpose()?.map(|last| place(last).into());
        Ok(Response::Keys { keys: found.sorted().map(|(_, key)| key).collect(), next })
    }

    /// The kind of a write, and its fields. They are the same alone and in a transaction.
    fn fields(&self, write: &Write) -> (&'static str, Value) {
        let (mut writer, key) = (Writer::default(), keyed(&write.key, &Item::default()));
        let (kind, mut fields) = match &write.action {
            Action::Put(new) => ("Put", json!({ "Item": keyed(&write.key, new) })),
            Action::Update(edits) => {
                ("Update", json!({ "Key": key, "UpdateExpression": writer.update(edits) }))
            }
            Action::Delete => ("Delete", json!({ "Key": key })),
            Action::Check => ("ConditionCheck", json!({ "Key": key })),
        };
        if write.condition != Condition::NONE || write.action == Action::Check {
            fields["ConditionExpression"] = writer.condition(&write.condition).into();
        }
        fields["TableName"] = self.table.as_str().into();
        fields["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD".into();
        (kind, writer.finish(fields))
    }

    pub async fn write(&self, write: &Write) -> Result<Reply, Error> {
        let (kind, mut request) = self.fields(write);
        match write.action {
            Action::Check => {
                return Err(Error::new("only a transaction can carry a condition check"));
            }
            Action::Update(_) => request["ReturnValues"] = "ALL_NEW".into(),
            _ => {}
        }
        match (self.send(&format!("{kind}Item"), request).await?, &write.action) {
            (Ok(_), Action::Put(new)) => Ok(Ok(Response::Written(Some(new.clone())))),
            (Ok(result), _) => Ok(Ok(Response::Written(item(&result["Attributes"])?))),
            (Err(error), _) => failure(error).map(Err),
        }
    }

    pub async fn transact(&self, writes: &[Write]) -> Result<Reply, Error> {
        let parts = writes
            .iter()
            .map(|write| self.fields(write))
            .map(|(kind, fields)| json!({ kind: fields }));
        let request = json!({ "TransactItems": Value::from_iter(parts) });
        match self.transport.send("TransactWriteItems", request).await? {
            Ok(_) => Ok(Ok(Response::Committed)),
            Err(error) => failure(error).map(Err),
        }
    }

    pub async fn scan(&self) -> Result<Vec<(Key, Item)>, Error> {
        let (mut all, mut request) = (Vec::new(), json!({ "ConsistentRead": true }));
        loop {
            let mut page = self.send("Scan", request.clone()).await?.map_err(failed)?;
            all.extend(entries(&page)?);
            match page["LastEvaluatedKey"].take() {
                Value::Null => return Ok(all),
                last => request["ExclusiveStartKey"] = last,
            }
        }
    }
}

/// The failure that an error stands for, if the model has one.
fn failure(error: Value) -> Result<Failure, Error> {
    let mut reasons = Vec::new();
    match kind(&error) {
        "ConditionalCheckFailedException" => reasons.push(Reason::Failed(item(&error["Item"])?)),
        "TransactionConflictException" => return Ok(Failure::Conflict),
        "TransactionCanceledException" => {
            for reason in error["CancellationReasons"].as_array().into_iter().flatten() {
                reasons.push(match reason["Code"].as_str() {
                    Some("None") | None => Reason::Held,
                    Some("ConditionalCheckFailed") => Reason::Failed(item(&reason["Item"])?),
                    Some("TransactionConflict") => return Ok(Failure::Conflict),
                    Some(_) => return Err(failed(error)),
                });
            }
        }
        _ => return Err(failed(error)),
    }
    Ok(Failure::Refused(reasons))
}
