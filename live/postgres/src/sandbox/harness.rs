//! The pauses that are added to a database, so that a statement can be split.

use std::collections::BTreeMap;

use pg_escape::quote_literal;

use super::schema::{Function, Schema};
use crate::rewrite::simulation::{simulated, with_keywords};

/// Other bodies than the schema's for some functions, by their positions.
pub(crate) type Bodies = BTreeMap<usize, String>;

/// Few of our functions are called in any one check, so each is compiled only then.
pub(crate) const UNCHECKED_BODIES: &str = "SET LOCAL check_function_bodies = off;";

/// The SQL that lets a session stop, and the SQL that adds the pauses at which it does. A pause does
/// nothing in a session whose gates are open.
pub(crate) const GATES: &str = include_str!("../queries/gates.sql");
pub(crate) const PAUSES: &str = include_str!("../queries/harness.sql");
/// The SQL that puts the twins into a database that has the gates.
pub(crate) const TWINS: &str = include_str!("../queries/simulation.sql");

/// The SQL that gives each function and each view its pauses, and applies `edit` to each body.
pub(crate) fn pauses_in_definitions(schema: &Schema, edit: fn(&str) -> String) -> String {
    let update = |function: &Function| {
        let body = body_to_run(schema, function, &function.body, edit);
        (body != function.body).then(|| set_body(function, &body))
    };
    let views = schema.paused_views().map(|view| edit(&with_keywords(&view)));
    schema.functions.iter().filter_map(update).chain(views).collect()
}

/// The SQL that goes from one set of other bodies to another.
pub(crate) fn set_bodies(schema: &Schema, old: &Bodies, new: &Bodies) -> String {
    let update = |position: &usize| {
        let function = &schema.functions[*position];
        let body = new.get(position).unwrap_or(&function.body);
        set_body(function, &body_to_run(schema, function, body, simulated))
    };
    old.keys().chain(new.keys()).map(update).collect()
}

fn body_to_run(
    schema: &Schema,
    function: &Function,
    body: &str,
    edit: fn(&str) -> String,
) -> String {
    if !["sql", "plpgsql"].contains(&&*function.language) {
        return body.into();
    }
    let paused = schema.paused_body(function, body);
    edit(paused.as_ref().map_or(body, |paused| &paused.body))
}

/// CREATE OR REPLACE would have to repeat every attribute of the function.
fn set_body(function: &Function, body: &str) -> String {
    let [body, signature] = [body, &function.signature].map(quote_literal);
    format!(
        "UPDATE pg_catalog.pg_proc SET prosrc = {body} WHERE oid = {signature}::regprocedure;\n"
    )
}
