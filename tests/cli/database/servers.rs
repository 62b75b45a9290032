//! Throwaway servers and given ones, and that nothing is left on either.

use std::process::{Command, Stdio};
use std::time::Duration;

use super::{race, server};
use crate::{Output, Workdir};

/// A folder for `TMPDIR` that the server's own user can reach.
fn open_folder() -> tempfile::TempDir {
    use std::os::unix::fs::PermissionsExt;
    tempfile::Builder::new()
        .prefix("a, \"b")
        .permissions(std::fs::Permissions::from_mode(0o777))
        .tempdir()
        .unwrap()
}

#[test]
fn the_starter_passes_on_a_throwaway_server_that_is_gone_afterwards() {
    needs_postgres!();
    let (workdir, folder) = (Workdir::new(), open_folder());
    workdir.run("new sql mine.toml").exits(0);
    let mut command = workdir.command("check mine.toml --deny-warnings");
    command.env("TMPDIR", folder.path());
    Output::of(command).exits(0);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    workdir.write("mine.toml", workdir.read("mine.toml").replace(" FOR UPDATE \\gset", " \\gset"));
    workdir.run("check mine.toml").exits(1).says("as-if-serial violated");
}

#[test]
fn a_signal_leaves_no_server_no_database_and_no_role() {
    needs_postgres!();
    let slow = "SELECT current_database() AS name \\gset\n\\setenv NAME :name\n\\! echo $NAME >name\nSELECT count(*) FROM (SELECT generate_series(1, 1e12) FROM page) all_rows;";
    let mut admin = super::admin();
    for (signals, on) in
        [("INT", false), ("TERM", true), ("HUP", true), ("INT TERM", true), ("INT TERM", false)]
    {
        let (workdir, folder) = (Workdir::with("race.toml", race(slow, slow, "")), open_folder());
        let mut command = workdir.command(&format!(
            "check race.toml {}",
            if on { format!("--on {}", server()) } else { String::new() }
        ));
        let child = command
            .env("TMPDIR", folder.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        while !std::fs::read_to_string(workdir.path("name")).is_ok_and(|name| name.ends_with('\n'))
        {
            std::thread::sleep(Duration::from_millis(20));
        }
        for signal in signals.split(' ') {
            assert!(
                Command::new("sh")
                    .args(["-c", &format!("kill -{signal} {}", child.id())])
                    .status()
                    .unwrap()
                    .success()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        Output::from(child.wait_with_output().unwrap()).exits(if signals.contains(' ') {
            130
        } else {
            3
        });
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
        let left = "SELECT FROM pg_database WHERE datname = $1 UNION ALL SELECT FROM pg_roles WHERE rolname = $1";
        assert!(admin.query(left, &[&workdir.read("name").trim()]).unwrap().is_empty());
    }
}

#[test]
#[ignore = "it needs the server of live/servers.sh, which has TLS and passwords"]
fn a_server_is_reached_as_libpq_would() {
    let server = || std::env::var("POSTGRES").unwrap();
    let (workdir, port) = (Workdir::new(), server().rsplit([':', '/']).nth(1).unwrap().to_owned());
    let (root, socket) =
        (std::env::var("POSTGRES_CERTIFICATE").unwrap(), std::env::var("POSTGRES_SOCKET").unwrap());
    let run = |variables: &str, on: &str| {
        Output::of(
            workdir.shell(&format!("{variables} reparent check sql/stale-writer --on '{on}'")),
        )
    };
    run(&format!("PGHOST={socket} PGPORT={port} PGUSER=admin"), "postgres").exits(0);
    run("", &format!("host=localhost hostaddr=127.0.0.1 port={port} user=admin sslmode=verify-full sslrootcert={root}")).exits(0);
    run("", &format!("{}?sslmode=verify-full&sslrootcert={root}", server()))
        .exits(2)
        .says("not valid for name");
    run("PGSSLMODE=verify-ca HOME=/nowhere", &server()).exits(2).says("needs a root certificate");
    let by_password = format!("postgres://by_password@127.0.0.1:{port}/postgres?sslmode=require");
    run("PGPASSWORD=secret", &by_password).exits(0);
    run("PGPASSWORD=wrong", &by_password).exits(2).says("password authentication failed");
    run("PGPASSWORD=secret PGCHANNELBINDING=require", &by_password).exits(0);
    run("PGCHANNELBINDING=require", &server()).exits(2).says("channel binding is required");
    run("PGREQUIREAUTH=scram-sha-256", &server()).exits(2).says("PGREQUIREAUTH is set");
    workdir.write("pgpass", "*:*:*:by_password:secret\n");
    run("PGPASSFILE=pgpass", &by_password).exits(0);
}
