//! Asking the model, and wording its answer as DynamoDB does.

use itertools::Itertools;
use reparent_model::dynamo::{
    self, Action, Consistency, Failure, Item, Key, Name, Reason, Request, Response, Write,
};
use serde_json::{Value, json};

use super::Layout;
use super::call::{Call, Demand, Reading};
use super::values::write_item;

const CONDITION_FAILED: &str = "The conditional request failed";
const IN_TRANSACTION: &str = "Transaction is ongoing for the item";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reply {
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

pub(crate) enum CallStatus {
    /// These go to the model together, and land in any order.
    Asks(Vec<Request>),
    Done(Reply),
}

/// An object with this field, if there is a value for it.
fn with(mut object: Value, name: &str, value: Option<Value>) -> Value {
    value.into_iter().for_each(|value| object[name] = value);
    object
}

/// The request that would read the one `key` that a batch has left.
fn unprocessed(key: Value, Reading { consistency, projection }: &Reading) -> Value {
    let mut request =
        json!({ "Keys": [key], "ConsistentRead": *consistency == Consistency::Strong });
    if let Some(names) = projection {
        let names =
            names.iter().enumerate().map(|(index, name)| (format!("#p{index}"), json!(**name)));
        let names = serde_json::Map::from_iter(names);
        request["ProjectionExpression"] = names.keys().join(", ").into();
        request["ExpressionAttributeNames"] = names.into();
    }
    request
}

/// The keys that a reply could leave out, after the model's `replies` so far: any one of a batch
/// before it is sent, or once a query has been answered, the second that it has found and the rest.
pub(crate) fn withholdable(call: &Call, layout: &Layout, replies: &[dynamo::Reply]) -> Vec<Key> {
    let keys = match (call, replies.last()) {
        (Call::BatchGet(keys, _), None) => keys.clone(),
        (Call::BatchWrite(writes), None) => writes.iter().map(|write| write.key.clone()).collect(),
        (
            Call::Query { .. },
            Some(Ok(Response::Page { next: None, .. } | Response::Entries(_))),
        ) => {
            return Vec::from_iter(
                queried_items(call, layout, replies).get(1).map(|(key, _)| key.clone()),
            );
        }
        _ => Vec::new(),
    };
    // DynamoDB fails a batch of which it can process nothing.
    if keys.len() > 1 { keys } else { Vec::new() }
}

/// What comes next, after all the model's `replies` so far, if this key is `withheld`.
pub(crate) fn next_step(
    call: &Call,
    layout: &Layout,
    replies: &[dynamo::Reply],
    withheld: Option<&Key>,
) -> CallStatus {
    let mut call = call.clone();
    match &mut call {
        Call::BatchGet(keys, _) => keys.retain(|key| Some(key) != withheld),
        Call::BatchWrite(writes) => writes.retain(|write| Some(&write.key) != withheld),
        _ => {}
    }
    let call = &call;
    let requests = match replies.last() {
        None => requests(call, layout, None),
        // The model cuts a query short to let writes in, which the client does not see.
        Some(Ok(Response::Page { next: Some(next), .. })) => requests(call, layout, Some(next)),
        Some(_) => Vec::new(),
    };
    if requests.is_empty() {
        CallStatus::Done(reply(call, layout, replies, withheld))
    } else {
        CallStatus::Asks(requests)
    }
}

/// The items that a query has found, with their keys among their attributes.
fn queried_items(call: &Call, layout: &Layout, replies: &[dynamo::Reply]) -> Vec<(Key, Item)> {
    let Call::Query { prefix, after, .. } = call else { return Vec::new() };
    let pages = replies.iter().flat_map(|reply| match reply {
        Ok(Response::Page { items, .. } | Response::Entries(items)) => &items[..],
        _ => &[],
    });
    let is_asked = |(key, item): &(Key, Item)| {
        let sort = item.text(&query_keys(call, layout)[1]).cloned().unwrap_or_default();
        sort.starts_with(&**prefix)
            && after.as_ref().is_none_or(|after| (sort, key.clone()) > *after)
    };
    pages.map(|(key, item)| (key.clone(), layout.join(key, item))).filter(is_asked).collect()
}

/// The names of the partition key and the sort key that a query goes by.
fn query_keys<'a>(call: &Call, layout: &'a Layout) -> &'a [String; 2] {
    let Call::Query { index: Some(name), .. } = call else { return &layout.keys };
    &layout.index(name).expect("the query has been read").keys
}

