//! Asking the model, and wording its answer as DynamoDB does.

use reparent_model::dynamo::{
    self, Action, Failure, Item, Key, Name, Reason, Request, Response, Write,
};
use serde_json::{Value, json};

use super::Layout;
use super::call::{Call, Demand, Reading};
use super::values::write_item;

const CONDITION_FAILED: &str = "The conditional request failed";
const IN_TRANSACTION: &str = "Transaction is ongoing for the item";

/// An HTTP reply.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reply {
    /// Its status code.
    pub status: u16,
    /// Its JSON.
    pub body: String,
}

impl Reply {
    pub(super) fn ok(body: &Value) -> Reply {
        Reply { status: 200, body: body.to_string() }
    }

    pub(crate) fn error(kind: &str, message: &str) -> Reply {
        Reply::failure(kind, json!({ "message": message }))
    }

    fn failure(kind: &str, mut body: Value) -> Reply {
        body["__type"] = format!("com.amazonaws.dynamodb.v20120810#{kind}").into();
        let status = if kind == "InternalServerError" { 500 } else { 400 };
        Reply { status, body: body.to_string() }
    }
}

pub(crate) enum Step {
    /// These go to the model together, and land in any order.
    Asks(Vec<Request>),
    Done(Reply),
}

/// An object with this field, if there is a value for it.
fn with(mut object: Value, name: &str, value: Option<Value>) -> Value {
    value.into_iter().for_each(|value| object[name] = value);
    object
}

impl Call {
    /// What comes next, after all the model's `replies` so far.
    pub(crate) fn step(&self, layout: &Layout, replies: &[dynamo::Reply]) -> Step {
        let requests = match replies.last() {
            None => self.requests(layout, None),
            // The model cuts a query short to let writes in. The client gets it in one page.
            Some(Ok(Response::Page { next: Some(next), .. })) => self.requests(layout, Some(next)),
            Some(_) => Vec::new(),
        };
        if requests.is_empty() {
            Step::Done(self.reply(layout, replies))
        } else {
            Step::Asks(requests)
        }
    }

    fn requests(&self, layout: &Layout, after: Option<&Name>) -> Vec<Request> {
        let get = |key: &Key, Reading { consistency, projection }: &Reading| {
            let mut projection = projection.clone();
            projection.iter_mut().for_each(|names| names.retain(|name| !layout.is_key(name)));
            Request::Get { key: key.clone(), consistency: *consistency, projection }
        };
        match self.clone() {
            Call::Describe => Vec::new(),
            Call::Get(key, reading) => vec![get(&key, &reading)],
            Call::BatchGet(keys, reading) => keys.iter().map(|key| get(key, &reading)).collect(),
            Call::Query { index: Some(index), partition, prefix, .. } => {
                vec![Request::ReadIndex { index, partition, prefix }]
            }
            Call::Query { partition, reading: Reading { consistency, .. }, .. } => {
                vec![Request::Query { partition, consistency, after: after.cloned() }]
            }
            Call::Write(demand) => vec![Request::Write(demand.write)],
            Call::BatchWrite(writes) => writes.into_iter().map(Request::Write).collect(),
            Call::Transact(all) => {
                vec![Request::Transact(all.into_iter().map(|demand| demand.write).collect())]
            }
        }
    }

