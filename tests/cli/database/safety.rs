//! A check with `--on` leaves the server as it has found it.

use std::process::Stdio;

use super::{PAGES, SCENARIOS, admin, check, check_alone, race, server};
use crate::{Output, Workdir};

const THROWAWAY: &str = "The throwaway server can do it";
const TOUCH: &str = "UPDATE page SET title = 'x';";

/// The state of a server that has roles and a database of its user's.
struct Inhabited(Vec<String>);

impl Inhabited {
    fn new() -> Inhabited {
        for sql in [
            "CREATE ROLE app LOGIN CREATEDB PASSWORD 'real'; CREATE ROLE staff; GRANT staff TO app",
            "CREATE DATABASE shop OWNER app",
            "ALTER ROLE app SET work_mem = '5MB'; ALTER DATABASE shop SET work_mem = '6MB'; CREATE TABLE kept AS SELECT 1",
        ] {
            admin().batch_execute(sql).unwrap();
        }
        Inhabited(Inhabited::state())
    }

    fn state() -> Vec<String> {
        let sql = "SELECT r::text FROM pg_authid r UNION ALL SELECT m::text FROM pg_auth_members m
            UNION ALL SELECT s::text FROM pg_db_role_setting s UNION ALL SELECT d::text FROM pg_shdescription d
            UNION ALL SELECT (datname, datdba, datacl, datconnlimit)::text FROM pg_database
            UNION ALL SELECT (name, setting)::text FROM pg_file_settings UNION ALL SELECT slot_name FROM pg_replication_slots
            UNION ALL SELECT k::text FROM kept k ORDER BY 1";
        admin().query(sql, &[]).unwrap().iter().map(|row| row.get(0)).collect()
    }

    #[track_caller]
    fn is_unchanged(&self) {
        assert_eq!(Inhabited::state(), self.0);
    }
}

fn with_schema(sql: &str) -> String {
    race(TOUCH, TOUCH, "").replace("INSERT INTO", &format!("{sql}\nINSERT INTO"))
}

#[test]
fn what_would_change_the_server_is_refused_there_and_runs_on_a_throwaway_one() {
    needs_postgres!();
    let server = Inhabited::new();
    for file in [
        "discard-all-is-superuser",
        "do-block-changes-password",
        "do-block-leaves-login",
        "operation-alters-role",
    ] {
        Workdir::new()
            .on_server(&format!("check {SCENARIOS}/server/{file}.toml"))
            .exits(2)
            .says(THROWAWAY);
        server.is_unchanged();
    }
    let alone = |file| Workdir::new().run(&format!("check {SCENARIOS}/server/{file}.toml"));
    alone("do-block-changes-password").exits(0);
    alone("do-block-leaves-login").exits(0);
    alone("operation-alters-role").exits(2).says("an operation alters the role app");
}

#[test]
fn no_schema_gets_past_its_own_database() {
    needs_postgres!();
    let server = Inhabited::new();
    for sql in [
        "ALTER ROLE app PASSWORD 'dev';",
        "ALTER ROLE app SET work_mem = '7MB';",
        "ALTER ROLE app RENAME TO old;",
        "CREATE ROLE app;",
        "CREATE ROLE boss SUPERUSER;",
        "CREATE ROLE reader IN ROLE staff;",
        "DROP ROLE staff;",
        "DROP OWNED BY app;",
        "REVOKE staff FROM app;",
        "GRANT pg_execute_server_program TO CURRENT_USER;",
        "SET ROLE app; ALTER ROLE app PASSWORD 'dev';",
        "RESET SESSION AUTHORIZATION; RESET ROLE; ALTER SYSTEM SET work_mem = '7MB';",
        "SELECT set_config('session_authorization', 'postgres', false);",
        "DO $$ BEGIN EXECUTE 'ALTER DATABASE shop CONNECTION LIMIT 0'; END $$;",
        "ALTER DATABASE shop SET session_preload_libraries = 'x';",
        "SELECT pg_create_physical_replication_slot('slot');",
        "SELECT reparent_loading.run('CREATE EXTENSION ltree; DROP ROLE staff', 'public');",
        "CREATE EXTENSION dblink; SELECT dblink_exec('dbname=postgres user=postgres', 'DELETE FROM kept');",
    ] {
        check(&with_schema(sql)).exits(2).says(THROWAWAY);
        server.is_unchanged();
    }
    for sql in [
        "DROP DATABASE shop; GRANT ALL ON DATABASE shop TO PUBLIC; ALTER DATABASE shop SET work_mem = '7MB';",
        "GRANT ALL ON page TO app, staff; ALTER TABLE page OWNER TO app; CREATE POLICY p ON page TO app USING (true);",
        "CREATE ROLE made LOGIN CREATEROLE PASSWORD 'x'; CREATE ROLE member IN ROLE made; GRANT made TO app;",
        "DO $$ BEGIN CREATE ROLE app; EXCEPTION WHEN duplicate_object THEN END $$;",
        "DO $$ BEGIN IF to_regrole('new') IS NULL THEN CREATE ROLE new LOGIN; END IF; END $$; ALTER ROLE new SET work_mem = '7MB';",
        "BEGIN; CREATE SCHEMA tools; CREATE EXTENSION pageinspect SCHEMA tools; COMMIT; DROP EXTENSION pageinspect;",
        "ALTER DATABASE shop CONNECTION LIMIT 0; DO $$ BEGIN EXECUTE format('ALTER DATABASE %I IS_TEMPLATE true', current_database()); END $$;",
    ] {
        check(&with_schema(sql)).violates(&[]);
        server.is_unchanged();
    }
}

