//! `--client`, with drivers that need only a shell. `live/client.rs` has the real library.
#![cfg(unix)]

use crate::{Output, Workdir};

const HELLO: &str = r#"echo '{"protocol": 1, "client": "toy", "version": "1.0", "operations":
    ["create", "move", "acquire"]}' | tr -d '\n'; echo"#;

fn check(scenario: &str, script: &str) -> Output {
    Workdir::with("driver.sh", script)
        .run(&format!("check {scenario} --client 'sh driver.sh' --client-timeout 2s"))
}

#[test]
fn a_driver_that_does_not_get_going_is_bad_input() {
    Workdir::new().run("check --client ./nowhere").exits(2).says("`./nowhere` cannot be started");
    Workdir::new().run("check --client ' '").exits(2).says("it is empty");
    let starts = |script: &str| check("stamp/two-moves", script).exits(2);
    starts("echo no such module >&2; exit 7").says("dies (exit status: 7)").says("no such module");

    starts("echo stuck >&2; sleep 60; true").says("hangs").says("ends: stuck");
    starts("echo Welcome; read _").says("not in the protocol").says("Welcome");
    starts(&HELLO.replace(": 1,", ": 2,")).says("speaks protocol 2");
    let result = r#"read _; echo '{"say": "result", "result": "ok"}'; read _"#;
    starts(&format!("{HELLO}; {result}")).says("creates no table");
}

#[test]
fn a_driver_gets_dummy_credentials_and_only_our_endpoint() {
    let workdir = Workdir::with("driver.sh", "env >seen");
    let mut command = workdir.command("check --client 'sh driver.sh'");
    command.env("AWS_PROFILE", "production").env("AWS_SECRET_ACCESS_KEY", "s3cret");
    Output::of(command).exits(2);
    let seen = workdir.read("seen");
    assert!(!seen.contains("AWS_PROFILE") && !seen.contains("s3cret"));
    assert!(seen.contains("AWS_ENDPOINT_URL=http://127.0.0.1:"));
    assert!(seen.contains("AWS_EC2_METADATA_DISABLED=true"));
}

#[test]
fn what_a_client_cannot_run_is_skipped_with_the_reason() {
    let skips = |scenario| check(scenario, &format!("{HELLO}; read _")).exits(2);
    skips("tree/opposite-moves").says("--client cannot run tree");
    skips("stamp/unpinned-slow-pass").says("a real client has its own");
    skips("stamp/hardened-recovery").says("a real client has its own");
    skips("stamp/any-number-of-writers").says("needs a number of copies");
    skips("stamp/stale-slow-pass").says("the driver of toy 1.0 has no `slow-acquire`");
    skips("stamp/version-gate").says("another --client, of version 0.16");
}

#[test]
fn the_rules_of_a_real_client_cannot_be_switched() {
    for flag in ["--without pin-slow-pass", "--with change-once", "--variant hardened"] {
        Workdir::new()
            .run(&format!("check --client true {flag}"))
            .exits(2)
            .says("cannot be used with");
    }
}
