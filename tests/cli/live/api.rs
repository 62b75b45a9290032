//! The DynamoDB endpoint that a real client is given, beside moto.

use std::cell::Cell;

use itertools::Itertools;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use proptest::{option, prop_oneof};
use reparent_dynamodb::{Endpoint, Rejection};
use serde_json::{Value, json};

use super::variable;

/// What stands for the table's name until a request is sent.
const TABLE: &str = "<table>";

fn definition() -> Value {
    let keys = |partition, sort| json!([{ "AttributeName": partition, "KeyType": "HASH" }, { "AttributeName": sort, "KeyType": "RANGE" }]);
    let index = |name| json!({ "IndexName": name, "KeySchema": keys("g", "h"), "Projection": { "ProjectionType": name } });
    json!({
        "TableName": TABLE,
        "BillingMode": "PAY_PER_REQUEST",
        "KeySchema": keys("PK", "SK"),
        "AttributeDefinitions": (["PK", "SK", "g", "h"].map(|name| json!({ "AttributeName": name, "AttributeType": "S" }))),
        "GlobalSecondaryIndexes": (["ALL", "KEYS_ONLY"].map(index)),
    })
}

fn placeholders() -> Value {
    json!({
        "#n": "n", "#status": "status",
        ":zero": { "N": "0" }, ":two": { "N": "2" }, ":minus": { "N": "-10" },
        ":a": { "S": "a" }, ":ab": { "S": "ab" }, ":b": { "S": "b" },
        ":yes": { "BOOL": true }, ":null": { "NULL": true },
        ":xy": { "SS": ["x", "y"] }, ":yz": { "SS": ["y", "z"] },
        ":map": { "M": { "list": { "L": [{ "N": "1" }, { "S": "" }] } } },
    })
}

// moto fails on operands of mixed types, so each attribute keeps to one, and `misc` is only equated.
const NUMBERS: &[&str] = &["#n", "m"];
const AMOUNTS: &[&str] = &[":zero", ":two", ":minus"];
const WORDS: &[&str] = &[":a", ":ab", ":b"];
const ANYTHING: &[&str] = &[":null", ":two", ":a", ":yes", ":map"];

fn condition() -> impl Strategy<Value = String> {
    let sign = || select(&["=", "<>", "<", "<=", ">", ">="]);
    let name = || select(&["#n", "m", "#status", "misc", "PK", "SK"]);
    let text = || select(&["#status", "SK"]);
    let leaf = prop_oneof![
        name().prop_map(|name| format!("attribute_exists({name})")),
        name().prop_map(|name| format!("attribute_not_exists({name})")),
        (select(NUMBERS), sign(), select(AMOUNTS))
            .prop_map(|(a, sign, b)| format!("{a} {sign} {b}")),
        (select(AMOUNTS), sign(), select(NUMBERS)).prop_map(|(a, sign, b)| format!("{a}{sign}{b}")),
        (text(), sign(), select(WORDS)).prop_map(|(a, sign, b)| format!("{a} {sign} {b}")),
        (text(), select(WORDS)).prop_map(|(a, b)| format!("begins_with({a}, {b})")),
        // moto takes a missing attribute to equal NULL.
        (select(&["=", "<>"]), select(&ANYTHING[1..]))
            .prop_map(|(sign, b)| format!("misc {sign} {b}")),
    ];
    leaf.prop_recursive(3, 8, 2, |part| {
        let joined = (part.clone(), select(&["AND", "OR", "and"]), part.clone(), any::<bool>());
        prop_oneof![
            3 => joined.prop_map(|(a, join, b, is_closed)| match is_closed {
                true => format!("({a} {join} {b})"),
                false => format!("{a} {join} {b}"),
            }),
            1 => part.prop_filter("moto has no NOT NOT", |own| !own.starts_with("NOT")).prop_map(|own| format!("NOT {own}")),
        ]
    })
}