    fn reply(&self, layout: &Layout, replies: &[dynamo::Reply]) -> Reply {
        let is_unprocessed = |failure: &&Failure| {
            matches!((self, failure), (Call::BatchWrite(_), Failure::Conflict))
        };
        let mut failures = replies.iter().filter_map(|reply| reply.as_ref().err());
        if let Some(failure) = failures.find(|failure| !is_unprocessed(failure)) {
            return self.failure(layout, failure);
        }
        let shown = |key: &Key, item: &Item, projection: &Option<Vec<Name>>| {
            write_item(&layout.join(key, item).project(projection.as_deref()))
        };
        let found = |key, reply: &dynamo::Reply, projection| {
            Some(shown(key, &reply.clone().ok()?.into_item()?, projection))
        };
        Reply::ok(&match self {
            Call::Describe => json!({ "Table": layout.description }),
            Call::Get(key, reading) => {
                with(json!({}), "Item", found(key, &replies[0], &reading.projection))
            }
            Call::BatchGet(keys, Reading { projection, .. }) => {
                let items =
                    keys.iter().zip(replies).filter_map(|(key, own)| found(key, own, projection));
                json!({ "Responses": { &layout.name: Vec::from_iter(items) }, "UnprocessedKeys": {} })
            }
            Call::Query { index, prefix, reading, .. } => {
                let pages = replies.iter().flat_map(|reply| match reply {
                    Ok(Response::Page { items, .. } | Response::Entries(items)) => &items[..],
                    _ => &[],
                });
                let items =
                    pages.filter(|(key, _)| index.is_some() || key.sort.starts_with(&**prefix));
                let items =
                    Vec::from_iter(items.map(|(key, own)| shown(key, own, &reading.projection)));
                json!({ "Items": items, "Count": items.len(), "ScannedCount": items.len() })
            }
            Call::Write(Demand { write, wants_item, projection, .. }) => {
                let item = found(&write.key, &replies[0], projection);
                with(json!({}), "Attributes", item.filter(|item| *wants_item && *item != json!({})))
            }
            Call::BatchWrite(writes) => {
                let again = |Write { key, action, .. }: &Write| match action {
                    Action::Put(item) => {
                        json!({ "PutRequest": { "Item": shown(key, item, &None) } })
                    }
                    _ => json!({ "DeleteRequest": { "Key": shown(key, &Item::default(), &None) } }),
                };
                let left = writes.iter().zip(replies).filter(|(_, reply)| reply.is_err());
                let left = Vec::from_iter(left.map(|(write, _)| again(write)));
                let left = (!left.is_empty()).then(|| left.into());
                json!({ "UnprocessedItems": with(json!({}), &layout.name, left) })
            }
            Call::Transact(_) => json!({}),
        })
    }

    fn failure(&self, layout: &Layout, failure: &Failure) -> Reply {
        let obstacle = |object, demand: &Demand, reason: &Reason| {
            let item = reason.clone().into_item().filter(|_| demand.wants_obstacle);
            with(
                object,
                "Item",
                item.map(|item| write_item(&layout.join(&demand.write.key, &item))),
            )
        };
        let reasons: Vec<_> = match (self, failure) {
            (Call::Write(demand), Failure::Refused(reasons)) => {
                let body = obstacle(json!({ "message": CONDITION_FAILED }), demand, &reasons[0]);
                return Reply::failure("ConditionalCheckFailedException", body);
            }
            (Call::Transact(all), Failure::Refused(reasons)) => {
                let failed =
                    json!({ "Code": "ConditionalCheckFailed", "Message": CONDITION_FAILED });
                let reason = |(demand, reason): (_, &Reason)| match reason {
                    Reason::Held => json!({ "Code": "None" }),
                    Reason::Failed(_) => obstacle(failed.clone(), demand, reason),
                };
                all.iter().zip(reasons).map(reason).collect()
            }
            (Call::Transact(all), Failure::Conflict) => {
                let first = json!({ "Code": "TransactionConflict", "Message": IN_TRANSACTION });
                [first]
                    .into_iter()
                    .chain(all[1..].iter().map(|_| json!({ "Code": "None" })))
                    .collect()
            }
            (_, Failure::Conflict) => {
                return Reply::error("TransactionConflictException", IN_TRANSACTION);
            }
            (_, Failure::TooManyItems) => {
                return Reply::error("ValidationException", "The transaction has too many items");
            }
            (_, Failure::Invalid(why)) => return Reply::error("ValidationException", why),
            _ => return Reply::error("InternalServerError", "The outcome is unknown"),
        };
        let codes = Vec::from_iter(reasons.iter().filter_map(|reason| reason["Code"].as_str()));
        let message = format!(
            "Transaction cancelled, please refer cancellation reasons for specific reasons [{}]",
            codes.join(", ")
        );
        let body = json!({ "Message": message, "CancellationReasons": reasons });
        Reply::failure("TransactionCanceledException", body)
    }
}
