//! The server's simulated clock, random values and transaction ids, and the fault `stall`.

use super::statements::violate;
use super::{check, race};
use crate::Workdir;

const DOC: &str = "CREATE TABLE doc (n int, stamp TYPE); CREATE TABLE done (n int); INSERT INTO doc VALUES (0, '2020-01-01');";
const NONE_LOST: &str =
    "finally.none-lost = 'SELECT FROM doc WHERE n <> (SELECT count(*) FROM done)'";

#[test]
fn a_check_prints_the_same_every_time() {
    needs_postgres!();
    let scenario = r#"protocol = "sql"
        schema = '''CREATE EXTENSION "uuid-ossp"; CREATE EXTENSION pgcrypto;
            CREATE TABLE node (id uuid DEFAULT uuid_generate_v4(), v1 uuid DEFAULT uuid_generate_v1(), salt bytea DEFAULT gen_random_bytes(4),
              at timestamp(3) DEFAULT CURRENT_TIMESTAMP, day date DEFAULT CURRENT_DATE, tx bigint DEFAULT txid_current(), n int);
            INSERT INTO node (n) VALUES (random() * 1000);'''
        operations.add = "INSERT INTO node (n) SELECT max(n) + 1 FROM node RETURNING salt, at, day, tx, xmin, timeofday();"
        operations.copy = "INSERT INTO node SELECT id, v1, salt, at, day, tx, n + 1 FROM node ORDER BY n DESC LIMIT 1;"
        actors = { alice = "add", bob = "copy" }
        settings.now = "2031-05-06 07:08:09"
        finally.distinct = "SELECT min(v1::text), min(id::text) FROM node GROUP BY n HAVING count(*) > 1""#;
    let [one, other] =
        [(); 2].map(|()| Workdir::with("race.toml", scenario).on_server("check race.toml"));
    assert_eq!(one.stdout, other.stdout);
    one.exits(1).says("2031-05-06 07:08:09");
}

#[test]
fn every_way_to_read_the_clock_gives_the_simulated_time() {
    needs_postgres!();
    let readings = [
        "now()",
        "CURRENT_TIMESTAMP(3)",
        "LOCALTIMESTAMP",
        "current_date",
        "'now'::timestamptz",
        "date 'today'",
        "statement_timestamp()",
        "clock_timestamp()",
        "(TABLE clock)",
        "in_function()",
        "in_string()",
        "timestamp '2000-01-01' + age(timestamp '2000-01-01')",
    ];
    let schema = "CREATE TABLE seen (at timestamptz); CREATE VIEW clock AS SELECT current_timestamp;
        CREATE FUNCTION in_function() RETURNS timestamptz LANGUAGE sql STABLE AS 'SELECT CURRENT_TIMESTAMP';
        CREATE FUNCTION in_string() RETURNS timestamptz LANGUAGE plpgsql AS $$ DECLARE at timestamptz; BEGIN
          EXECUTE 'SELECT CURRENT_TIMESTAMP' INTO at; RETURN at; END $$;
        INSERT INTO seen VALUES (in_function()), (in_string());";
    let insert = format!("INSERT INTO seen VALUES ({});", readings.join("), ("));
    let more = "settings.now = '2041-05-06 12:00:00'
        finally.simulated = \"SELECT FROM seen WHERE at::date <> '2041-05-06' OR current_date <> '2041-05-06'\"";
    violate(
        schema,
        [&insert, "SELECT CURRENT_DATE \\gset\nINSERT INTO seen VALUES (:'current_date');"],
        more,
        &[],
    );
}

#[test]
fn times_tie_only_where_they_are_rounded() {
    needs_postgres!();
    let save = "SELECT n, stamp FROM doc \\gset
        WITH saved AS (UPDATE doc SET n = :n + 1, stamp = now() WHERE stamp = :'stamp' RETURNING 1) INSERT INTO done TABLE saved;";
    let twice = &format!("{save}\n{save}");
    for (precision, violated) in [(0, &["none-lost"][..]), (3, &["none-lost"]), (6, &[])] {
        let schema = DOC.replace("TYPE", &format!("timestamptz({precision})"));
        violate(&schema, [twice, save], NONE_LOST, violated);
    }
}