fn update() -> impl Strategy<Value = String> {
    let operand = || {
        let default = (select(NUMBERS), select(AMOUNTS));
        prop_oneof![
            select(AMOUNTS).prop_map(String::from),
            select(NUMBERS).prop_map(String::from),
            default.prop_map(|(name, value)| format!("if_not_exists({name}, {value})")),
        ]
    };
    let set = |name: &'static str, values: &'static [&str]| {
        prop_oneof![
            3 => select(values).prop_map(move |value| ("SET", format!("{name} = {value}"))),
            1 => Just(("REMOVE", name.to_owned())),
        ]
    };
    let number = |name: &'static str| {
        let sum = (operand(), option::of((select(&["+", "-"]), operand())));
        prop_oneof![
            set(name, AMOUNTS),
            select(AMOUNTS).prop_map(move |amount| ("ADD", format!("{name} {amount}"))),
            sum.prop_map(move |(first, rest)| {
                let rest = rest.map(|(sign, second)| format!(" {sign} {second}"));
                ("SET", format!("{name} = {first}{}", rest.unwrap_or_default()))
            }),
        ]
    };
    let tags = select(&[":xy", ":yz"]).prop_map(|more| ("ADD", format!("tags {more}")));
    let all = (
        number("#n"),
        number("m"),
        set("#status", WORDS),
        set("misc", ANYTHING),
        set("g", WORDS),
        tags,
    );
    let some = all.prop_flat_map(|(a, b, c, d, e, f)| subsequence(vec![a, b, c, d, e, f], 1..=4));
    some.prop_map(|edits| {
        let clauses = edits.into_iter().into_group_map().into_iter().sorted();
        clauses.map(|(verb, parts)| format!("{verb} {}", parts.join(", "))).join(" ")
    })
}

fn keys() -> Vec<Value> {
    let all = [("a", "a"), ("a", "ab"), ("a", "b"), ("b", "aa")];
    all.map(|(partition, sort)| json!({ "PK": { "S": partition }, "SK": { "S": sort } })).into()
}

fn item(key: Value) -> impl Strategy<Value = Value> {
    let of = |name, values: &'static [&'static str]| (Just(name), select(values));
    let attribute = prop_oneof![
        of("n", AMOUNTS),
        of("m", AMOUNTS),
        of("status", WORDS),
        of("g", WORDS),
        of("misc", ANYTHING)
    ];
    vec(attribute, 0..6).prop_map(move |attributes| {
        let mut item = key.clone();
        item["h"] = key["SK"].clone();
        attributes.into_iter().for_each(|(name, value)| item[name] = placeholders()[value].take());
        item
    })
}

/// `request` without its null fields, and with the placeholders that it uses.
fn completed(mut request: Value) -> Value {
    request.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let text = request.to_string();
    let words = Vec::from_iter(text.split(|c: char| !c.is_alphanumeric() && !"#:".contains(c)));
    for (name, value) in placeholders().as_object().unwrap() {
        let field = if name.starts_with('#') { "Names" } else { "Values" };
        if words.contains(&&**name) {
            request[format!("ExpressionAttribute{field}")][name] = value.clone();
        }
    }
    request
}

/// A verb, and the fields of its write.
fn write(
    key: Value,
    verbs: &'static [&'static str],
) -> impl Strategy<Value = (&'static str, Value)> {
    let parts = (
        select(verbs),
        item(key.clone()),
        update(),
        option::of(condition()),
        option::of(Just("ALL_OLD")),
    );
    parts.prop_map(move |(verb, item, update, condition, on_failure)| {
        let is_check = verb == "ConditionCheck";
        let request = json!({
            "TableName": TABLE,
            "Item": (verb == "Put").then_some(item),
            "Key": (verb != "Put").then_some(&key),
            "UpdateExpression": (verb == "Update").then_some(update),
            "ConditionExpression": condition.or(is_check.then(|| "attribute_exists(PK)".into())),
            "ReturnValuesOnConditionCheckFailure": on_failure,
        });
        (verb, completed(request))
    })
}

