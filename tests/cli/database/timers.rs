//! The timers of an application that is waiting for a reply.

use super::check;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/database/drivers");
const ADD: &str = "INSERT INTO note VALUES (NULL, 1)";
const ADD_ONCE: &str = "INSERT INTO note VALUES (1, 1) ON CONFLICT DO NOTHING";
const ADD_COUNT: &str = "INSERT INTO note SELECT NULL, count(*) FROM note";
const STALL: &str = "faults.stall = 1";

/// One actor that runs `sql` with this habit. It must leave a note, and no two with the same value.
fn notes(command: &str, sql: &str, faults: &str) -> String {
    format!(
        "protocol = 'sql'
        folder = '{FOLDER}'
        schema = 'CREATE TABLE note (id int UNIQUE, value int)'
        operations.add.run = '{command} \"{sql}\"'
        actors.alice = 'add'
        finally.distinct = 'SELECT value FROM note GROUP BY value HAVING count(*) > 1'
        finally.some = 'SELECT WHERE NOT EXISTS (SELECT FROM note)'
        {faults}"
    )
}

#[test]
#[ignore = "it needs PostgreSQL, asyncpg, psycopg and node-postgres"]
fn a_statement_that_has_timed_out_can_land_beside_its_retry() {
    for command in [
        "node timers.cjs race_on_pool",
        "node timers.cjs query_timeout",
        "node timers.cjs compensate",
        "python timers.py asyncpg_timeout",
        "python timers.py psycopg_timeout",
        "python timers.py deadline",
    ] {
        println!("{command}");
        check(&notes(command, ADD, STALL)).violates(&["distinct"]);
    }
}

#[test]
#[ignore = "it needs PostgreSQL, asyncpg, psycopg and node-postgres"]
fn a_retry_is_safe_with_no_stall_with_a_key_or_in_a_transaction() {
    check(&notes("node timers.cjs race_on_pool", ADD, "")).violates(&[]);
    check(&notes("node timers.cjs race_on_pool", ADD_ONCE, STALL)).violates(&[]);
    check(&notes("python timers.py in_transaction", ADD, STALL)).violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL and node-postgres"]
fn only_a_short_timer_overtakes_a_request_with_no_fault() {
    check(&notes("node timers.cjs stagger", ADD_COUNT, ""))
        .violates(&["distinct"])
        .says("after a short timer");
    check(&notes("node timers.cjs stagger_by_a_second", ADD_COUNT, "")).violates(&[]);
    check(&notes("node timers.cjs stagger_by_a_second", ADD_COUNT, STALL)).violates(&["distinct"]);
    check(&notes("node timers.cjs heartbeat", ADD, "")).violates(&[]);
}

#[test]
#[ignore = "it needs PostgreSQL and node-postgres"]
fn a_login_can_be_overtaken_by_the_exit_and_can_time_out() {
    check(&notes("node timers.cjs leave", ADD, "")).violates(&["some"]).says("slow logins");
    check(&notes("node timers.cjs connect_timeout", ADD, STALL)).violates(&["some"]);
}

#[test]
#[ignore = "it needs PostgreSQL and node-postgres"]
fn either_task_can_run_ahead_of_the_other() {
    let set = "INSERT INTO note VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET value = $2";
    let crossed =
        "finally.crossed = 'SELECT FROM note HAVING count(*) = 2 AND bool_and(id <> value)'";
    check(&notes("node timers.cjs uneven", set, crossed)).violates(&["crossed", "distinct"]);
}

#[test]
#[ignore = "it needs PostgreSQL and node-postgres"]
fn replies_can_come_in_another_order_than_their_commits() {
    let count =
        "INSERT INTO note VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET value = 2 RETURNING value";
    check(&notes("node timers.cjs last_reply", count, "")).violates(&["distinct"]);
}