#[test]
fn rounded_times_can_also_differ() {
    needs_postgres!();
    let stamp = "INSERT INTO seen VALUES (now());";
    let same = "finally.same = 'SELECT FROM seen HAVING count(DISTINCT at) > 1'";
    violate("CREATE TABLE seen (at timestamp(0));", [stamp, stamp], same, &["same"]);
}

#[test]
fn random_values_come_in_either_order_also_those_of_the_setup() {
    needs_postgres!();
    let table =
        "CREATE TABLE t (n int, id uuid DEFAULT gen_random_uuid(), r float DEFAULT random());";
    let [one, other] = [1, 2].map(|n| format!("INSERT INTO t VALUES ({n});"));
    let more = "finally.up = 'SELECT FROM t a, t b WHERE a.n < b.n AND a.id < b.id'
        finally.down = 'SELECT FROM t a, t b WHERE a.n < b.n AND a.id > b.id'
        finally.less = 'SELECT FROM t a, t b WHERE a.n < b.n AND a.r < b.r'
        finally.more = 'SELECT FROM t a, t b WHERE a.n < b.n AND a.r > b.r'
        finally.fresh = 'SELECT FROM t GROUP BY id HAVING count(*) > 1'";
    let all = &["down", "less", "more", "up"];
    violate(table, [&one, &other], more, all);
    violate(&format!("{table} {one} {other}"), ["UPDATE t SET n = n * 2;"; 2], more, all);
}

#[test]
fn xmin_serves_as_an_optimistic_lock() {
    needs_postgres!();
    let schema =
        "CREATE TABLE doc (n int); CREATE TABLE done (tx bigint); INSERT INTO doc VALUES (0);";
    let bump = |condition| {
        format!(
            "SELECT n, xmin FROM doc \\gset
            WITH saved AS (UPDATE doc SET n = :n + 1 WHERE {condition} RETURNING 1) INSERT INTO done SELECT txid_current() FROM saved;"
        )
    };
    violate(schema, [&bump("true"), &bump("true")], NONE_LOST, &["none-lost"]);
    violate(schema, [&bump("xmin = :'xmin'"), &bump("doc.xmin::text = :'xmin'")], NONE_LOST, &[]);
}

#[test]
fn as_if_serial_ignores_a_stamp_but_not_a_lost_extension() {
    needs_postgres!();
    let renew = |lock| {
        format!(
            "BEGIN; SET LOCAL TimeZone = 'Asia/Tokyo'; SELECT coalesce(until, now()) AS until FROM plan {lock} \\gset
            UPDATE plan SET until = :'until'::timestamptz + '30 days', millis = extract(epoch FROM now()) * 1000, slug = md5(random()::text);
            COMMIT;"
        )
    };
    let schema = "CREATE TABLE plan (id int, parent int, until timestamptz, millis bigint, slug text); INSERT INTO plan VALUES (1);";
    let tree = "tree = 'TABLE plan'";
    violate(schema, [&renew("FOR UPDATE"), &renew("FOR UPDATE")], tree, &[]);
    violate(schema, [&renew(""), &renew("")], tree, &["as-if-serial"]);
}

#[test]
fn a_lease_lapses_only_in_a_stall_that_is_long_enough() {
    needs_postgres!();
    let schema = "CREATE TABLE lease (until timestamptz); CREATE TABLE holder (n int); INSERT INTO lease VALUES ('-infinity');";
    let claim = "WITH won AS (UPDATE lease SET until = now() + '10 min' WHERE until < now() RETURNING 1) INSERT INTO holder TABLE won;";
    let one = "finally.one = 'SELECT FROM holder HAVING count(*) > 1'";
    violate(schema, [claim, claim], &format!("{one}\nfaults.stall = 1"), &["one"]);
    violate(
        schema,
        [claim, claim],
        &format!("{one}\nfaults.stall = 1\nsettings.stall = '9m'"),
        &[],
    );
    violate(schema, [claim, &format!("SELECT pg_sleep(601); {claim}")], one, &["one"]);
    let unstalled = format!(
        "protocol = 'sql'\nschema = '''{schema}'''\noperations.claim = '''{claim}'''\nactors = {{ a = 'claim', b = 'claim' }}\n{one}"
    );
    check(&unstalled).violates(&[]).says("no-stall");
    let stalled = format!("{unstalled}\nfaults.stall = 1").replace("10 min", "2 hours");
    check(&stalled).violates(&[]).says("further off than the hour of a stall");
    check(&format!("{stalled}\nsettings.stall = '25h'")).violates(&["one"]);
    check(&format!("{unstalled}\nfaults.stall = true")).exits(2).says("must be a number");
}

