//! Every way in which a stored function can read twice, and schemas that make a reset hard.

use super::check;

/// An `audit` that logs a total, against a transfer that keeps the true one at 10.
fn audit(schema: &str, audit: &str) -> String {
    format!(
        "protocol = 'sql'
        schema = '''CREATE TABLE account (id int PRIMARY KEY, n int); CREATE TABLE log (total int);
            INSERT INTO account VALUES (1, 10), (2, 0); {schema}'''
        operations.audit = '''{audit}'''
        operations.transfer = 'UPDATE account SET n = 10 - n;'
        actors = {{ alice = 'audit', bob = 'transfer' }}
        finally.total = 'SELECT total FROM log WHERE total <> 10 UNION SELECT 0 FROM account HAVING sum(n) <> 10'"
    )
    .replace("FIRST", "(SELECT n FROM account WHERE id = 1)")
    .replace("SECOND", "(SELECT n FROM account WHERE id = 2)")
}

fn function(body: &str) -> String {
    let schema = format!("CREATE FUNCTION total() RETURNS int LANGUAGE plpgsql AS $$ {body} $$;");
    audit(&schema, "INSERT INTO log SELECT total();")
}

#[test]
fn two_reads_are_split_wherever_a_body_has_them() {
    needs_postgres!();
    for body in [
        "DECLARE a int := FIRST; b int := SECOND; BEGIN RETURN a + b; END",
        "DECLARE c CURSOR (i int) FOR SELECT n FROM account WHERE id = i; a int; b int; BEGIN
            OPEN c(1); FETCH c INTO a; CLOSE c; OPEN c(2); FETCH c INTO b; CLOSE c; RETURN a + b; END",
        "DECLARE c CURSOR FOR SELECT SECOND n; a int; BEGIN
            a := FIRST; FOR r IN c LOOP a := a + r.n; END LOOP; RETURN a; END",
        "BEGIN CASE WHEN SECOND = 10 THEN BEGIN RETURN 10; EXCEPTION WHEN others THEN END;
            WHEN FIRST = 10 THEN RETURN 10; ELSE RETURN 0; END CASE; END",
        "DECLARE i int := 2; BEGIN <<l>> WHILE n = 0 FROM account WHERE id = i LOOP
            i := i - 1; CONTINUE l; END LOOP l; RETURN 10 * sign(i); END",
    ] {
        check(&function(body)).violates(&["total"]);
        check(&function(body).replace("int LANGUAGE", "int STABLE LANGUAGE")).violates(&[]);
    }
    let balance = "CREATE FUNCTION balance(i int) RETURNS int LANGUAGE sql AS 'SELECT n FROM account WHERE id = i';";
    check(&audit(balance, "INSERT INTO log VALUES (balance(1) + balance(2));"))
        .violates(&["total"]);
    let block = |between: &str| {
        format!(
            "$$ DECLARE a int; BEGIN a := FIRST; {between} INSERT INTO log VALUES (a + SECOND); END $$;"
        )
    };
    check(&audit("", &format!("DO LANGUAGE 'plpgsql' {}", block("")))).violates(&["total"]);
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        let between = format!("COMMIT; SET TRANSACTION ISOLATION LEVEL {level};");
        check(&audit("", &format!("DO {}", block(&between)))).violates(&["total"]);
    }
}

#[test]
fn a_read_that_can_have_no_pause_is_a_stated_bound() {
    needs_postgres!();
    let bound = "not before every read";
    let body = "BEGIN CASE 10 WHEN SECOND THEN RETURN 10; WHEN FIRST THEN RETURN 10; ELSE RETURN 0; END CASE; END";
    check(&function(body)).says(bound);
    // A pause before the LOCK would take the snapshot early, and so cause a 40001.
    let locked = "DO $$ BEGIN COMMIT; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
        LOCK account IN EXCLUSIVE MODE; UPDATE account SET n = n; END $$;";
    check(&audit("", locked)).violates(&[]).says(bound);
}

#[test]
fn a_compiled_function_may_read_a_table_that_is_named_in_text() {
    needs_postgres!();
    for read in [
        "table_to_xml('account', false, false, '')::text",
        "max(total) FROM crosstab('SELECT 1, 1, n FROM account WHERE id = 1') t (id int, total int)",
    ] {
        let script = format!(
            "SELECT x a FROM (SELECT {read}) t (x) \\gset\nSELECT x b FROM (SELECT {read}) t (x) \\gset
            INSERT INTO log SELECT 0 WHERE :'a' <> :'b';"
        );
        check(&audit("CREATE EXTENSION tablefunc;", &script)).violates(&["total"]);
    }
}