fn request() -> impl Strategy<Value = (String, Value)> {
    let projection = || {
        option::of(
            subsequence(&["PK", "SK", "g", "#n", "misc"], 1..4).prop_map(|own| own.join(", ")),
        )
    };
    let single =
        select(keys()).prop_flat_map(|key| write(key, &["Put", "Update", "Update", "Delete"]));
    let single = (single, select(&["NONE", "ALL_OLD", "ALL_NEW"])).prop_map(
        |((verb, mut body), returns)| {
            body["ReturnValues"] = if verb == "Update" { returns } else { "ALL_OLD" }.into();
            (format!("{verb}Item"), body)
        },
    );
    let transaction = subsequence(keys(), 1..4).prop_flat_map(|keys| {
        Vec::from_iter(
            keys.into_iter().map(|key| write(key, &["Put", "Update", "Delete", "ConditionCheck"])),
        )
    });
    let transaction = transaction.prop_map(|writes| {
        let writes = Vec::from_iter(writes.into_iter().map(|(verb, body)| json!({ verb: body })));
        ("TransactWriteItems".into(), json!({ "TransactItems": writes }))
    });
    let batch = subsequence(keys(), 1..3).prop_flat_map(|keys| {
        let part = |key: Value| {
            let put = item(key.clone()).prop_map(|item| json!({ "PutRequest": { "Item": item } }));
            prop_oneof![put, Just(json!({ "DeleteRequest": { "Key": key } }))]
        };
        Vec::from_iter(keys.into_iter().map(part))
    });
    let batch =
        batch.prop_map(|all| ("BatchWriteItem".into(), json!({ "RequestItems": { TABLE: all } })));
    let get = (select(keys()), projection()).prop_map(|(key, projection)| {
        (
            "GetItem".into(),
            completed(
                json!({ "TableName": TABLE, "Key": key, "ProjectionExpression": projection }),
            ),
        )
    });
    let get_all = (subsequence(keys(), 1..4), projection()).prop_map(|(keys, projection)| {
        let asked = completed(json!({ "Keys": keys, "ProjectionExpression": projection }));
        ("BatchGetItem".into(), json!({ "RequestItems": { TABLE: asked } }))
    });
    let query = (
        option::of(select(&["ALL", "KEYS_ONLY"])),
        select(WORDS),
        option::of(select(WORDS)),
        projection(),
    );
    let query = query.prop_map(|(index, partition, prefix, projection)| {
        let range = prefix.map(|prefix| format!(" AND begins_with({}, {prefix})", index.map_or("SK", |_| "h"))).unwrap_or_default();
        let body = json!({
            "TableName": TABLE,
            "IndexName": index,
            "KeyConditionExpression": format!("{} = {partition}{range}", index.map_or("PK", |_| "g")),
            "ProjectionExpression": projection.filter(|_| index != Some("KEYS_ONLY")),
        });
        ("Query".into(), completed(body))
    });
    prop_oneof![6 => single, 2 => transaction, 1 => batch, 1 => get, 1 => get_all, 2 => query]
}

/// What DynamoDB's documentation promises of a reply.
fn normalised(value: Value) -> Value {
    let Value::Object(fields) = value else {
        return value
            .as_array()
            .map_or(value.clone(), |all| all.iter().cloned().map(normalised).collect());
    };
    let field = |(name, value): (String, Value)| {
        let sorted = |all: &Value| {
            all.as_array()
                .unwrap()
                .iter()
                .cloned()
                .map(normalised)
                .sorted_by_key(Value::to_string)
                .collect()
        };
        let value = match &*name {
            "message"
            | "Message"
            | "ConsumedCapacity"
            | "ItemCollectionMetrics"
            | "ScannedCount" => return None,
            "Attributes" if value == json!({}) => return None,
            "__type" => value.as_str()?.rsplit('#').next()?.into(),
            "SS" => sorted(&value),
            "Responses" => sorted(value.as_object()?.values().next()?),
            _ => normalised(value),
        };
        Some((name, value))
    };
    fields.into_iter().filter_map(field).sorted_by_key(|(name, _)| name.clone()).collect()
}

fn ours(endpoint: &mut Endpoint, operation: &str, body: &Value) -> Value {
    match endpoint.answer(operation, body) {
        Ok(reply) => normalised(serde_json::from_str(&reply.body).unwrap()),
        Err(Rejection::Invalid(_)) => json!({ "__type": "ValidationException" }),
        Err(other) => panic!("{other}"),
    }
}

fn motos(operation: &str, body: &Value) -> Value {
    let scope = "Credential=dummy/20300101/us-east-1/dynamodb/aws4_request";
    let request = minreq::post(variable("DYNAMODB"))
        .with_header("X-Amz-Target", format!("DynamoDB_20120810.{operation}"))
        .with_header("Content-Type", "application/x-amz-json-1.0")
        .with_header(
            "Authorization",
            format!("AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0"),
        );
    let reply = request.with_body(body.to_string()).send().unwrap();
    normalised(serde_json::from_slice(reply.as_bytes()).unwrap_or(json!("moto has failed")))
}

