//! Schemas and statements as SQL, for a real server.
//!
//! An `ltree` label may have few kinds of character, so in a label each byte that is not an ASCII
//! letter or digit is written as `_` and two hexadecimal digits.

use std::fmt::{self, Write};

use super::expression::Walk;
use super::{
    Assignments, Column, Conflict, Expr, Isolation, Lock, Operator, Path, Query, Row, Schema,
    Statement, Table, Type, Value,
};

/// The statements that create a database's tables, with the rows that they start with.
pub fn schema(schema: &Schema) -> Vec<String> {
    let mut statements: Vec<_> = schema.tables.iter().flat_map(create).collect();
    for table in &schema.tables {
        let (name, sql) = (identifier(&table.name), Sql::on(schema, &table.name));
        for (constraint, condition) in &table.checks {
            let (constraint, condition) = (identifier(constraint), sql.expr(condition));
            statements.push(format!(
                "ALTER TABLE {name} ADD CONSTRAINT {constraint} CHECK ({condition})"
            ));
        }
        if !table.rows.is_empty() {
            let rows = table.rows.iter().map(Row::clone);
            statements
                .push(statement(schema, &Statement::insert(&table.name, rows, Conflict::Fail)));
        }
        if let Some(policy) = &table.policy {
            let (using, check) = (sql.expr(&policy.using), sql.expr(&policy.check));
            statements.push(format!("ALTER TABLE {name} ENABLE ROW LEVEL SECURITY"));
            statements.push(format!(
                "CREATE POLICY scoped ON {name} USING ({using}) WITH CHECK ({check})"
            ));
        }
    }
    statements
}

fn create(table: &Table) -> [String; 2] {
    let columns = table.columns.iter().map(|&(column, of)| {
        let collation = if of == Type::Text { " COLLATE \"C\"" } else { "" };
        let key = if column == table.key() { " PRIMARY KEY" } else { "" };
        let parent = table.references.iter().find(|(link, _)| *link == column);
        let parent = parent.map(|(_, parent)| format!(" REFERENCES {}", identifier(parent)));
        format!(
            "{} {}{collation}{key}{}",
            identifier(column),
            type_name(of),
            parent.unwrap_or_default()
        )
    });
    [
        format!("CREATE TABLE {} ({})", identifier(&table.name), listed(columns)),
        format!("CREATE SEQUENCE {}", sequence(&table.name)),
    ]
}

/// One statement, for a database of this schema.
pub fn statement(schema: &Schema, statement: &Statement) -> String {
    render(schema, statement, None)
}

/// The same, with a call of `function(point text, value bigint)` wherever it can pause. The point is
/// `snapshot`, `draw` or `row`, and the function must return its value. A query, or an update that
/// returns none, gains a last column.
#[doc(hidden)]
pub fn with_pauses(schema: &Schema, statement: &Statement, function: &str) -> String {
    render(schema, statement, Some(function))
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Sql::on(&Schema::new("", []), "").expr(self))
    }
}

fn render(schema: &Schema, statement: &Statement, pause: Option<&str>) -> String {
    let name = statement.table().map_or("", |name| name);
    let (sql, table) = (Sql { pause, ..Sql::on(schema, name) }, identifier(name));
    match statement {
        Statement::Begin(isolation) => {
            let level = match isolation {
                Isolation::ReadCommitted => "READ COMMITTED",
                Isolation::RepeatableRead => "REPEATABLE READ",
                Isolation::Serializable => "SERIALIZABLE",
            };
            format!("BEGIN ISOLATION LEVEL {level}")
        }
        Statement::Set(name, value) => {
            let name = name.split('.').map(identifier).collect::<Vec<_>>().join(".");
            format!("SET LOCAL {name} = {}", quoted(&text(value)))
        }
        Statement::Commit => "COMMIT".into(),
        Statement::Rollback => "ROLLBACK".into(),
        Statement::Poll(query) if query.unlocked => {
            format!("{} FOR SHARE SKIP LOCKED", sql.query(query))
        }
        Statement::Select(query) | Statement::Poll(query) => sql.query(query),
        Statement::Lock(query, lock) => {
            let strength = match lock {
                Lock::KeyShare => "KEY SHARE",
                Lock::Share => "SHARE",
                Lock::NoKeyUpdate => "NO KEY UPDATE",
                Lock::Update => "UPDATE",
            };
            let locking = format!("{} FOR {strength}", sql.query(query));
            match sql.pause_at("row") {
                Some(pause) => format!("SELECT *, {pause} FROM ({locking}) locked"),
                None => locking,
            }
        }
        Statement::AdvisoryLock(key) => {
            format!("SELECT pg_advisory_xact_lock({key}){}", sql.first_filter(&Expr::TRUE))
        }
        Statement::Insert { rows, .. } if rows.is_empty() => {
            format!("INSERT INTO {table} ({}) SELECT NULL WHERE false", identifier(sql.key()))
        }
        Statement::Insert { rows, conflict, .. } => {
            let (values, conflict) = (sql.values(rows), sql.conflict(conflict));
            format!("INSERT INTO {table} {values}{conflict}{}", sql.returning(&[]))
        }
        Statement::Update { set, filter, returning, .. } => {
            let (set, filter) = (sql.assignments(set), sql.first_filter(filter));
            format!("UPDATE {table} SET {set}{filter}{}", sql.returning(returning))
        }
        Statement::Delete { filter, .. } => {
            format!("DELETE FROM {table}{}{}", sql.first_filter(filter), sql.returning(&[]))
        }
    }
}

