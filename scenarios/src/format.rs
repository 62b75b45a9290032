//! The keys of a scenario file. Their comments are the words of the JSON Schema and of `new`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};

use crate::http::{HttpRequest, Server};
use crate::located::Located;
use crate::reader::FORMAT;
use crate::scenario::{MAX_PROCESSES, PinnedSteps};
use crate::sql::Change;
use crate::value::{Table, Value};

type Text = Located<String>;

/// A scenario of reparent
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["protocol", "actors"]))]
pub(crate) struct ScenarioFile {
    /// The version of the file format.
    #[schemars(range(min = 1, max = FORMAT))]
    pub(crate) format: Option<i64>,
    /// The race, in a sentence.
    pub(crate) title: Option<String>,
    /// The design to run.
    pub(crate) protocol: Option<Text>,
    /// "as-written", or "hardened", which turns every repair on.
    #[schemars(extend("enum" = ["as-written", "hardened"]))]
    pub(crate) variant: Option<Text>,
    /// A few words for a summary: what the design withstands here.
    pub(crate) against: Option<Text>,
    /// A few words for a summary: a weakness that the design admits.
    pub(crate) residual: Option<Text>,
    /// A few words for a summary: a weakness that the design does not list.
    pub(crate) flaw: Option<Text>,
    /// Whether a bundled scenario runs only when named, or under --slow.
    pub(crate) slow: Option<bool>,
    /// How long the scripts repeat in a simulation, such as "2h".
    #[schemars(with = "Option<String>")]
    pub(crate) sustain: Option<Located<Value>>,
    /// For sql: what its paths and commands are relative to, if that is not this file's folder.
    pub(crate) folder: Option<Text>,
    /// For sql: what creates the tables. It is SQL, { file = "…" } or { run = "…" }, or a list of them.
    #[schemars(with = "Option<Sources>")]
    pub(crate) schema: Option<Located<Value>>,
    /// For sql: a query whose first two columns are a node and its parent.
    #[schemars(with = "Option<String>")]
    pub(crate) tree: Option<Located<Value>>,
    /// For sql: changes that the proxy makes to the code, as `mutate` and `repair` write them.
    pub(crate) changes: Vec<Located<Change>>,
    /// Rules to break.
    #[schemars(with = "Lines")]
    pub(crate) without: Vec<Text>,
    /// Single repairs, or rejected alternatives, to turn on.
    #[schemars(with = "Lines")]
    pub(crate) with: Vec<Text>,
    /// Situations that some run must meet, so that a pass is not vacuous.
    #[schemars(with = "Lines")]
    pub(crate) reach: Vec<Text>,
    /// Operations that run first, alone and without faults.
    #[schemars(with = "Lines")]
    pub(crate) setup: Vec<Text>,
    /// For `explain`: lines of the end state that was found, in the words of `replay`.
    #[schemars(with = "Lines")]
    pub(crate) observed: Vec<Text>,
    /// For sql: the HTTP servers that operations send requests to.
    #[schemars(with = "BTreeMap<String, Server>")]
    pub(crate) servers: Table<Located<Value>>,
    /// For sql: the code of each operation. A word in capitals is an argument.
    #[schemars(with = "BTreeMap<String, SourceShape>")]
    pub(crate) operations: Table<Located<Value>>,
    /// Each is one process, and runs its lines in order. A line is an operation,
    /// `OPERATION => RESULT`, `after ACTOR`, `restart` or `wait 2s`.
    #[schemars(with = "BTreeMap<String, Lines>", extend("minProperties" = 1))]
    pub(crate) actors: Located<Table<Vec<Text>>>,
    /// How many processes run an actor's script, if more than one.
    #[schemars(with = "BTreeMap<String, CopiesShape>")]
    pub(crate) copies: Table<Value>,
    /// For sql: queries that must have no row after any commit.
    #[schemars(with = "BTreeMap<String, String>")]
    pub(crate) always: Table<Located<Value>>,
    /// For sql: queries that must have no row once every actor has ended.
    #[schemars(with = "BTreeMap<String, String>")]
    pub(crate) finally: Table<Located<Value>>,
    /// Absent: off. true: unlimited. A number: at most that many in a run.
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub(crate) faults: Table<Value>,
    /// The protocol's own settings.
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub(crate) settings: Table<Value>,
    /// A property that is not named must hold. Otherwise: "violated",
    /// { violated = "situation" } or "ignored".
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub(crate) expect: Table<Value>,
    /// Steps that every run begins with, and the property that they violate.
    pub(crate) trace: Option<PinnedSteps>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Lines {
    Several(Vec<String>),
    One(String),
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum CopiesShape {
    Exactly(#[schemars(range(min = 1, max = MAX_PROCESSES))] usize),
    Any(#[schemars(extend("const" = "any"))] String),
}

#[derive(JsonSchema)]
#[schemars(untagged, deny_unknown_fields)]
#[expect(dead_code, reason = "only its schema is used")]
enum SourceShape {
    Text(String),
    File { file: String },
    Run { run: String },
    Resident { resident: String },
    Http(HttpRequest),
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Sources {
    Several(Vec<SourceShape>),
    One(SourceShape),
}

/// The JSON Schema of what all scenario files have in common.
pub fn json_schema() -> serde_json::Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<ScenarioFile>().to_value();
    schema["title"] = schema["description"].take();
    schema["description"] = "A race between actors, and what is expected of it.".into();
    // An empty value is no example to offer, and a comment's line breaks mean nothing.
    for key in schema["properties"].as_object_mut().into_iter().flat_map(|keys| keys.values_mut()) {
        key.as_object_mut().map(|key| key.shift_remove("default"));
        key["description"] = key["description"].as_str().map(|text| text.replace('\n', " ")).into();
    }
    schema
}
