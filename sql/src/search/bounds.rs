//! What the search has left out, for the verdict to state.

use itertools::Itertools;

use crate::catalog::AS_IF_SERIAL;
use crate::harness::paused_body;
use crate::plan::Plan;
use crate::runs::step::MAX_PAUSES;
use crate::sandbox::Sandbox;
use crate::text::effects::Effects;

/// Things that runs have come upon, and that limit what a pass means.
#[derive(Default)]
pub(crate) struct Met {
    pub(crate) many_pauses: bool,
    pub(crate) deadlock: bool,
}

pub(crate) fn assumptions(plan: &Plan, sandbox: &Sandbox) -> Vec<String> {
    let (runner, met) = (&sandbox.server.runner, &sandbox.met);
    let (schema, reached) = (&runner.schema, &runner.reached);
    let functions = reached.functions.iter().map(|position| &schema.functions[*position]);
    let has_split_function = functions
        .clone()
        .any(|it| paused_body(schema, it, &it.body).is_some_and(|paused| paused.body != it.body));
    let is_whole = |function: &&crate::schema::Function| {
        function.is_volatile
            && !["internal", "c"].contains(&&*function.language)
            && paused_body(schema, function, &function.body).is_none_or(|it| it.has_gap)
    };
    let blocks = runner.statements.has_block_with_gap.then_some("a DO block");
    let whole = functions.filter(is_whole).map(|it| &*it.name).unique().chain(blocks).join(", ");
    let has_uuids = sandbox.histories.uses_randomness() || reached.effects.contains(Effects::UUID);
    let has_times = reached.effects.intersects(Effects::TIME) || sandbox.histories.uses_clock();
    // A schema can set one for a function, a role or the database.
    let has_timeout = reached.effects.contains(Effects::TIMEOUT)
        || sandbox.script.to_lowercase().contains("_timeout");
    let retries = match plan.retries {
        0 => String::new(),
        retries => format!(
            ", and an operation that fails with 40001 or 40P01 runs up to {} times",
            retries + 1
        ),
    };
    let sentences = [
        (
            plan.tree.is_none() && plan.always.is_empty() && plan.finally.is_empty(),
            "No property looks at the data, since there is no `tree`, `[always]` or `[finally]`.".into(),
        ),
        (plan.judges(AS_IF_SERIAL.name), "`as-if-serial` compares only the columns that `tree` selects.".into()),
        (
            plan.judges(AS_IF_SERIAL.name) && has_times,
            "It takes new times for equal unless they are further apart than the search has lasted.".into(),
        ),
        (true, format!("Sessions begin at {}{retries}.", sandbox.isolation(plan).sql().to_uppercase())),
        (
            true,
            "A statement is split after its snapshot, at each row that it writes or locks, before each check of a key, \
             between the statements of a function, and before its commit."
                .into(),
        ),
        (
            true,
            "A row's insert is one step with the checks of its unique keys, and so are the locks on the parts of one \
             joined row. Rows come in one order, wherever they lie in their table."
                .into(),
        ),
        (
            has_split_function && reached.effects.contains(Effects::ACTS),
            "A function's last read and the row that its caller then writes are one step.".into(),
        ),
        (!whole.is_empty(), format!("These are split before their writes, but not before every read: {whole}.")),
        (
            sandbox.server.has_serializable,
            "At SERIALIZABLE, some orders of reads are left out that could change only whether a needless 40001 strikes.".into(),
        ),
        (met.many_pauses, format!("A statement is split only at its first {MAX_PAUSES} pauses.")),
        (sandbox.server.has_raced, "Statements that one commit wakes together go on in the orders that were seen.".into()),
        (
            met.deadlock && reached.effects.contains(Effects::CATCHES_DEADLOCK),
            "No EXCEPTION block catches the error of a deadlock's victim.".into(),
        ),
        (has_timeout, "No lock_timeout or statement_timeout runs out.".into()),
        (
            has_times,
            "A run takes next to no time, so no lease or deadline in the data runs out.".into(),
        ),
        (
            sandbox.histories.uses_clock() || runner.renaming.has_made_time && plan.programs.iter().any(|program| !program.is_script()),
            "A client sees the same times in every run, so other orders of its own clock's readings are not tried.".into(),
        ),
        (has_uuids, "Random UUIDs are not tried in each order of their values.".into()),
        (
            sandbox.histories.is_concurrent,
            "Requests that one process sends on several connections at once are tried in one order.".into(),
        ),
        (plan.role.is_some(), format!("The actors have the role {}.", plan.role.iter().map(|role| &role.value).join(""))),
    ];
    sentences.into_iter().filter(|(applies, _)| *applies).map(|(_, sentence)| sentence).collect()
}
