//! A search that is cut short, or a protocol that misbehaves, must never pass.

use std::cell::Cell;
use std::fmt;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use reparent_model::check::{Options, check};
use reparent_model::dynamo::{Consistency, Edit, Key, Request, Schema, Table, Write};
use reparent_model::story::Narration;
use reparent_model::verdict::{ScenarioResult, Standing, Verdict};
use reparent_model::{Call, Cx, Exchange, Monitor, Outcome, Precision, Protocol, Term};
use reparent_protocols::Stamp;
use reparent_scenarios::{Error, Setting};

use crate::plan;

const fn term(name: &'static str) -> Term {
    Term { name, about: "" }
}

struct Unruly;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Nothing;

impl fmt::Display for Nothing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ok")
    }
}

impl Outcome for Nothing {
    fn result(&self) -> Term {
        term("ok")
    }

    fn succeeded(&self) -> bool {
        true
    }
}

impl Monitor<Unruly> for Nothing {
    type Watch = ();

    fn describe(&self, _: &Unruly, _: &Table) -> Vec<String> {
        Vec::new()
    }
}

impl Protocol for Unruly {
    const NAME: &'static str = "unruly";
    const TITLE: &'static str = "";
    const OPERATIONS: &'static [Term] = &[term("do WHAT")];
    const RESULTS: &'static [Term] = &[term("ok")];
    const PROPERTIES: &'static [Term] = &[term("anything")];
    const RULES: &'static [Term] = &[];
    const FAULTS: &'static [Term] = &[];

    type Store = Table;
    type Op = String;
    type Outcome = Nothing;
    type Memory = ();
    type Monitor = Nothing;

    fn operation(_: Term, arguments: &[&str]) -> Result<String, Error> {
        Ok(arguments[0].into())
    }

    fn new(_: &[(Term, &Setting)], _: &[Call<String>]) -> Result<Self, Error> {
        Ok(Unruly)
    }

    fn store(&self, _: Precision) -> Table {
        Table::new(Schema::default(), [])
    }

    async fn run(&self, cx: &Cx<Self>, op: &String) -> Nothing {
        static OUTSIDE: AtomicI64 = AtomicI64::new(0);
        let key = || Key::new("counter", "");
        let set =
            async |value: i64| cx.write(Write::update(key(), vec![Edit::set("n", value)])).await;
        let is_set = async || cx.get(key(), Consistency::Strong).await.unwrap().is_some();
        match op.as_str() {
            "set" => _ = set(1).await,
            "panic-if-set" => assert!(!is_set().await, "it was set"),
            "spin-if-set" if is_set().await => {
                cx.iterate((), async |()| if is_set().await { Continue(()) } else { Break(()) })
                    .await
            }
            "spin-if-set" => {}
            "query-no-index" => {
                let (index, partition, prefix) = ("nowhere".into(), "a".into(), "".into());
                _ = cx.send(Request::QueryIndex { index, partition, prefix, after: None }).await;
            }
            "read-no-stream" => _ = cx.stream(key()).await,
            "read-a-static" => _ = set(OUTSIDE.fetch_add(1, Ordering::Relaxed)).await,
            "await-elsewhere" => std::future::pending().await,
            "leak-from-a-summary" => {
                let leak = Cell::new(false);
                cx.summarise(async || leak.set(is_set().await)).await;
                _ = set(leak.get().into()).await;
            }
            _ => loop {
                is_set().await;
            },
        }
        Nothing
    }

    fn name_request(&self, _: &Request) -> String {
        "request".into()
    }

    fn narrate(&self, _: &Exchange<Table>) -> Narration {
        Narration::default()
    }
}

fn unruly(op: &str) -> std::sync::Arc<reparent_model::Plan<Unruly>> {
    plan(&format!("protocol = 'unruly'\n[actors]\na = ['do {op}']\nb = ['do set']"))
}

#[track_caller]
fn assert_inconclusive(result: &ScenarioResult, why: &str) {
    assert_eq!(result.standing(), Standing::Undecided);
    assert!(result.properties.iter().all(|found| found.verdict == Verdict::Inconclusive));
    let given = result.coverage.cut_short.as_deref().unwrap();
    assert!(given.contains(why), "{given}");
}

#[test]
fn a_well_behaved_operation_passes() {
    assert_eq!(check(&unruly("set"), &Options::default()).properties[0].verdict, Verdict::Holds);
}

#[test]
fn a_panic_is_reported_by_both_runners() {
    let (plan, why) = (unruly("panic-if-set"), "`panic-if-set` panicked: it was set");
    assert_inconclusive(&check(&plan, &Options::default()), why);
    assert_inconclusive(&reparent_sim::simulate(&plan, &Default::default()).unwrap(), why);
}

#[test]
fn an_operation_that_is_not_deterministic_is_reported() {
    for op in ["read-a-static", "await-elsewhere", "leak-from-a-summary"] {
        assert_inconclusive(
            &check(&unruly(op), &Options::default()),
            &format!("`{op}` is not deterministic"),
        );
    }
}

#[test]
fn a_malformed_request_is_reported_though_the_operation_ignores_its_reply() {
    for (op, why) in [("query-no-index", "has no index"), ("read-no-stream", "has no stream")] {
        assert_inconclusive(&check(&unruly(op), &Options::default()), why);
        assert_inconclusive(
            &reparent_sim::simulate(&unruly(op), &Default::default()).unwrap(),
            why,
        );
    }
}

#[test]
fn an_endless_operation_is_reported() {
    let mut options = Options::default();
    options.max_states = 500;
    assert_inconclusive(&check(&unruly("loop"), &options), "limit of 500 states");
}

#[test]
fn a_run_that_can_never_go_quiet_is_reported_though_others_do() {
    assert_inconclusive(
        &check(&unruly("spin-if-set"), &Options::default()),
        "some runs can never go quiet",
    );
}

const RACE: &str = r#"
    protocol = "stamp"
    setup = ["create a", "create b", "create u under a", "acquire u r"]
    actors = { admin = ["move u under b"], app = ["slow-acquire u r"] }
"#;

#[test]
fn a_search_that_is_one_state_short_is_inconclusive() {
    let (plan, mut options) = (plan::<Stamp>(RACE), Options::default());
    let reparent_model::verdict::Effort::States(all) = check(&plan, &options).coverage.effort
    else {
        panic!("a check counts states")
    };
    options.max_states = all;
    assert_eq!(check(&plan, &options).standing(), Standing::AsExpected);
    for limit in [0, 1, all - 1] {
        options.max_states = limit;
        assert_inconclusive(&check(&plan, &options), "limit of");
    }
}

#[test]
fn a_search_that_runs_out_of_time_is_inconclusive() {
    let mut options = Options::default();
    options.timeout = Some(Duration::ZERO);
    assert_inconclusive(&check(&plan::<Stamp>(RACE), &options), "ran out of time");
}
