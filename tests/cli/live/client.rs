//! `--client`, on the real zae-limiter.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use reparent_checker::{Options, survey};
use reparent_dynamodb::Client;
use reparent_model::Plan;
use reparent_protocols::Stamp;
use reparent_scenarios::{Budget, Overrides, parse_scenario};

use super::variable;
use crate::{Output, Workdir};

const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/live/zae_driver");

/// The driver, under the interpreter that the variable `python` names.
fn driver(python: &str) -> String {
    shell_words::join([&variable(python), DRIVER])
}

fn flag(command: &str) -> String {
    shell_words::join(["--client", command])
}

impl Workdir {
    fn real(&self, arguments: &str) -> Output {
        self.run(&format!("{arguments} {}", flag(&driver("ZAE_LIMITER"))))
    }

    /// Runs 0.17.0 after these lines of Python, which find its repository's class in `Repository`.
    fn patched(&self, lines: &str, arguments: &str) -> Output {
        let script = format!(
            "import asyncio, runpy, sys\nsys.path.append({DRIVER:?})\n\
             def patch():\n    from zae_limiter import Repository\n    {}\n\
             runpy.run_path({DRIVER:?} + '/__main__.py')['main'](patch)",
            lines.replace('\n', "\n    ")
        );
        self.write("patched.py", script);
        let command = shell_words::join([&variable("ZAE_LIMITER"), "patched.py"]);
        self.run(&format!("{arguments} {}", flag(&command)))
    }
}

/// Lines that run `body` in place of `set_parent`, which it can call as `real`.
fn moving(body: &str) -> String {
    format!(
        "real = Repository.set_parent\nasync def move(self, *words):\n    \
         client = await self._get_client()\n    {body}\nRepository.set_parent = move"
    )
}

#[test]
#[ignore = "it needs the libraries of live/test.sh"]
fn stale_writers_do_not_undo_a_move() {
    let three = "stamp/stale-slow-pass stamp/stale-create stamp/two-moves";
    let json = Workdir::new().real(&format!("check {three} --format json")).exits(0).json();
    assert_eq!(json["results"].as_array().unwrap().len(), 3);
    for result in json["results"].as_array().unwrap() {
        assert!(result["notes"].to_string().contains("the real zae-limiter 0.17.0"), "{result}");
        let properties = result["properties"].as_array().unwrap();
        assert!(properties.iter().all(|found| found["verdict"] == "holds"), "{result}");
    }
}

const PLAIN_RACE: &str = r#"protocol = "stamp"
setup = ["create org-a", "create org-b", "create user under org-a", "acquire user chat"]
actors.admin = ["move user under org-b"]
actors.app = ["slow-acquire user chat"]
"#;

#[test]
#[ignore = "it needs the libraries of live/test.sh"]
fn an_old_writer_undoes_a_move() {
    let workdir =
        Workdir::with("race.toml", PLAIN_RACE.replace("[\"slow", "[\"open 0.16\", \"slow"));
    let both = [driver("ZAE_LIMITER"), driver("ZAE_LIMITER_OLD")].map(|own| flag(&own)).join(" ");
    let output = workdir.run(&format!("check race.toml {both}")).exits(1);
    output.says("✗ never-undone").says("parent org-b → org-a").says("zae-limiter 0.16.0");
}

/// Makes the pin of the slow pass always true.
const UNPINNED: &str = r##"
pinned = Repository.build_composite_normal
def unpinned(*words, **named):
    write = pinned(*words, **named)
    condition = write["Update"]["ConditionExpression"]
    write["Update"]["ConditionExpression"] = condition.replace("#opg <= :opg", "attribute_exists(#opg)")
    return write
Repository.build_composite_normal = unpinned
"##;

#[test]
#[ignore = "it needs the libraries of live/test.sh"]
fn a_missing_pin_is_found_saved_replayed_and_drawn() {
    let workdir = Workdir::with("race.toml", PLAIN_RACE);
    let output = workdir.patched(UNPINNED, "check race.toml --html race.html").exits(1);
    output
        .says("user/chat went back from org-b (generation 1) to org-a (generation 0)")
        .says("--client");
    assert!(workdir.read("race.html").contains("commit slow pass user/chat"));
    workdir.patched(UNPINNED, "replay traces/race.toml").exits(0).says("undoes step");
    workdir.real("replay traces/race.toml").exits(1).says("refused");

    let sampled =
        workdir.patched(UNPINNED, "simulate race.toml --seeds 40 --traces sampled --format json");
    let found = sampled.exits(1).property("never-undone");
    assert_eq!(found["verdict"], "violated");
    workdir.patched(UNPINNED, &format!("replay {}", found["trace_file"])).exits(0);
}