#[test]
fn a_timeout_runs_out_only_in_a_stall() {
    needs_postgres!();
    let touch =
        |setting| format!("BEGIN; {setting} UPDATE page SET title = 'x' WHERE id = 'a'; COMMIT;");
    for (setting, code) in [
        ("SET LOCAL lock_timeout = 1;", "55P03"),
        (
            "SELECT set_config(name, '1ms', true) FROM (VALUES ('statement_timeout')) settings (name);",
            "57014",
        ),
    ] {
        let [timed, plain] = [setting, "SET idle_in_transaction_session_timeout = 1;"].map(touch);
        check(&race(&timed, &plain, "")).violates(&[]).says("no-stall");
        check(&race(&timed, &plain, "[faults]\nstall = 1")).violates(&["no-race-error"]).says(code);
    }
    let shown = "SET lock_timeout = '5s'; SHOW lock_timeout \\gset\nUPDATE page SET title = :'lock_timeout';";
    check(&race(shown, shown, "[finally]\nkept = \"SELECT FROM page WHERE title <> '5s'\""))
        .violates(&[]);
}

#[test]
fn a_function_catches_a_deadlock_and_its_own_lock_timeout() {
    needs_postgres!();
    let schema = "CREATE TABLE t (id int, n int); CREATE TABLE caught (code text); INSERT INTO t VALUES (1, 0), (2, 0);
        CREATE FUNCTION both_rows(first int) RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$ BEGIN
          UPDATE t SET n = 1 WHERE id = first; UPDATE t SET n = 1 WHERE id = 3 - first;
        EXCEPTION WHEN OTHERS THEN INSERT INTO caught VALUES (SQLSTATE); END $$;";
    let more = "finally.deadlock = \"SELECT FROM caught WHERE code = '40P01'\"
        finally.timeout = \"SELECT FROM caught WHERE code = '55P03'\"";
    let [one, other] = ["SELECT both_rows(1);", "SELECT both_rows(2);"];
    violate(schema, [one, other], more, &["deadlock"]);
    violate(schema, [one, one], &format!("{more}\nfaults.stall = 1"), &["timeout"]);
}

#[test]
fn a_trace_with_made_values_replays_on_another_day() {
    needs_postgres!();
    let bump = "SELECT title, (extract(epoch FROM now()) * 1000)::bigint AS millis, md5(random()::text) AS slug FROM page WHERE id = 'a' \\gset
        UPDATE page SET title = :'title' || 'x' WHERE id = 'a' AND :millis > 0 AND :'slug' <> '';";
    let workdir =
        Workdir::with("race.toml", race(bump, bump, "[settings]\nnow = '2031-01-01 00:00:00'"));
    workdir.on_server("check race.toml").exits(1);
    let trace = workdir.read("traces/race.toml");
    workdir.write("traces/race.toml", trace.replace("2031-01-01", "2032-02-02"));
    workdir.on_server("replay traces/race.toml").exits(0).says("as recorded");
}

#[test]
fn two_processes_choose_alike_and_choose_differently() {
    needs_postgres!();
    let schema = "CREATE TABLE pick (slot int, code int UNIQUE, slug text UNIQUE);";
    let pick = "INSERT INTO pick VALUES (floor(random() * 7), floor(random() * 1e6), md5(random()::text));";
    let more = "finally.apart = 'SELECT FROM pick HAVING count(DISTINCT slot) = 1'
        finally.together = 'SELECT FROM pick HAVING count(DISTINCT slot) = 2'";
    violate(schema, [pick, pick], more, &["apart", "together"]);
}