#[test]
fn a_reset_puts_back_rows_that_no_actor_could_insert() {
    needs_postgres!();
    let refuse = "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT OR DELETE ON account FOR EACH ROW EXECUTE FUNCTION refuse();";
    for schema in [
        &format!("{refuse} ALTER TABLE account ENABLE ALWAYS TRIGGER refuse;"),
        &format!("{refuse} ALTER TABLE account ENABLE REPLICA TRIGGER refuse;"),
        "INSERT INTO log VALUES (NULL); ALTER TABLE log ADD CHECK (total IS NOT NULL) NOT VALID;",
        "CREATE SCHEMA shop; ALTER TABLE log SET SCHEMA shop; ALTER DATABASE shop SET search_path = shop, public;",
        "CREATE EXTENSION pg_stat_statements; GRANT ALL ON FUNCTION pg_stat_statements_reset TO shop;
            CREATE PUBLICATION everything FOR ALL TABLES; COMMENT ON PUBLICATION everything IS 'x';",
    ] {
        check(&audit(schema, "INSERT INTO log VALUES (FIRST + SECOND);")).violates(&[]);
    }
    let checked = "INSERT INTO log VALUES (10); ALTER TABLE log ADD CHECK (total < 0) NOT VALID;";
    check(&audit(checked, "INSERT INTO log VALUES (20);")).violates(&[]).says("23514");
}

/// Opposite moves by `script`, in a schema whose `refuse_cycle` is checked only just before a commit.
fn checked_last(schema: &str, script: &str) -> String {
    format!(
        "protocol = 'sql'
        schema = '''CREATE TABLE node (id text PRIMARY KEY, parent text){schema};
            INSERT INTO node VALUES ('r', NULL), ('a', 'r'), ('b', 'r');'''
        tree = 'SELECT id, parent FROM node'
        operations.'move NODE TARGET' = '''{script}'''
        actors = {{ alice = 'move a b', bob = 'move b a' }}
        expect.as-if-serial = 'ignored'"
    )
    .replace("MOVE", "UPDATE node SET parent = :'target' WHERE id = :'node';")
    .replace(
        "REFUSE",
        "IF EXISTS (SELECT FROM node a JOIN node b ON a.parent = b.id AND b.parent = a.id) THEN RAISE 'cycle'; END IF;",
    )
}

#[test]
fn others_can_act_between_a_last_check_and_its_commit() {
    needs_postgres!();
    let trigger = |table: &str, volatility: &str, body: &str, timing: &str| {
        format!(
            "{table}; CREATE FUNCTION refuse_cycle() RETURNS trigger {volatility} LANGUAGE plpgsql
                AS $$ BEGIN {body} RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER é AFTER UPDATE OF parent ON node DEFERRABLE INITIALLY {timing}
                FOR EACH ROW WHEN (OLD.parent <> NEW.parent) EXECUTE FUNCTION refuse_cycle()"
        )
    };
    let partitioned = " PARTITION BY HASH (id); CREATE TABLE part PARTITION OF node FOR VALUES WITH (MODULUS 1, REMAINDER 0)";
    let deferred = trigger("", "VOLATILE", "REFUSE", "DEFERRED");
    let procedure = "; CREATE PROCEDURE move(moved text, target text) LANGUAGE plpgsql AS $$ BEGIN
        UPDATE node SET parent = target WHERE id = moved; REFUSE COMMIT; END $$";
    for (schema, script) in [
        (&*deferred, "BEGIN; MOVE COMMIT;"),
        (&deferred, "MOVE"),
        (
            &deferred,
            "BEGIN; SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS é DEFERRED; MOVE COMMIT;",
        ),
        (&trigger("", "STABLE", "REFUSE", "DEFERRED"), "BEGIN; MOVE COMMIT;"),
        (
            &trigger("", "VOLATILE", "REFUSE", "IMMEDIATE"),
            "BEGIN; SET CONSTRAINTS é DEFERRED; MOVE COMMIT;",
        ),
        (&trigger(partitioned, "VOLATILE", "REFUSE", "DEFERRED"), "BEGIN; MOVE COMMIT;"),
        (procedure, "CALL move(:'node', :'target');"),
    ] {
        check(&checked_last(schema, script)).violates(&["acyclic"]);
    }
    let locked = trigger("", "VOLATILE", "PERFORM pg_advisory_xact_lock(1); REFUSE", "DEFERRED");
    check(&checked_last(&locked, "BEGIN; MOVE COMMIT;")).violates(&[]);
}

#[test]
fn a_body_that_the_server_inlines_reads_from_the_snapshot_of_its_caller() {
    needs_postgres!();
    let schema = |attribute: &str| {
        format!(
            "CREATE FUNCTION stored(i int) RETURNS int STABLE LANGUAGE sql AS 'SELECT n FROM account WHERE id = i';
            CREATE FUNCTION balance(i int) RETURNS int {attribute} LANGUAGE sql AS 'SELECT stored(i)';"
        )
    };
    let log = "INSERT INTO log VALUES (balance(1) + balance(2));";
    check(&audit(&schema(""), log)).violates(&[]);
    check(&audit(&schema("SECURITY DEFINER"), log)).violates(&["total"]);
    let atomic = "CREATE FUNCTION balance(i int) RETURNS int RETURN CASE WHEN i > 0 THEN (SELECT n FROM account WHERE id = i) END;";
    check(&audit(atomic, log)).violates(&["total"]);
}