fn requests(call: &Call, layout: &Layout, after: Option<&Name>) -> Vec<Request> {
    let get = |key: &Key, Reading { consistency, projection }: &Reading| {
        let mut projection = projection.clone();
        projection.iter_mut().for_each(|names| names.retain(|name| !layout.is_key(name)));
        Request::Get { key: key.clone(), consistency: *consistency, projection }
    };
    match call.clone() {
        Call::Describe => Vec::new(),
        Call::Get(key, reading) => vec![get(&key, &reading)],
        Call::BatchGet(keys, reading) => keys.iter().map(|key| get(key, &reading)).collect(),
        Call::Query { index: Some(index), partition, prefix, .. } => {
            vec![Request::ReadIndex { index, partition, prefix }]
        }
        Call::Query { partition, reading: Reading { consistency, .. }, after: start, .. } => {
            let after = after.cloned().or(start.map(|(sort, _)| sort));
            vec![Request::Query { partition, consistency, after }]
        }
        Call::Write(demand) => vec![Request::Write(demand.write)],
        Call::BatchWrite(writes) => writes.into_iter().map(Request::Write).collect(),
        Call::Transact(all) => {
            vec![Request::Transact(all.into_iter().map(|demand| demand.write).collect())]
        }
    }
}

fn reply(call: &Call, layout: &Layout, replies: &[dynamo::Reply], withheld: Option<&Key>) -> Reply {
    let is_unprocessed =
        |failure: &&Failure| matches!((call, failure), (Call::BatchWrite(_), Failure::Conflict));
    let mut failures = replies.iter().filter_map(|reply| reply.as_ref().err());
    if let Some(failure) = failures.find(|failure| !is_unprocessed(failure)) {
        return error_reply(call, layout, failure);
    }
    let shown = |key: &Key, item: &Item, projection: &Option<Vec<Name>>| {
        write_item(&layout.join(key, item).project(projection.as_deref()))
    };
    let found = |key, reply: &dynamo::Reply, projection| {
        Some(shown(key, &reply.clone().ok()?.into_item()?, projection))
    };
    Reply::ok(&match call {
        Call::Describe => json!({ "Table": layout.description }),
        Call::Get(key, reading) => {
            with(json!({}), "Item", found(key, &replies[0], &reading.projection))
        }
        Call::BatchGet(keys, reading) => {
            let read = keys.iter().filter(|key| Some(*key) != withheld).zip(replies);
            let items = read.filter_map(|(key, reply)| found(key, reply, &reading.projection));
            let left =
                withheld.map(|key| unprocessed(shown(key, &Item::default(), &None), reading));
            let left = with(json!({}), &layout.name, left);
            json!({ "Responses": { &layout.name: Vec::from_iter(items) }, "UnprocessedKeys": left })
        }
        Call::Query { reading, .. } => {
            let mut items = queried_items(call, layout, replies);
            items.truncate(items.iter().take_while(|(key, _)| Some(key) != withheld).count());
            let keys = layout.keys.iter().chain(query_keys(call, layout)).map(Name::from).collect();
            let last = withheld.and(items.last()).map(|(key, item)| shown(key, item, &Some(keys)));
            let items = Vec::from_iter(
                items.iter().map(|(key, item)| shown(key, item, &reading.projection)),
            );
            let page = json!({ "Items": items, "Count": items.len(), "ScannedCount": items.len() });
            with(page, "LastEvaluatedKey", last)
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
            let (unsent, sent): (Vec<_>, Vec<_>) =
                writes.iter().partition(|write| Some(&write.key) == withheld);
            let failed = sent
                .into_iter()
                .zip(replies)
                .filter_map(|(write, reply)| reply.is_err().then_some(write));
            let left = Vec::from_iter(failed.chain(unsent).map(again));
            let left = (!left.is_empty()).then(|| left.into());
            json!({ "UnprocessedItems": with(json!({}), &layout.name, left) })
        }
        Call::Transact(_) => json!({}),
    })
}

fn error_reply(call: &Call, layout: &Layout, failure: &Failure) -> Reply {
    let obstacle = |object, demand: &Demand, reason: &Reason| {
        let item = reason.clone().into_item().filter(|_| demand.wants_obstacle);
        with(object, "Item", item.map(|item| write_item(&layout.join(&demand.write.key, &item))))
    };
    let reasons: Vec<_> = match (call, failure) {
        (Call::Write(demand), Failure::Refused(reasons)) => {
            let body = obstacle(json!({ "message": CONDITION_FAILED }), demand, &reasons[0]);
            return Reply::failure("ConditionalCheckFailedException", body);
        }
        (Call::Transact(all), Failure::Refused(reasons)) => {
            let failed = json!({ "Code": "ConditionalCheckFailed", "Message": CONDITION_FAILED });
            let reason = |(demand, reason): (_, &Reason)| match reason {
                Reason::Held => json!({ "Code": "None" }),
                Reason::Failed(_) => obstacle(failed.clone(), demand, reason),
            };
            all.iter().zip(reasons).map(reason).collect()
        }
        (Call::Transact(all), Failure::Conflict) => {
            let first = json!({ "Code": "TransactionConflict", "Message": IN_TRANSACTION });
            [first].into_iter().chain(all[1..].iter().map(|_| json!({ "Code": "None" }))).collect()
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
