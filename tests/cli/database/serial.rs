//! What a race is compared with: results, roles, levels and new nodes.

use super::statements::violate;
use super::{SCENARIOS, check, check_alone, race};
use crate::Workdir;

#[test]
fn each_scenario_gets_the_verdicts_that_it_expects() {
    needs_postgres!();
    let all = format!("check {SCENARIOS}/verdicts");
    Workdir::new().run(&all).exits(0).says("7 scenarios");
    Workdir::new().on_server(&all).exits(0);
}

#[test]
#[ignore = "it needs PostgreSQL and psycopg"]
fn a_crash_is_no_refusal_and_a_second_database_is_refused() {
    let check = |file| Workdir::new().run(&format!("check {SCENARIOS}/python/{file}.toml"));
    check("crash-masked-by-refusal").exits(0).says("failed (TypeError)");
    check("two-databases").exits(2).says("which the scenario does not have");
}

#[test]
fn failures_differ_by_their_exit_codes_and_their_exceptions() {
    needs_postgres!();
    let show = |crash: &str, allowed: &str| {
        let scenario = race("DELETE FROM page WHERE id = 'a';", "", "")
            .replace("other = '''\n'''", "other = { run = 'sh show.sh' }")
            .replace("'other'", &format!("'other {allowed}'"));
        let workdir = Workdir::with("race.toml", scenario);
        let is_there = "[ \"$(psql -Atc \"SELECT 1 FROM page WHERE id = 'a'\")\" ]";
        workdir.write("show.sh", format!("{is_there} || exit 1\n{is_there} || {{ {crash}; }}"));
        workdir.on_server("check race.toml --format json")
    };
    let raises = "echo 'app.StaleError: gone' >&2; exit 1";
    show("exit 1", "").violates(&[]);
    show("exit 4", "").violates(&["no-race-error"]).says("failed (exit 4)");
    show(raises, "").violates(&["no-race-error"]).says("failed (app.StaleError)");
    show(raises, "=> ok or exit 1").violates(&[]);
    show("exit 4", "=> ok or exit 1").violates(&["no-race-error", "results"]);
    show(raises, "=> ok or StaleError").violates(&["results"]);
}

#[test]
fn an_allowed_error_hides_no_other() {
    needs_postgres!();
    let both = |first, second| {
        format!(
            "BEGIN; SELECT FROM page WHERE id = 'r' FOR SHARE NOWAIT; UPDATE page SET title = 'x' WHERE id = '{first}';
            UPDATE page SET title = 'x' WHERE id IN ('{second}', 'r'); COMMIT;"
        )
    };
    let allowing = |codes: &str| {
        let scenario = race(&both('a', 'b'), &both('b', 'a'), "");
        check(
            &scenario
                .replace("'one'", &format!("'one => {codes}'"))
                .replace("'other'", &format!("'other => {codes}'")),
        )
    };
    allowing("ok or 55P03").violates(&["no-race-error", "results"]).says("40P01");
    allowing("ok or 55P03 or 40p01").violates(&[]);
}

#[test]
fn the_level_of_the_actors_role_applies_unless_the_scenario_sets_one() {
    needs_postgres!();
    let scenario = |schema: &str, settings: &str| {
        let bump = "UPDATE page SET title = title || 'x';";
        let schema = format!(
            "CREATE ROLE app; ALTER ROLE app SET default_transaction_isolation = 'repeatable read'; {schema}"
        );
        race(bump, bump, &format!("[settings]\n{settings}"))
            .replace("INSERT", &format!("{schema} INSERT"))
    };
    let (granted, owned) = ("GRANT ALL ON page TO app;", "ALTER TABLE page OWNER TO app;");
    for check in [check, check_alone] {
        check(&scenario(granted, "role = 'app'")).violates(&["no-race-error"]).says("40001");
        check(&scenario(owned, "role = 'app'")).violates(&["no-race-error"]).says("40001");
        check(&scenario(owned, "")).violates(&["no-race-error"]).says("40001");
        check(&scenario(granted, "role = 'app'\nisolation = 'read-committed'")).violates(&[]);
        check(&scenario(granted, "")).violates(&[]).says("other-role");
        check(&scenario(granted, "role = 'ap'")).exits(2).says("the nearest is `app`");
    }
}

#[test]
fn new_nodes_are_renamed_whatever_makes_their_ids() {
    needs_postgres!();
    for id in
        ["nextval('s')", "'N-' || nextval('s')", "md5(nextval('s')::text)", "gen_random_uuid()"]
    {
        let add = |title| {
            format!(
                "INSERT INTO page VALUES ({id}, 'a', '{title}') RETURNING id \\gset
                INSERT INTO page VALUES ({id}, :'id', '{title}');"
            )
        };
        let scenario =
            race(&add("x"), &add("y"), "").replace("CREATE", "CREATE SEQUENCE s; CREATE");
        let with_links = "parent, title, (SELECT max(id) FROM page child WHERE child.parent = page.id AND page.title <> '') FROM";
        check(&scenario.replace("parent, title FROM", with_links)).violates(&[]);
    }
}

