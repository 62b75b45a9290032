//! What a scenario of `sql` has besides the keys of every scenario.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, position};
use crate::http::{HttpRequest, typed, untyped};
use crate::located::Located;
use crate::setting::Setting;
use crate::value::{Table, Value};

type Text = Located<String>;

/// What [`ChangeKind::AddLock`] runs. Any number would do that the code does not use.
pub const ADDED_LOCK: &str = "SELECT pg_advisory_xact_lock(7350)";

/// A schema, its operations and its properties.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sql {
    /// What paths and commands are relative to, itself relative to the scenario's folder.
    pub folder: Option<Text>,
    /// What creates the tables.
    pub schema: Vec<Located<Source>>,
    /// The query of nodes and their parents.
    pub tree: Option<Text>,
    /// The name and the command of each HTTP server.
    pub servers: Vec<(Text, Text)>,
    /// Each form, with single spaces between its words, and its code.
    pub operations: Vec<(Text, Located<Source>)>,
    /// The queries that must have no row after any commit, each with its name.
    pub always: Vec<(Text, Text)>,
    /// Those that must have none in the end.
    pub finally: Vec<(Text, Text)>,
    /// What the proxy changes in the code.
    pub changes: Vec<Located<Change>>,
}

/// Where some code is.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// A psql script.
    Text(String),
    /// The path of one.
    File(String),
    /// A command.
    Run(String),
    /// A command that stays, and is told on its input which operation to run.
    Resident(String),
    /// A request to one of the servers.
    Http(Box<HttpRequest>),
}

/// One change to the code of an operation or a function.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct Change {
    /// What is done.
    pub kind: ChangeKind,
    /// The form of the operation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// The name of the function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The statement, on one line and with `?` for each constant; or the one that `lock-row` adds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub statement: Option<String>,
    /// The columns that `write-only` leaves an UPDATE.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
}

impl Change {
    /// One to an operation as a whole.
    pub fn of_operation(kind: ChangeKind, form: &str) -> Change {
        Change {
            kind,
            operation: Some(form.into()),
            function: None,
            statement: None,
            columns: Vec::new(),
        }
    }
}

/// What a [`Change`] does.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    /// Runs the whole operation in one transaction.
    AddTransaction,
    /// Adds FOR UPDATE to a query.
    ForUpdate,
    /// Takes an advisory lock before the operation's first use of a table.
    AddLock,
    /// Runs the operation at this level.
    ReadCommitted,
    /// Runs the operation at this level, and again after a serialization failure.
    RepeatableRead,
    /// Runs the operation at this level, and again after a serialization failure.
    Serializable,
    /// Leaves out FOR UPDATE or its like.
    DropLockingClause,
    /// Leaves out an advisory lock, or a LOCK statement.
    DropLock,
    /// Commits each statement by itself.
    DropTransaction,
    /// Runs a locking query before the operation's first use of a table. `:'name'` in it stands for an argument.
    LockRow,
    /// Has an UPDATE set only some of its columns.
    WriteOnly,
}

impl Sql {
    /// The name and the line of its first key, if it has any.
    pub fn first_key(&self) -> Option<(&'static str, usize)> {
        let keys = [
            ("schema", self.schema.first().map(|it| it.line)),
            ("tree", self.tree.as_ref().map(|it| it.line)),
            ("servers", self.servers.first().map(|(it, _)| it.line)),
            ("operations", self.operations.first().map(|(it, _)| it.line)),
            ("always", self.always.first().map(|(it, _)| it.line)),
            ("finally", self.finally.first().map(|(it, _)| it.line)),
            ("folder", self.folder.as_ref().map(|it| it.line)),
            ("changes", self.changes.first().map(|it| it.line)),
        ];
        keys.into_iter().find_map(|(key, line)| Some((key, line?)))
    }
}

impl Source {
    pub(crate) fn read(
        name: &str,
        Located { value, line }: Located<Value>,
    ) -> Result<Located<Source>, Error> {
        let entry = Setting { name: Located { value: name.into(), line }, value };
        let wrong = || {
            entry
                .must_be("SQL in quotes, { file = \"…\" }, { run = \"…\" }, { resident = \"…\" } or { http = \"…\" }")
        };
        let value = match (&entry.value, entry.entries().as_deref()) {
            (Value::Text(text), _) => Source::Text(text.clone()),
            (Value::Table(keys), _)
                if name != "schema" && keys.keys().any(|key| key.value == "http") =>
            {
                let request: HttpRequest = typed(name, &entry.value, line)?;
                request.mistake().map_or(Ok(()), |why| Err(Error::new(why).at(line)))?;
                Source::Http(request.into())
            }
            (_, Ok([Setting { name, value: Value::Text(text) }])) => {
                [Source::File, Source::Run, Source::Resident]
                    [position("key", name, &["file", "run", "resident"])?](
                    text.trim().into()
                )
            }
            _ => return Err(wrong()),
        };
        Ok(Located { value, line })
    }

    pub(crate) fn written(self) -> Located<Value> {
        let table = |key: &str, text| Value::Table(Table::from([(key.into(), Value::Text(text))]));
        Located::nowhere(match self {
            Source::Text(text) => Value::Text(text),
            Source::File(path) => table("file", path),
            Source::Run(command) => table("run", command),
            Source::Resident(command) => table("resident", command),
            Source::Http(request) => untyped(&request).value,
        })
    }
}

impl std::fmt::Display for Change {
    /// As an edit that someone could make.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let place = match (&self.operation, &self.function) {
            (_, Some(function)) => format!("the function {function}"),
            (operation, _) => format!("`{}`", operation.as_deref().unwrap_or_default()),
        };
        let statement = self.statement.as_deref().unwrap_or_default();
        let retry = "and run it again when it fails with 40001 or 40P01";
        match self.kind {
            ChangeKind::AddTransaction => write!(f, "run all of {place} in one transaction"),
            ChangeKind::ForUpdate => write!(f, "in {place}, add FOR UPDATE to `{statement}`"),
            ChangeKind::AddLock => {
                write!(f, "begin the work of {place} with `{ADDED_LOCK}`")
            }
            ChangeKind::LockRow => write!(f, "begin the work of {place} with `{statement}`"),
            ChangeKind::WriteOnly => write!(
                f,
                "in {place}, set only {} in `{}`",
                self.columns.join(", "),
                statement.split(" SET ").next().unwrap_or(statement)
            ),
            ChangeKind::ReadCommitted => write!(f, "run {place} at READ COMMITTED"),
            ChangeKind::RepeatableRead => write!(f, "run {place} at REPEATABLE READ, {retry}"),
            ChangeKind::Serializable => write!(f, "run {place} at SERIALIZABLE, {retry}"),
            ChangeKind::DropLockingClause => {
                write!(f, "in {place}, drop the locking clause of `{statement}`")
            }
            ChangeKind::DropLock => write!(f, "in {place}, drop the lock of `{statement}`"),
            ChangeKind::DropTransaction => write!(f, "run {place} with no transaction"),
        }
    }
}
