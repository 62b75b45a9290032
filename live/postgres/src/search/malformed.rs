//! Errors that no order of the statements has caused. Such an error is the scenario's, and no result.

use reparent_apps::failure::Result;
use reparent_apps::supervisor::process::Output;

use super::semantics::Semantics;
use super::world::Exited;
use crate::proxy::psql;
use crate::rewrite::tokens::{tokens, word_at};
use crate::sandbox::database::THROWAWAY_CAN;
use crate::wire::message::{Message, error_in, field, sqlstate};

/// The server's routines that deny a statement the use of a table, a row or a sequence. An
/// application may well expect that, and handle it.
const ROUTINES_OF_ACCESS: [&str; 8] = [
    "aclcheck_error",
    "aclcheck_error_col",
    "ExecWithCheckOptions",
    "check_enable_rls",
    "nextval_internal",
    "currval_oid",
    "lastval",
    "do_setval",
];

pub(super) fn refuse_malformed(semantics: &Semantics<'_>, exited: &Exited) -> Result<()> {
    let (plan, histories) = (semantics.plan, &semantics.sandbox.histories);
    let (program, asserted) = (&plan.programs[exited.call], &plan.spec.calls[exited.call].asserts);
    let is_given = semantics.sandbox.database.cluster.is_given();
    let printed = if let Output::Exit(exit) = &histories[exited.history].output {
        &*exit.printed
    } else {
        ""
    };
    for (request, reply) in histories.exchanges(exited.history) {
        let Some(error) = error_in(reply) else { continue };
        let sql = request.statements.last().map_or("", |statement| &statement.sql);
        let code = error.field(field::CODE);
        let is_meant = asserted.as_ref().is_some_and(|asserted| asserted.allows(&code))
            || error.field(field::ROUTINE) == "exec_stmt_raise";
        let is_denied = code == sqlstate::INSUFFICIENT_PRIVILEGE;
        let is_malformed = match is_denied {
            true => is_about_server(error, sql),
            false => {
                code.starts_with("42")
                    || ["3F000", "0A000", sqlstate::PROTOCOL_VIOLATION].contains(&&*code)
            }
        };
        if is_malformed && !is_meant {
            let advice = (is_denied && is_given).then_some(THROWAWAY_CAN);
            return Err(psql::locate(program, error, sql, printed, advice).into());
        }
    }
    Ok(psql::mistake(program, printed).map_or(Ok(()), Err)?)
}

/// Whether a denied statement would take on a role, or change a definition.
fn is_about_server(error: &Message, sql: &str) -> bool {
    let verbs = ["alter", "create", "drop", "grant", "revoke", "comment", "reassign"];
    !ROUTINES_OF_ACCESS.contains(&&*error.field(field::ROUTINE))
        || verbs.contains(&word_at(&tokens(sql).unwrap_or_default(), 0))
}