#[test]
fn an_id_that_is_worked_out_from_a_stale_read_is_not_renamed() {
    needs_postgres!();
    for suffix in ["'x'", "nextval('s')"] {
        let add = format!(
            "SELECT title FROM page WHERE id = 'a' \\gset\nINSERT INTO page VALUES (:'title' || '/' || {suffix}, 'a');"
        );
        let rename = "UPDATE page SET title = CASE id WHEN 'a' THEN 'new' END, id = regexp_replace(id, '^old/', 'new/') WHERE id = 'a' OR parent = 'a';";
        let scenario = race(&add, rename, "")
            .replace("CREATE", "CREATE SEQUENCE s; CREATE")
            .replace("('a', 'r', '')", "('a', 'r', 'old')");
        check(&scenario).violates(&["as-if-serial"]);
    }
}

#[test]
fn a_level_has_the_precedence_that_the_server_gives_it() {
    needs_postgres!();
    let [strict, lax] = ["serializable", "read committed"]
        .map(|level| format!("SET default_transaction_isolation = '{level}';"));
    let scenario = |schema: &str| {
        let bump = "UPDATE page SET title = title || 'x';";
        race(bump, bump, "[settings]\nrole = 'app'").replace(
            "INSERT",
            &format!("CREATE ROLE app; {schema} GRANT ALL ON page TO app; INSERT"),
        )
    };
    for check in [check, check_alone] {
        check(&scenario(&format!("ALTER ROLE ALL {strict}"))).violates(&["no-race-error"]);
        check(&scenario(&format!("ALTER ROLE app IN DATABASE shop {lax} ALTER ROLE app {strict}")))
            .violates(&[]);
        check(&scenario(&format!("ALTER DATABASE shop {lax} ALTER ROLE ALL {strict}")))
            .violates(&[]);
        check(&scenario(&format!("ALTER ROLE app {strict} DROP ROLE app; CREATE ROLE app;")))
            .violates(&[]);
    }
    let other = scenario("").replace(
        "CREATE TABLE",
        &format!("ALTER DATABASE ledger {strict}\n\\connect shop\nCREATE TABLE"),
    );
    check(&other).exits(2).says("the database `ledger`");
}