/// Renders the parts of a statement about one table.
#[derive(Clone, Copy)]
struct Sql<'a> {
    schema: &'a Schema,
    table: &'a str,
    /// Whether columns need their table's name, as they do beside `excluded`.
    qualified: bool,
    /// The function to call at each point where the statement can pause.
    pause: Option<&'a str>,
}

impl<'a> Sql<'a> {
    fn on(schema: &'a Schema, table: &'a str) -> Self {
        Sql { schema, table, qualified: false, pause: None }
    }

    fn pause_at(self, point: &str) -> Option<String> {
        self.pause.map(|function| format!("{function}('{point}', 0)"))
    }

    /// The statement's own `WHERE`. The server evaluates a subquery that names no column once,
    /// before it reads a row.
    fn first_filter(self, filter: &Expr) -> String {
        match self.pause_at("snapshot") {
            Some(pause) => format!(" WHERE (SELECT {pause} = 0) AND {}", self.operand(filter)),
            None => self.filter(filter),
        }
    }

    /// The server evaluates this clause after each row that it writes.
    fn returning(self, columns: &[Column]) -> String {
        let columns = columns.iter().map(|column| identifier(column));
        clause("RETURNING", listed(columns.chain(self.pause_at("row"))))
    }

    fn key(self) -> Column {
        self.schema.position(self.table).map_or("", |table| self.schema.tables[table].key())
    }

    fn query(self, query: &Query) -> String {
        let sql = Sql { pause: self.pause, ..Sql::on(self.schema, &query.table) };
        let (with, source) = match &query.walk {
            Some(walk) => (sql.walk(walk), "walk".into()),
            None => (String::new(), identifier(&query.table)),
        };
        let columns = listed(query.columns.iter().map(|column| identifier(column)));
        let key = Some(sql.key()).filter(|key| !query.order.contains(key));
        let order = listed(query.order.iter().chain(&key).map(|column| identifier(column)));
        let limit = clause("LIMIT", query.limit.map(|rows| rows.to_string()).unwrap_or_default());
        format!(
            "{with}SELECT {columns} FROM {source}{} ORDER BY {order}{limit}",
            sql.first_filter(&query.filter)
        )
    }

    fn walk(self, Walk { start, from, to, guarded }: &Walk) -> String {
        let [table, key, from, to] = [self.table, self.key(), from, to].map(identifier);
        let trail = Query::TRAIL;
        let guard = if *guarded {
            format!(" WHERE NOT step.{key} = ANY(walk.{trail})")
        } else {
            String::new()
        };
        format!(
            "WITH RECURSIVE walk AS (SELECT *, ARRAY[{key}] AS {trail} FROM {table}{} UNION ALL \
             SELECT step.*, walk.{trail} || step.{key} FROM walk JOIN {table} step \
             ON step.{to} = walk.{from}{guard}) ",
            self.filter(start)
        )
    }

    fn values(self, rows: &[Assignments]) -> String {
        let named = rows.iter().flatten().map(|(name, _)| *name);
        let columns: indexmap::IndexSet<_> = named.chain([self.key()]).collect();
        let table = self.schema.position(self.table).map(|table| &self.schema.tables[table]);
        let row = |(index, row): (usize, &Assignments)| {
            let value = |column: &Column| {
                let value = row.iter().find(|(name, _)| name == column);
                let value = value.map_or("NULL".into(), |(_, value)| self.expr(value));
                // An insert has no `WHERE`, so whichever value comes first makes the pause.
                let pause = self.pause_at("snapshot").filter(|_| index == 0);
                match pause.zip(table.as_ref().ok().and_then(|table| table.type_of(column).ok())) {
                    Some((pause, of)) => {
                        format!("CASE WHEN {pause} = 0 THEN ({value})::{} END", type_name(of))
                    }
                    None => value,
                }
            };
            format!("({})", listed(columns.iter().map(value)))
        };
        let names = listed(columns.iter().map(|column| identifier(column)));
        format!("({names}) VALUES {}", listed(rows.iter().enumerate().map(row)))
    }

    fn conflict(self, conflict: &Conflict) -> String {
        match conflict {
            Conflict::Fail => String::new(),
            Conflict::Skip => " ON CONFLICT DO NOTHING".into(),
            Conflict::Update(set, filter) => {
                let sql = Sql { qualified: true, ..self };
                let (key, set) = (identifier(self.key()), sql.assignments(set));
                format!(" ON CONFLICT ({key}) DO UPDATE SET {set}{}", sql.filter(filter))
            }
        }
    }