#[test]
fn as_if_serial_wants_two_copies_of_a_random_value_to_agree() {
    needs_postgres!();
    let schema = "CREATE TABLE t (id int, parent int, one uuid, other uuid, code int, retry timestamptz, tx bigint); INSERT INTO t VALUES (1);";
    let rotate = |assignments: &str| {
        format!(
            "SELECT gen_random_uuid() AS token \\gset\nUPDATE t SET one = :'token'{assignments};"
        )
    };
    let whole = rotate(
        ", other = :'token', code = random() * 1e6, retry = now() + random() * interval '9 h', tx = txid_current()",
    );
    violate(schema, [&whole, &whole], "tree = 'TABLE t'", &[]);
    let apart = rotate("; UPDATE t SET other = :'token'");
    violate(schema, [&apart, &apart], "tree = 'TABLE t'", &["as-if-serial"]);
}

#[test]
fn as_if_serial_wants_a_token_and_its_hash_from_one_operation_in_two_rows_too() {
    needs_postgres!();
    let schema = "CREATE TABLE t (id int, parent int, secret text); INSERT INTO t VALUES (1), (2);";
    let reset = "SELECT gen_random_uuid() AS token \\gset
        UPDATE t SET secret = md5(:'token') WHERE id = 1; UPDATE t SET secret = :'token' WHERE id = 2;";
    violate(schema, [reset, reset], "tree = 'TABLE t'", &["as-if-serial"]);
}

#[test]
fn as_if_serial_sees_a_lost_random_sum_and_not_a_number_that_is_drawn_again() {
    needs_postgres!();
    let schema =
        "CREATE TABLE t (id int, parent int, gold int); INSERT INTO t VALUES (1, NULL, 0);";
    let win = "UPDATE t SET gold = gold + 1 + floor(random() * 60);";
    violate(schema, [win, win], "tree = 'TABLE t'", &[]);
    // The retry draws again, and still has the sum from before its first attempt.
    let retry = |gold| {
        format!(
            "SELECT gold FROM t \\gset
            SELECT 1 + floor(random() * 60) AS won \\gset
            UPDATE t SET gold = gold + :won WHERE gold = :gold;
            SELECT :ROW_COUNT = 0 AS lost \\gset
            \\if :lost\nUPDATE t SET gold = {gold} + 1 + floor(random() * 60);\n\\endif\n"
        )
    };
    violate(schema, [&retry("gold"), &retry("gold")], "tree = 'TABLE t'", &[]);
    violate(schema, [&retry(":gold"), &retry(":gold")], "tree = 'TABLE t'", &["as-if-serial"]);
}

#[test]
fn the_setup_runs_in_the_minute_of_the_actors_and_may_run_in_their_second() {
    needs_postgres!();
    let schema = "CREATE TABLE sms (at timestamptz DEFAULT now()); INSERT INTO sms DEFAULT VALUES;";
    for window in ["minute", "second"] {
        let send = format!(
            "INSERT INTO sms SELECT now() FROM sms WHERE at >= date_trunc('{window}', now()) HAVING count(*) < 2;"
        );
        let quota = format!(
            "finally.quota = \"SELECT FROM sms GROUP BY date_trunc('{window}', at) HAVING count(*) > 2\""
        );
        violate(schema, [&send, &send], &quota, &["quota"]);
    }
}

#[test]
fn a_transaction_id_is_the_same_in_a_view_and_after_a_write() {
    needs_postgres!();
    let schema = "CREATE TABLE t (n int); INSERT INTO t VALUES (0); CREATE VIEW tagged AS SELECT n, xmin::text AS etag FROM t;
        CREATE FUNCTION corner(OUT xmin int, OUT xmax int) LANGUAGE plpgsql AS 'BEGIN xmin := 1; xmax := xmin; END';";
    let bump = "UPDATE t SET n = n + 1;";
    let check = "BEGIN; UPDATE t SET n = n + 1; SELECT corner(), 1 / (etag = txid_current()::text)::int FROM tagged; COMMIT;";
    violate(schema, [bump, check], "finally.both = 'SELECT FROM t WHERE n <> 2'", &[]);
}