#[test]
fn a_function_is_bound_by_policies_as_its_owner_would_be() {
    needs_postgres!();
    let scenario = |owners: &str| {
        let schema = format!(
            "CREATE ROLE app; CREATE FUNCTION bump() RETURNS void SECURITY DEFINER LANGUAGE plpgsql AS $$ DECLARE seen text; BEGIN
              SELECT title INTO seen FROM page; UPDATE page SET title = seen || 'x'; END $$;
            ALTER TABLE page ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; {owners}\n'''\ntree"
        );
        race("SELECT bump();", "SELECT bump();", "[settings]\nrole = 'app'")
            .replace("'''\ntree", &schema)
    };
    for check in [check, check_alone] {
        check(&scenario("ALTER FUNCTION bump OWNER TO postgres;")).violates(&["as-if-serial"]);
        check(&scenario(
            "ALTER FUNCTION bump OWNER TO migrator; ALTER TABLE page OWNER TO migrator;",
        ))
        .violates(&[]);
        check(&scenario("")).exits(2).says("names no owner");
    }
}

#[test]
fn a_number_that_follows_the_clock_can_lose_an_update() {
    needs_postgres!();
    for (kind, value) in [
        ("numeric(12, 2)", "trunc(n - 0.01 * AGE, 2) + 20"),
        ("float8", "least(200, n + 0.1 * AGE) - 1"),
        ("float8", "n * exp(-AGE / 86400) + 1"),
    ] {
        let schema = format!(
            "CREATE TABLE t (id int, parent int, n {kind}, at timestamptz); INSERT INTO t VALUES (1, NULL, 100, now());"
        );
        for (lock, violated) in [("", &["as-if-serial"][..]), ("FOR UPDATE", &[])] {
            let value = value.replace("AGE", "extract(epoch FROM clock_timestamp() - at)");
            let change = format!(
                "BEGIN; SELECT {value} AS n FROM t {lock} \\gset\nUPDATE t SET n = :n, at = now(); COMMIT;"
            );
            violate(&schema, [&change, &change], "tree = 'TABLE t'", violated);
        }
    }
}

#[test]
fn two_copies_of_a_time_must_agree() {
    needs_postgres!();
    let schema = "CREATE TABLE t (id int, parent int, at timestamptz); INSERT INTO t VALUES (1, NULL), (2, 1);";
    let trash = "SELECT now() \\gset\nUPDATE t SET at = :'now' WHERE id = 1; UPDATE t SET at = :'now' WHERE id = 2;";
    violate(schema, [trash, trash], "tree = 'TABLE t'", &["as-if-serial"]);
    let whole = format!("BEGIN; {trash} COMMIT;");
    violate(schema, [&whole, &whole], "tree = 'TABLE t'", &[]);
    let [one, other] = [3, 4].map(|id| {
        format!(
            "BEGIN; INSERT INTO t VALUES ({id}, 1, now());
            UPDATE t SET at = greatest(at, now()), parent = {id} WHERE id = 2; COMMIT;"
        )
    });
    violate(schema, [&one, &other], "tree = 'TABLE t'", &[]);
}

#[test]
fn only_operations_that_overlap_collide_on_a_millisecond() {
    needs_postgres!();
    let add = "INSERT INTO history VALUES (now());";
    for (digits, violated) in [(3, &["no-race-error"][..]), (6, &[])] {
        let schema = format!("CREATE TABLE history (at timestamp({digits}) PRIMARY KEY);");
        violate(&schema, [add, add], "", violated);
    }
}

#[test]
fn a_gap_in_a_sequence_is_no_difference() {
    needs_postgres!();
    let schema = "CREATE SEQUENCE s; CREATE TABLE t (id int, parent int, version int, n int); INSERT INTO t VALUES (1, NULL, 0, 0);";
    let save = "UPDATE t SET version = nextval('s'), n = n + 1;";
    violate(schema, [save, save], "tree = 'TABLE t'", &[]);
    let tree = "tree = \"SELECT id, parent, 'INV-' || lpad(version::text, 5, '0'), n FROM t\"";
    violate(schema, [save, save], tree, &[]);
    let early = "SELECT nextval('s') \\gset\nUPDATE t SET version = :nextval, n = n + 1;";
    violate(schema, [early, early], "tree = 'TABLE t'", &["as-if-serial"]);
}

const FILES: &str = "CREATE TABLE blob (id serial PRIMARY KEY, body text);
    CREATE TABLE file (id serial PRIMARY KEY, parent int, name text, made text, extra text); INSERT INTO file (name) VALUES ('r');";

#[test]
fn a_hash_of_times_or_of_random_values_can_be_stale() {
    needs_postgres!();
    for made in ["now()", "gen_random_uuid()"] {
        for (lock, violated) in [("", &["as-if-serial"][..]), ("FOR UPDATE", &[])] {
            let [one, other] = ["x", "y"].map(|name| {
                format!(
                    "BEGIN; SELECT FROM file WHERE id = 1 {lock}; INSERT INTO file (parent, name, made) VALUES (1, '{name}', {made});
                    UPDATE file SET extra = (SELECT md5(string_agg(made, '' ORDER BY name)) FROM file) WHERE id = 1; COMMIT;"
                )
            });
            violate(FILES, [&one, &other], "tree = 'TABLE file'", violated);
        }
    }
}

#[test]
fn a_secret_and_its_hash_must_come_from_one_operation() {
    needs_postgres!();
    let rotate = "SELECT gen_random_uuid() AS secret \\gset
        UPDATE file SET made = :'secret'; UPDATE file SET extra = md5(:'secret');";
    violate(FILES, [rotate, rotate], "tree = 'TABLE file'", &["as-if-serial"]);
}

#[test]
fn keys_of_another_table_are_renamed_and_so_are_ids_beside_a_time() {
    needs_postgres!();
    let (list, stale) = ("concat_ws(',', made, :id)", "concat_ws(',', :'made', :id)");
    for (made, violated) in [(":id", &[][..]), (list, &[]), (stale, &["as-if-serial"])] {
        let [one, other] = ["x", "y"].map(|name| {
            format!(
                "BEGIN; INSERT INTO blob DEFAULT VALUES RETURNING id, (SELECT coalesce(made, '') FROM file) AS made \\gset
                UPDATE file SET name = '{name}', made = {made}; COMMIT;"
            )
        });
        violate(FILES, [&one, &other], "tree = 'TABLE file'", violated);
    }
    let apart = "INSERT INTO blob DEFAULT VALUES RETURNING id \\gset
        UPDATE file SET made = :id; UPDATE file SET extra = :id;";
    violate(FILES, [apart, apart], "tree = 'TABLE file'", &["as-if-serial"]);
    let [one, other] = ["x", "y"].map(|name| {
        format!(
            "INSERT INTO blob (body) VALUES ('{name}') RETURNING id \\gset
            UPDATE file SET made = :id; UPDATE file SET name = '{name}';"
        )
    });
    violate(FILES, [&one, &other], "tree = 'TABLE file'", &["as-if-serial"]);
    let in_step = "INSERT INTO blob DEFAULT VALUES RETURNING id \\gset
        INSERT INTO file (parent, made) VALUES (1, :id);";
    let schema = format!("{FILES} INSERT INTO blob DEFAULT VALUES;");
    violate(&schema, [in_step, in_step], "tree = 'TABLE file'", &[]);
    let add = "BEGIN; INSERT INTO file (parent) VALUES (1) RETURNING id \\gset
        UPDATE file SET extra = json_build_object('id', :id, 'at', now(), 'limit', 3) WHERE id = 1; COMMIT;";
    violate(FILES, [add, add], "tree = 'TABLE file'\nsettings.now = '2030-02-03 02:03:02'", &[]);
}
