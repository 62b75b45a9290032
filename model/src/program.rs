//! A scenario's operations, with the protocol as the scenario configures it.

use std::sync::Arc;

use reparent_checker::{Actor, Spec};
use reparent_scenarios::{Error, FINISHES, Overrides, RESULTS, Scenario, resolve};

use crate::channel::Context;
use crate::erased::definition::Definition;
use crate::erased::protocol::AnyProtocol;
use crate::erased::store::StoreModel;
use crate::erased::value::{AnyOp, AnyOutcome};
use crate::protocol::Daemon;
use crate::report::Report;

/// A scenario resolved against its protocol.
pub struct Program {
    /// The protocol before it was configured.
    pub definition: Definition,
    /// Who runs what, and what is expected.
    pub spec: Spec,
    /// The operation of each of the spec's calls.
    pub ops: Vec<AnyOp>,
    /// The configured protocol, with its monitor.
    pub protocol: Box<dyn AnyProtocol>,
    /// The model of its store.
    pub store: &'static dyn StoreModel,
    pub(crate) context: Arc<Context>,
}

impl Program {
    pub(crate) fn new(
        definition: &Definition,
        scenario: &Scenario,
        overrides: &Overrides,
    ) -> Result<Program, Error> {
        let catalog = definition.catalog;
        let mut spec = Spec::new(catalog, scenario, overrides)?;
        let ops = spec.calls.iter().map(|call| definition.op(call));
        let mut ops = ops.collect::<Result<Vec<_>, _>>()?;
        let settings = (spec.scenario.settings.iter())
            .map(|setting| Ok((resolve("setting", &setting.name, catalog.settings)?, setting)))
            .collect::<Result<Vec<_>, Error>>()?;
        let protocol = (definition.configure)(&settings, &spec, &ops)?;
        let faults = spec.faults.iter().map(|(fault, _)| *fault).collect();
        let context = Arc::new(Context::new(&catalog, &spec.switches, faults));

        let actor = |Daemon { name, copies, part, .. }: &Daemon<AnyOp>| Actor {
            name: name.clone(),
            copies: *copies,
            component: *part,
            ..Actor::default()
        };
        for daemon in protocol.daemons(&|switch| context.is_on(switch)) {
            spec.add_daemon(actor(&daemon), daemon.op.to_string())?;
            ops.push(daemon.op);
        }
        spec.refuse_unknown_pins(&Vec::from_iter(protocol.daemons(&|_| true).iter().map(actor)))?;
        Ok(Program {
            definition: definition.clone(),
            spec,
            ops,
            protocol,
            store: definition.store,
            context,
        })
    }
}

/// Reports it if `op` has not had the result that the scenario `asserts`.
pub fn judge_result(
    op: &AnyOp,
    asserts: Option<&reparent_checker::Asserted>,
    outcome: &AnyOutcome,
    report: &mut Report,
) {
    if let Some(asserted) = asserts.filter(|asserted| !asserted.allows(outcome.result.name)) {
        report.violate(RESULTS, format!("`{op}` should end as {asserted}, but: {}", outcome.shown));
    }
}

/// Reports that all is quiet while a process has not finished `op`.
pub fn report_stuck(op: &AnyOp, report: &mut Report) {
    report.violate(FINISHES, format!("all is quiet, and `{op}` waits for ever"));
}