#[test]
#[ignore = "it needs the libraries of live/test.sh"]
fn a_large_scenario_is_sampled() {
    let output = Workdir::new().real("simulate stamp/all-at-once --seeds 3 --format json");
    assert_eq!(output.exits(0).property("never-undone")["verdict"], "unrefuted");
}

#[test]
#[ignore = "it needs the libraries of live/test.sh"]
fn a_client_that_misbehaves_leaves_no_verdict() {
    let workdir = Workdir::with("race.toml", PLAIN_RACE);
    let check = |body: &str, words: &str| {
        let output = workdir.patched(&moving(body), "check race.toml --client-timeout 5s");
        assert!(!output.exits(3).says(words).stdout.contains('✓'));
    };
    let count = "Repository.moves = getattr(Repository, 'moves', 0) + 1";
    check(
        &format!("{count}; await real(self, *words, principal=f'arn:{{Repository.moves}}')"),
        "not deterministic",
    );
    check("raise KeyError('a bug')", "KeyError: 'a bug'");
    check("await asyncio.Event().wait()", "hangs");
    check("await client.scan(TableName='reparent')", "does not cover the operation Scan");
    check("pass", "writes no META with that parent");
}

/// Lines that replace the parameters `sent` of each `UpdateItem` with the text that `body` gives.
fn rewriting(body: &str) -> String {
    format!(
        "import aiobotocore.client, re\nsdk = aiobotocore.client.AioBaseClient\n\
         real = sdk._make_api_call\ndef call(self, name, sent):\n    \
         return real(self, name, eval({body}) if name == 'UpdateItem' else sent)\n\
         sdk._make_api_call = call"
    )
}