#[test]
#[ignore = "it needs the servers of live/test.sh"]
fn generated_requests_get_motos_replies() {
    let cases = std::env::var("PROPTEST_CASES").map_or(40, |cases| cases.parse().unwrap());
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
    let (rng, tables) = (TestRng::deterministic_rng(RngAlgorithm::ChaCha), Cell::new(0));
    let compare = |requests: Vec<(String, Value)>| {
        let name = format!("api_{}_{}", std::process::id(), tables.replace(tables.get() + 1));
        let named = |body: &Value| body.to_string().replace(TABLE, &name).parse::<Value>().unwrap();
        let mut endpoint = Endpoint::default();
        endpoint.answer("CreateTable", &named(&definition())).unwrap();
        motos("CreateTable", &named(&definition()));
        let all = ("BatchGetItem".into(), json!({ "RequestItems": { TABLE: { "Keys": keys() } } }));
        for (operation, body) in requests.iter().chain([&all]) {
            let body = named(body);
            let (ours, motos) = (ours(&mut endpoint, operation, &body), motos(operation, &body));
            // A transaction with both a failed condition and a missing operand may fail for either.
            if ours["CancellationReasons"].is_array() && motos["__type"] == "ValidationException" {
                continue;
            }
            prop_assert!(ours == motos, "{operation} {body}\nours: {ours}\nmoto: {motos}\n");
        }
        Ok(())
    };
    let compared = TestRunner::new_with_rng(config, rng).run(&vec(request(), 1..50), compare);
    compared.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn what_is_not_covered_or_not_valid_is_rejected_by_name() {
    let mut endpoint = Endpoint::default();
    endpoint.answer("CreateTable", &definition()).unwrap();
    let mut rejects = |operation: &str, field: &str, value: Value, words: &str| {
        let body = completed(json!({ "TableName": TABLE, "Key": keys()[0], field: value }));
        let why = endpoint.answer(operation, &body).unwrap_err().to_string();
        assert!(why.contains(words), "{body}: {why}");
    };
    rejects("Scan", "Limit", json!(1), "does not cover the operation Scan");
    rejects("GetItem", "AttributesToGet", json!(["m"]), "does not cover the field AttributesToGet");
    rejects("GetItem", "TableName", json!("other"), "there is no table `other`");
    rejects("GetItem", "Key", json!({ "PK": { "S": "a" } }), "would refuse it: the key");
    rejects(
        "GetItem",
        "Key",
        json!({ "PK": { "N": "1.5" }, "SK": { "S": "a" } }),
        "the number 1.5",
    );
    rejects("UpdateItem", "ExpressionAttributeNames", json!({ "#x": "x" }), "`#x` is unused");
    let deep = format!("{}m = :two", "NOT ".repeat(500));
    for (field, text, words) in [
        ("Update", "SET m = list_append(m, :map)", "does not cover the function `list_append`"),
        ("Update", "SET misc.part = :two", "does not cover a path into `misc`"),
        ("Update", "DELETE tags :xy", "does not cover the clause DELETE"),
        ("Update", "SET status = :a", "`status` is a reserved word"),
        ("Update", "SET m = :two REMOVE m", "names `m` twice"),
        ("Update", "SET m = :two SET g = :a", "syntax error at `SET`"),
        ("Update", "SET SK = :a", "changes the key"),
        ("Update", "SET g = :two", "`g` is a key"),
        ("Update", "SET m = :nine", "`:nine` is not defined"),
        ("Condition", "size(m) > :two", "does not cover the function `size`"),
        ("Condition", "m BETWEEN :zero AND :two", "does not cover the operator BETWEEN"),
        ("Condition", "m < #n", "not of one attribute with one value"),
        ("Condition", "((m = :two))", "redundant parentheses"),
        ("Condition", "m < :yes", "needs a string or a number"),
        ("Condition", "m = :two é", "syntax error at `é`"),
        ("Condition", "", "syntax error at `the end`"),
        ("Condition", &deep, "levels deep"),
    ] {
        rejects("UpdateItem", &format!("{field}Expression"), text.into(), words);
    }
}
