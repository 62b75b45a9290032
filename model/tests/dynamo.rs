//! The DynamoDB model allows what DynamoDB does, and no more.

mod script;

use reparent_model::Term;
use reparent_model::dynamo::Consistency::{Eventual, Strong};
use reparent_model::dynamo::{
    CONFLICT, Condition, Edit, Failure, INDEX_LAG, Item, Key, Reason, Reply, Request, Response,
    STALE_READ, Schema, Table, Write,
};
use script::Script;

fn key(name: &str) -> Key {
    Key::new(name, "")
}

fn item(n: i64) -> Item {
    Item::default().with("n", n)
}

fn send(table: &mut Table, request: Request, fault: Option<(Term, usize)>) -> Reply {
    table.apply(&request, &mut Script(fault)).reply
}

fn write(table: &mut Table, write: Write) -> Reply {
    send(table, Request::Write(write), None)
}

#[test]
fn an_eventual_read_may_return_any_earlier_version_and_a_strong_one_may_not() {
    let mut table = Table::new(Schema::default(), []);
    for n in [1, 2] {
        write(&mut table, Write::put(key("a"), item(n))).unwrap();
    }
    let mut read = |consistency, version| {
        send(&mut table, Request::get(key("a"), consistency), Some((STALE_READ, version)))
    };
    assert_eq!(read(Eventual, 1), Ok(Response::Item(Some(item(1)))));
    assert_eq!(read(Eventual, 0), Ok(Response::Item(None)));
    assert_eq!(read(Strong, 0), Ok(Response::Item(Some(item(2)))));
}

#[test]
fn an_index_may_omit_a_new_item_and_list_a_deleted_one() {
    let listed = Item::default().with("owner", "me").with("order", "1");
    let mut table = Table::new(
        Schema::default().index("mine", "owner", "order"),
        [(key("old"), listed.clone())],
    );
    write(&mut table, Write::put(key("new"), listed)).unwrap();
    write(&mut table, Write::delete(key("old"))).unwrap();
    let query = Request::QueryIndex {
        index: "mine".into(),
        partition: "me".into(),
        prefix: "".into(),
        after: None,
    };
    assert_eq!(
        send(&mut table, query.clone(), None),
        Ok(Response::Keys { keys: vec![key("new")], next: None })
    );
    assert_eq!(
        send(&mut table, query, Some((INDEX_LAG, 0))),
        Ok(Response::Keys { keys: vec![key("old")], next: None })
    );
}

#[test]
fn a_cancelled_transaction_writes_nothing_and_gives_a_reason_per_item() {
    let mut table = Table::new(Schema::default(), [(key("a"), item(1))]);
    let writes =
        vec![Write::put(key("b"), item(2)), Write::check(key("a"), Condition::equal("n", 0))];
    let reasons = vec![Reason::Held, Reason::Failed(Some(item(1)))];
    assert_eq!(send(&mut table, Request::Transact(writes), None), Err(Failure::Refused(reasons)));
    assert_eq!(table.item(&key("b")), None);
}

#[test]
fn a_transaction_has_few_and_distinct_items() {
    let mut table = Table::new(Schema::default().transaction_items(2), []);
    let twice = Failure::Invalid("a transaction names one item twice");
    for (names, failure) in [(&["a", "a"][..], twice), (&["a", "b", "c"], Failure::TooManyItems)] {
        let writes = names.iter().map(|name| Write::put(key(name), item(0))).collect();
        assert_eq!(send(&mut table, Request::Transact(writes), None), Err(failure));
    }
}

#[test]
fn a_conflict_is_not_a_failed_condition() {
    let mut table = Table::new(Schema::default(), []);
    let put = Request::Write(Write::put(key("a"), item(1)));
    assert_eq!(send(&mut table, put, Some((CONFLICT, 0))), Err(Failure::Conflict));
    assert_eq!(table.item(&key("a")), None);
}

#[test]
fn only_inequality_holds_of_a_missing_attribute() {
    let holds = |condition| {
        let mut table = Table::new(Schema::default(), [(key("a"), Item::default())]);
        write(&mut table, Write::delete(key("a")).only_if(condition)).is_ok()
    };
    assert!(holds(Condition::differs("n", 1)));
    assert!(!holds(Condition::equal("n", 1)));
    assert!(!holds(Condition::at_most("n", 1)));
    assert!(!holds(Condition::at_least("n", 1)));
}

#[test]
fn an_update_creates_its_item_and_add_counts_from_zero() {
    let mut table = Table::new(Schema::default(), []);
    let add = Write::update(key("a"), vec![Edit::add("n", 2)]);
    assert_eq!(write(&mut table, add.clone()), Ok(Response::Written(Some(item(2)))));
    assert_eq!(write(&mut table, add), Ok(Response::Written(Some(item(4)))));
}