/// Bugs that the port cannot have, and that its monitor would not notice.
#[test]
#[ignore = "it needs the libraries of live/test.sh"]
fn a_client_that_does_not_do_as_it_says_does_not_pass() {
    let (setup, _) = PLAIN_RACE.split_once("actors.admin").unwrap();
    let check = |script: &str, lines: &str, code: i32, words: &str| {
        let workdir = Workdir::with("own.toml", format!("{setup}actors.app = [{script}]"));
        workdir.patched(lines, "check own.toml").exits(code).says(words);
    };
    let skipping = |method: &str| {
        format!("from zae_limiter import Lease\n{method} = lambda *_, **__: asyncio.sleep(0)")
    };
    let (acquire, moved) = ("'acquire user chat'", "'move user under org-b'");
    let rollback = "'lease user chat', 'rollback'";

    let elsewhere = rewriting("repr(sent).replace('b_rpm_tk', 'b_rpm_cp')");
    check(acquire, &elsewhere, 1, "took 0 thousandths from user/chat, and counted 1000");
    let doubled = rewriting(r#"repr(sent).replace("':bcd0': {'N': '-1", "':bcd0': {'N': '-2")"#);
    check(rollback, &doubled, 3, "it settles -2000 thousandths");
    check(rollback, &skipping("Lease._rollback"), 3, "sends no settlement");
    check("'delete user'", &skipping("Repository.delete_entity"), 3, "does not delete META");
    let policy = skipping("Repository.set_entity_cascade");
    check("'set-cascade user chat off'", &policy, 3, "writes no such policy");
    check(moved, &moving("await real(self, 'user', 'org-a')"), 3, "not as ordered");
    check(moved, &moving("await self.delete_entity('user')"), 3, "it deletes bucket user/chat");
    let later = "fan_out = Repository._fanout_cascade\nasync def later(*words, **named):\n    \
                 asyncio.ensure_future(fan_out(*words, **named))\nRepository._fanout_cascade = later";
    check(moved, later, 3, "requests after it has returned `ok`");
    let tossing = "import random\nfan_out = Repository._fanout_cascade\n\
                   Repository._fanout_cascade = lambda *words, **named: \
                   fan_out(*words, **named) if random.random() > 0.01 else asyncio.sleep(0)";
    check(moved, tossing, 1, "✗ settled");
}

/// The residuals, and races that the design document does not list.
const FLAWS: [&str; 10] = [
    "residual-index-lag",
    "residual-leftover",
    "residual-recreate-race",
    "residual-fan-out-across-recreate",
    "crossed-moves",
    "mover-dies",
    "move-resent",
    "policy-against-slow-pass",
    "refund-across-recreate",
    "replica-without-meta",
];

#[test]
#[ignore = "it needs the libraries of live/test.sh"]
fn the_known_flaws_are_the_librarys() {
    let names = FLAWS.map(|name| format!("stamp/{name}")).join(" ");
    let json = Workdir::new().real(&format!("check {names} --format json")).exits(0).json();
    let is_flawed = |result: &&serde_json::Value| {
        result["properties"].as_array().unwrap().iter().any(|own| own["verdict"] == "violated")
    };
    assert_eq!(json["results"].as_array().unwrap().iter().filter(is_flawed).count(), FLAWS.len());
}

fn endings(plan: Arc<Plan>, options: &Options) -> Result<BTreeSet<Vec<String>>, String> {
    Ok(survey(plan, options)?.endings.into_iter().map(|ending| ending.store).collect())
}

/// `$SCENARIOS` may name others than the quick ones, or be `all`.
#[test]
#[ignore = "it needs the libraries of live/test.sh"]
fn the_port_ends_with_the_librarys_stamps_and_debits() {
    let quick = "two-moves stale-replica stale-clone warm-cache lease-across-move residual-leftover \
                 residual-old-client-warm residual-rejection-cache";
    let wanted = std::env::var("SCENARIOS").unwrap_or(quick.into());
    let drivers = [driver("ZAE_LIMITER"), driver("ZAE_LIMITER_OLD")];
    let client = Client::start(&drivers, Duration::from_secs(60)).unwrap();
    let options = Options {
        timeout: (wanted == "all").then_some(Duration::from_secs(120)),
        ..Default::default()
    };
    let counting = "protocol = ''\nactors.a = ['restart']\nsettings.count-debits = true";
    let [stamp, ..] = reparent_protocols::definitions();
    let (mut compared, mut differences) = (0, Vec::new());
    for (name, text) in (stamp.scenarios)() {
        let mut scenario = parse_scenario(name, text).unwrap();
        if !(wanted.split_whitespace().any(|word| word == name)
            || wanted == "all" && !scenario.slow)
        {
            continue;
        }
        scenario.settings.extend(parse_scenario("", counting).unwrap().settings);
        scenario.faults.push(("partial-reply".into(), Budget::AtMost(0)));
        let real = reparent_dynamodb::plan::<Stamp>(&client, &stamp, &scenario)
            .unwrap()
            .and_then(|plan| endings(plan, &options));
        let Ok(real) = real.inspect_err(|why| println!("{name} is not compared: {why}")) else {
            continue;
        };
        let port = endings(Plan::new(&stamp, &scenario, &Overrides::default()).unwrap(), &options)
            .unwrap();
        println!("{name}: {} endings", real.len());
        differences.extend(real.difference(&port).map(|own| format!("{name}, library: {own:?}")));
        differences.extend(port.difference(&real).map(|own| format!("{name}, port: {own:?}")));
        compared += 1;
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(compared >= wanted.split_whitespace().count());
}

#[test]
#[ignore = "it needs the libraries of live/test.sh"]
fn a_client_that_ignores_a_further_page_does_not_pass() {
    let (setup, _) = PLAIN_RACE.split_once("actors.admin").unwrap();
    let two_buckets =
        setup.replace("\"acquire user chat\"", "'acquire user chat', 'acquire user search'");
    let text = format!("{two_buckets}actors.admin = ['move user under org-b']");
    let workdir = Workdir::with("own.toml", text);
    workdir.real("check own.toml --deny-warnings").exits(0);
    let first_page = "import aiobotocore.client\nsdk = aiobotocore.client.AioBaseClient\n\
                      real = sdk._make_api_call\nasync def call(*words):\n    \
                      reply = await real(*words)\n    reply.pop('LastEvaluatedKey', None)\n    \
                      return reply\nsdk._make_api_call = call";
    workdir
        .patched(first_page, "check own.toml")
        .exits(1)
        .says("✗ settled")
        .says("[partial-reply]");
}

#[test]
#[ignore = "it needs zae-limiter"]
fn the_page_on_real_clients_does_what_it_shows() {
    let program = format!("client={}; reparent ", shell_words::quote(&driver("ZAE_LIMITER")));
    let page = crate::manual::read("docs/client.md");
    assert_eq!(crate::manual::follow(&page, "reparent ", &program), 4);
}