#[test]
fn no_code_of_a_scenario_runs_as_a_superuser() {
    needs_postgres!();
    let server = Inhabited::new();
    let schema = "CREATE FUNCTION is_ordinary() RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
          ASSERT NOT EXISTS (SELECT FROM pg_roles WHERE rolsuper AND rolname IN (current_user, session_user)); RETURN true; END $$;
        CREATE INDEX ON page ((id = '' OR public.is_ordinary()));
        CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM public.is_ordinary(); END $$;
        CREATE EVENT TRIGGER on_ddl ON ddl_command_end EXECUTE FUNCTION on_ddl(); CREATE EXTENSION ltree;";
    let scenario = with_schema(schema).replace("one = '''", "one = '''DISCARD ALL;")
        + "[always]\nordinary = 'SELECT WHERE NOT is_ordinary()'";
    check(&scenario).violates(&[]);
    server.is_unchanged();
}

#[test]
fn no_operation_changes_a_role_or_a_database() {
    needs_postgres!();
    let server = Inhabited::new();
    for (sql, why) in [
        ("SET ROLE app;", THROWAWAY),
        ("CREATE ROLE made;", THROWAWAY),
        ("ALTER DATABASE shop SET work_mem = '7MB';", THROWAWAY),
        ("ALTER ROLE CURRENT_USER SET work_mem = '7MB';", "an operation alters the role"),
        (
            "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET jit = on', current_database()); END $$;",
            "alters its database",
        ),
    ] {
        check(&race(TOUCH, sql, "")).exits(2).says(why);
        server.is_unchanged();
    }
    let as_app = race(TOUCH, TOUCH, "[settings]\nrole = 'app'")
        .replace("INSERT", "GRANT ALL ON page TO app; INSERT");
    check(&as_app).exits(2).says("the server has a role app of its own").says(THROWAWAY);
    check_alone(&as_app).violates(&[]);
    server.is_unchanged();
}

#[test]
fn checks_at_once_share_a_role_and_the_last_one_drops_it() {
    needs_postgres!();
    let inhabited = Inhabited::new();
    let workdir = Workdir::with(
        "defined.toml",
        format!(
            "{PAGES}settings.role = 'web'\noperations.touch = \"{TOUCH}\"\nactors = {{ a = 'touch', b = 'touch' }}"
        )
        .replace("INSERT", "CREATE ROLE writer; CREATE ROLE web IN ROLE writer; GRANT ALL ON page TO writer; INSERT"),
    );
    for file in [format!("{SCENARIOS}/server/two-at-once-leave-role.toml"), "defined.toml".into()]
        .iter()
        .cycle()
        .take(10)
    {
        let start = |_| {
            let mut command = workdir.command(&format!("check {file} --on {}", server()));
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        };
        for child in [0, 1, 2].map(start) {
            let output = Output::from(child.wait_with_output().unwrap()).exits(0);
            assert!(!output.stderr.contains("may be left"), "{}", output.stderr);
        }
        inhabited.is_unchanged();
    }
}

#[test]
fn a_server_that_admits_only_its_own_users_is_refused() {
    needs_postgres!();
    let server = Inhabited::new();
    let rules: String = admin().query_one("SHOW hba_file", &[]).unwrap().get(0);
    std::fs::write(rules, "local all postgres trust").unwrap();
    admin().batch_execute("SELECT pg_reload_conf(), pg_sleep(0.2)").unwrap();
    check(&race(TOUCH, TOUCH, "")).exits(2).says("pg_hba.conf must let them in");
    server.is_unchanged();
}

#[test]
fn one_scenario_leaves_nothing_for_the_next_on_a_throwaway_server() {
    needs_postgres!();
    let scenario =
        with_schema("CREATE ROLE made; ALTER SYSTEM SET default_transaction_read_only = on;");
    let workdir = Workdir::with("one.toml", &scenario);
    workdir.write("other.toml", &scenario);
    workdir.run("check one.toml other.toml --threads 1").exits(0);
}

#[test]
fn no_process_outlives_a_check_that_ends_or_is_killed() {
    needs_postgres!();
    let is_alive = |pid: &str| {
        std::fs::read(format!("/proc/{}/cmdline", pid.trim())).is_ok_and(|line| !line.is_empty())
    };
    let daemon = "env -u LD_PRELOAD setsid sleep 600 & echo $! >>pids";
    for end in ["exit 1", "kill -KILL $PPID; exec env -u LD_PRELOAD sleep 600"] {
        let scenario = format!(
            "{PAGES}operations.one.run = \"sh -c '{daemon}; echo $$ >>pids; {end}'\"\nactors.alice = 'one'"
        );
        let workdir = Workdir::with("race.toml", scenario);
        workdir.command("check race.toml").output().unwrap();
        let (pids, began) = (workdir.read("pids"), std::time::Instant::now());
        while pids.lines().any(is_alive) {
            assert!(began.elapsed().as_secs() < 60, "{pids}");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
}
