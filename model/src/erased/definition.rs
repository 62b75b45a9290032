//! A [`Protocol`] before any scenario has configured it, as a value.

use std::marker::PhantomData;
use std::sync::Arc;

use reparent_checker::Spec;
use reparent_scenarios::{Catalog, Error, Setting, Term};

use super::protocol::{AnyProtocol, Configured};
use super::store::{ModelOf, StoreModel};
use super::value::AnyOp;
use crate::benchmark::{Axis, Metric, Workload};
use crate::protocol::Benchmark;
use crate::protocol::Monitor;
use crate::protocol::{Call, Protocol};
use crate::store::Store;
use crate::workloads::Workloads;

type Settings<'a> = [(Term, &'a Setting)];
type Configure =
    dyn Fn(&Settings<'_>, &Spec, &[AnyOp]) -> Result<Box<dyn AnyProtocol>, Error> + Send + Sync;

/// All that the runners need of a protocol. Making one is what compiles the protocol's code.
#[derive(Clone)]
pub struct Definition {
    /// Its names.
    pub catalog: Catalog,
    /// Its store.
    pub store: &'static dyn StoreModel,
    /// See [`Protocol::scenarios`].
    pub scenarios: fn() -> Vec<(&'static str, &'static str)>,
    /// See [`Protocol::STARTER`].
    pub starter: Option<&'static str>,
    /// See [`Protocol::WORKLOADS`].
    pub workloads: Option<Workloads>,
    /// See [`Protocol::benchmark`].
    pub benchmark: Option<AnyBenchmark>,
    pub(crate) modelled_faults: &'static [Term],
    pub(crate) later_starts_are_stricter: bool,
    pub(crate) operation: fn(Term, &[&str]) -> Result<AnyOp, Error>,
    pub(crate) configure: Arc<Configure>,
}

/// A [`Benchmark`] without its gauge.
#[derive(Clone, Copy)]
#[expect(missing_docs)]
pub struct AnyBenchmark {
    pub axes: &'static [Axis],
    pub workload: fn(&[u64]) -> Workload,
    pub metrics: &'static [Term],
    /// Whether `latency` times the hardened variant too, when no `--variant` is given.
    pub times_both_variants: bool,
}

impl Definition {
    /// The definition of `P`.
    pub fn of<P: Protocol>() -> Definition {
        Definition::configured_by(P::new)
    }

    /// The same, for a protocol that needs more than [`Protocol::new`] is given.
    pub fn configured_by<P: Protocol>(
        new: impl Fn(&Settings<'_>, &[Call<P::Op>]) -> Result<P, Error> + Send + Sync + 'static,
    ) -> Definition {
        const {
            assert!(P::PROPERTIES.len() <= 60 && P::SITUATIONS.len() <= 64);
            assert!(P::RULES.len() + P::REPAIRS.len() + P::ALTERNATIVES.len() <= 64);
        }
        let configure = move |settings: &Settings<'_>, spec: &Spec, ops: &[AnyOp]| {
            let call = |(call, op): (&reparent_checker::Call, &AnyOp)| Call {
                op: op.value.get::<P::Op>().clone(),
                asserts: P::RESULTS.iter().copied().find(|it| {
                    Some(it.name) == call.asserts.as_ref().and_then(|asserted| asserted.only())
                }),
                in_setup: call.in_setup,
                line: call.line,
                text: call.text.clone(),
            };
            let protocol = new(settings, &Vec::from_iter(spec.calls.iter().zip(ops).map(call)))?;
            Ok(Box::new(Configured(Arc::new(protocol))) as Box<dyn AnyProtocol>)
        };
        let times_both_variants = P::TIMES_BOTH_VARIANTS && !P::REPAIRS.is_empty();
        Definition {
            catalog: Catalog {
                name: P::NAME,
                title: P::TITLE,
                operations: P::OPERATIONS,
                results: P::RESULTS,
                properties: P::PROPERTIES,
                rules: P::RULES,
                survivors: P::SURVIVORS,
                repairs: P::REPAIRS,
                alternatives: P::ALTERNATIVES,
                faults: P::FAULTS,
                situations: P::SITUATIONS,
                settings: P::SETTINGS,
                can_wait: P::Store::CAN_WAIT,
                default_faults: P::Store::DEFAULT_FAULTS,
            },
            store: &ModelOf::<P::Store>(PhantomData),
            scenarios: P::scenarios,
            starter: P::STARTER,
            workloads: P::WORKLOADS,
            benchmark: P::benchmark().map(|Benchmark { axes, workload, metrics, .. }| {
                AnyBenchmark { axes, workload, metrics, times_both_variants }
            }),
            modelled_faults: P::Store::FAULTS,
            later_starts_are_stricter: P::Monitor::LATER_STARTS_ARE_STRICTER,
            operation: |form, arguments| P::operation(form, arguments).map(AnyOp::new),
            configure: Arc::new(configure),
        }
    }

    /// Refuses declarations that would let a verdict claim more than was checked.
    pub(crate) fn refuse_bad(&self) -> Result<(), Error> {
        let refuse = |what| Err(Error::new(format!("the protocol {} {what}", self.catalog.name)));
        if let Some(term) = self.catalog.duplicate() {
            return refuse(format!("declares `{term}`, a name that is already taken"));
        }
        match self.catalog.faults.iter().find(|fault| !self.modelled_faults.contains(fault)) {
            Some(fault) => refuse(format!(
                "declares a fault `{fault}` that nothing would inject; use the crate's constants for {}",
                Vec::from_iter(self.modelled_faults.iter().map(|fault| fault.name)).join(", ")
            )),
            None => Ok(()),
        }
    }

    /// What a measurement of its benchmark has a spread for, in order.
    pub fn metrics(&self) -> Vec<Metric> {
        let declared = self.benchmark.iter().flat_map(|benchmark| benchmark.metrics).enumerate();
        let about = "The capacity units of this kind that the move's own requests are billed.";
        let unit = |name: &&'static str| Metric { term: Term { name, about }, is_time: false };
        let declared = declared.map(|(index, term)| Metric { term: *term, is_time: index < 2 });
        declared.chain(self.store.constants().units.iter().map(unit)).collect()
    }

    /// The operation that a line of a scenario calls.
    pub fn op(&self, call: &reparent_checker::Call) -> Result<AnyOp, Error> {
        let arguments = Vec::from_iter(call.arguments.iter().map(String::as_str));
        (self.operation)(self.catalog.operations[call.form], &arguments)
            .map_err(|it| it.at(call.line))
    }
}