    fn assignments(self, set: &Assignments) -> String {
        listed(
            set.iter().map(|(name, value)| format!("{} = {}", identifier(name), self.expr(value))),
        )
    }

    fn filter(self, filter: &Expr) -> String {
        clause("WHERE", if *filter == Expr::TRUE { String::new() } else { self.expr(filter) })
    }

    fn expr(self, expr: &Expr) -> String {
        match expr {
            Expr::Literal(value) => constant(value),
            Expr::Column(name) if self.qualified => {
                format!("{}.{}", identifier(self.table), identifier(name))
            }
            Expr::Column(name) => identifier(name),
            Expr::Excluded(name) => format!("excluded.{}", identifier(name)),
            Expr::Setting(name, of) => {
                format!("nullif(current_setting({}, true), '')::{}", quoted(name), type_name(*of))
            }
            Expr::Next(table) => {
                let draw = format!("nextval({})", quoted(&sequence(table)));
                self.pause.map(|function| format!("{function}('draw', {draw})")).unwrap_or(draw)
            }
            Expr::Last(table) => {
                format!("(SELECT last_value FROM {} WHERE is_called)", sequence(table))
            }
            Expr::Array(query) => format!("ARRAY({})", Sql { pause: None, ..self }.query(query)),
            Expr::Not(part) => format!("NOT {}", self.operand(part)),
            Expr::IsNull(part) => format!("{} IS NULL", self.operand(part)),
            Expr::Levels(part) => format!("nlevel({})", self.expr(part)),
            Expr::Length(part) => format!("cardinality({})", self.expr(part)),
            Expr::Case(parts) => {
                let [when, then, otherwise] = parts.each_ref().map(|part| self.expr(part));
                format!("CASE WHEN {when} THEN {then} ELSE {otherwise} END")
            }
            Expr::Binary(operator, parts) => {
                let [left, right] = parts.each_ref().map(|part| self.operand(part));
                match operator {
                    Operator::And => format!("{left} AND {right}"),
                    Operator::Or => format!("{left} OR {right}"),
                    Operator::Equals => format!("{left} = {right}"),
                    Operator::Below => format!("{left} < {right}"),
                    Operator::AtMost => format!("{left} <= {right}"),
                    Operator::Plus => format!("{left} + {right}"),
                    Operator::Among => format!("{left} = ANY({right})"),
                    Operator::Element => format!("({left})[{right}]"),
                    Operator::Within => format!("{left} <@ {right}"),
                    Operator::Mentions => {
                        format!("string_to_array(ltree2text({left}), '.') && {right}::text[]")
                    }
                    Operator::Join => format!("{left} || {right}"),
                    Operator::Subpath => format!("subpath({left}, {right})"),
                }
            }
        }
    }

    fn operand(self, expr: &Expr) -> String {
        match expr {
            Expr::Not(_) | Expr::IsNull(_) | Expr::Binary(..) => format!("({})", self.expr(expr)),
            _ => self.expr(expr),
        }
    }
}

fn type_name(of: Type) -> &'static str {
    match of {
        Type::Flag => "boolean",
        Type::Number => "bigint",
        Type::Text => "text",
        Type::Path => "ltree",
        Type::Texts => "text[]",
        Type::Paths => "ltree[]",
    }
}

fn constant(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Flag(_) | Value::Number(_) => text(value),
        Value::Text(text) => quoted(text),
        Value::Path(_) => format!("{}::ltree", quoted(&text(value))),
        Value::List(items) if items.is_empty() => "'{}'".into(),
        Value::List(items) => format!("ARRAY[{}]", listed(items.iter().map(constant))),
    }
}

/// A value as PostgreSQL reads it from text.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Path(path) => Vec::from_iter(path.labels().iter().map(|name| label(name))).join("."),
        Value::List(items) => {
            let escaped = |item| text(item).replace('\\', "\\\\").replace('"', "\\\"");
            format!("{{{}}}", listed(items.iter().map(|item| format!("\"{}\"", escaped(item)))))
        }
        _ => value.to_string(),
    }
}

fn label(name: &str) -> String {
    name.bytes().fold(String::new(), |mut label, byte| {
        match byte.is_ascii_alphanumeric() {
            true => label.push(byte.into()),
            false => _ = write!(label, "_{byte:02x}"),
        }
        label
    })
}

/// The path that a server holds as this `ltree`.
#[doc(hidden)]
pub fn path(ltree: &str) -> Path {
    let name = |label: &str| {
        percent_encoding::percent_decode_str(&label.replace('_', "%")).decode_utf8_lossy().into()
    };
    ltree.split_terminator('.').map(name).collect()
}

/// The identifier of a table's sequence.
#[doc(hidden)]
pub fn sequence(table: &str) -> String {
    identifier(&format!("{table} sequence"))
}

fn identifier(name: &str) -> String {
    pg_escape::quote_identifier(name).into_owned()
}

fn quoted(text: &str) -> String {
    pg_escape::quote_literal(text)
}

fn listed(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

fn clause(keyword: &str, content: String) -> String {
    if content.is_empty() { content } else { format!(" {keyword} {content}") }
}
