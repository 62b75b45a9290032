//! Statements that touch more than their text shows.

use super::statements::violate;

const ACCOUNTS: &str = "CREATE TABLE account (id int, balance int); CREATE TABLE audit (total int);
    INSERT INTO account VALUES (1, 50), (2, 50);
    CREATE VIEW balances AS TABLE account; CREATE VIEW locked AS SELECT * FROM account FOR UPDATE;";

#[test]
fn a_read_is_seen_through_any_name() {
    needs_postgres!();
    let long = "a_name_that_the_server_cuts_short_since_it_has_over_sixty_three_bytes";
    let schema = format!("{ACCOUNTS} CREATE VIEW {long} AS TABLE account;");
    let transfer = "UPDATE account SET balance = balance + 20 * id - 30;";
    let sum = "finally.sum = 'SELECT FROM audit WHERE total <> 100'";
    for (first, name) in
        [("", long), ("CREATE TEMP VIEW v AS TABLE account;", "v"), ("", r#"U&"b\0061lances""#)]
    {
        for (begin, commit) in [("", ""), ("BEGIN; SELECT FROM account;", "COMMIT;")] {
            let audit = format!(
                "{first} {begin} SELECT balance AS a FROM {name} WHERE id = 1 \\gset
                SELECT balance AS b FROM {name} WHERE id = 2 \\gset
                INSERT INTO audit VALUES (:a + :b); {commit}"
            );
            violate(&schema, [transfer, &audit], sum, &["sum"]);
        }
    }
}

#[test]
fn so_is_a_lock() {
    needs_postgres!();
    let lock = |first: i32| {
        let row = |id| format!(r#"SELECT FROM U&"l\006fcked" WHERE id = {id};"#);
        format!("BEGIN; {} {} COMMIT;", row(first), row(3 - first))
    };
    violate(ACCOUNTS, [&lock(1), &lock(2)], "", &["no-race-error"]);
}

#[test]
fn a_materialized_view_is_data_like_any_other() {
    needs_postgres!();
    let schema = format!(
        "{ACCOUNTS} CREATE MATERIALIZED VIEW size AS SELECT count(*) FROM account; CREATE UNIQUE INDEX ON size (count);"
    );
    let fresh = "finally.fresh = 'SELECT FROM size WHERE count <> (SELECT count(*) FROM account)'";
    for how in ["", "CONCURRENTLY"] {
        let add = format!("INSERT INTO account VALUES (3); REFRESH MATERIALIZED VIEW {how} size;");
        violate(&schema, [&add, &add], fresh, &[]);
        violate(&schema, [&add, "INSERT INTO account VALUES (4);"], fresh, &["fresh"]);
    }
    let dumped = format!(
        "{ACCOUNTS} CREATE MATERIALIZED VIEW size AS SELECT count(*) FROM account WITH NO DATA;"
    );
    let add = "INSERT INTO account VALUES (3); REFRESH MATERIALIZED VIEW size;";
    violate(&dumped, [add, add], "", &[]);
}