#[test]
fn a_stall_ends_a_session_that_may_not_be_idle_for_so_long() {
    needs_postgres!();
    let schema = "CREATE TABLE step (n int);";
    let more = "faults.stall = 1\nfinally.whole = 'SELECT FROM step HAVING count(*) = 1'";
    let script = |limit| {
        format!(
            "SET idle_in_transaction_session_timeout = '{limit}'; INSERT INTO step VALUES (1);
            BEGIN; INSERT INTO step VALUES (2); COMMIT;"
        )
    };
    violate(schema, [&script("30s"), "TABLE step;"], more, &["whole"]);
    violate(schema, [&script("2h"), "TABLE step;"], more, &[]);
}

#[test]
fn the_trigger_of_moddatetime_reads_the_simulated_clock() {
    needs_postgres!();
    let schema = DOC.replace("TYPE", "timestamptz")
        + "CREATE EXTENSION moddatetime; CREATE TRIGGER stamp BEFORE UPDATE ON doc FOR EACH ROW EXECUTE FUNCTION moddatetime(stamp);";
    let more = "settings.now = '2041-05-06 12:00:00'
        finally.stamped = \"SELECT FROM doc WHERE stamp::date <> '2041-05-06'\"";
    violate(&schema, ["UPDATE doc SET n = n + 1;"; 2], more, &[]);
}

#[test]
fn times_that_the_code_rounds_to_seconds_can_differ() {
    needs_postgres!();
    let once = "finally.once = 'SELECT FROM sent HAVING count(*) > 1'";
    for (kind, second) in [
        ("bigint", "extract(epoch FROM now())"),
        ("timestamptz", "date_trunc('second', now())"),
        ("text", "to_char(now(), 'YYYYMMDD-HH24MISS')"),
    ] {
        let send = format!("INSERT INTO sent VALUES ({second}) ON CONFLICT DO NOTHING;");
        violate(&format!("CREATE TABLE sent (at {kind} UNIQUE);"), [&send; 2], once, &["once"]);
    }
}

#[test]
fn a_rare_branch_is_taken_and_a_loop_that_draws_anew_ends() {
    needs_postgres!();
    let (schema, never) = ("CREATE TABLE done (n int);", "finally.never = 'TABLE done'");
    for rare in ["random() < 0.01", "random() > 0.99"] {
        violate(
            schema,
            [&format!("INSERT INTO done SELECT 1 WHERE {rare};"), "SELECT 1;"],
            never,
            &["never"],
        );
    }
    let anew = "DO $$ BEGIN WHILE random() < 0.5 LOOP END LOOP; END $$;";
    violate(schema, [anew; 2], never, &[]);
}

#[test]
fn as_if_serial_ignores_a_duration_a_hash_of_the_time_and_a_salt() {
    needs_postgres!();
    let schema = "CREATE EXTENSION pgcrypto; CREATE TABLE job (id int, parent int, n int, made text); INSERT INTO job VALUES (1, NULL, 0), (2, NULL, 0);";
    for made in [
        "clock_timestamp() - now()",
        "concat(pg_sleep(2), extract(epoch FROM clock_timestamp() - now())::int)",
        "md5(n || clock_timestamp()::text)",
        "crypt('secret', gen_salt('bf', 4))",
        "gen_salt('md5')",
    ] {
        println!("{made}");
        let save = |id: u8| {
            format!(
                "BEGIN; SELECT n FROM job WHERE id = {id} \\gset\nUPDATE job SET n = :n + 1, made = {made} WHERE id = {id}; COMMIT;"
            )
        };
        violate(schema, [&save(1), &save(2)], "tree = 'TABLE job'", &[]);
        violate(schema, [&save(1), &save(1)], "tree = 'TABLE job'", &["as-if-serial"]);
    }
    let [one, other] = [1, 2].map(|id| {
        format!(
            "SELECT now() AS began \\gset\nUPDATE job SET made = now() - :'began' WHERE id = {id};"
        )
    });
    violate(schema, [&one, &other], "tree = 'TABLE job'\nfaults.stall = 1", &[]);
}

#[test]
fn a_loop_in_the_server_that_polls_without_end_is_inconclusive() {
    needs_postgres!();
    let poll = "DO $$ BEGIN WHILE NOT pg_try_advisory_xact_lock(1) LOOP PERFORM pg_sleep(0.1); END LOOP; END $$;";
    check(&race(poll, poll, "")).exits(3).says("has slept 128 times");
}
