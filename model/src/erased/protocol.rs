//! A configured [`Protocol`] and its [`Monitor`] as an object.

use std::pin::Pin;
use std::sync::Arc;

use reparent_checker::{Narration, Node};
use reparent_scenarios::Term;

use super::value::{
    AnyExchange, AnyMemory, AnyMonitor, AnyOp, AnyOutcome, AnyRequest, AnyStore, AnyWatch, Erased,
};
use crate::channel::Channel;
use crate::protocol::Cx;
use crate::protocol::Gauge;
use crate::protocol::{Daemon, Protocol};
use crate::protocol::{Monitor, Scene};
use crate::report::Report;
use crate::store::{Exchange, Precision};

/// The store after an event, and the operation that the event belongs to.
pub type AnyScene<'a> = (&'a AnyStore, &'a AnyOp);

pub(crate) type Running<'a> = Pin<Box<dyn Future<Output = AnyOutcome> + 'a>>;

/// Each method calls the one of the same name in [`Protocol`] or in [`Monitor`].
#[expect(missing_docs)]
pub trait AnyProtocol: Send + Sync {
    fn store(&self, precision: Precision) -> AnyStore;
    fn run<'a>(&'a self, channel: Channel, op: &'a AnyOp) -> Running<'a>;
    fn daemons(&self, on: &dyn Fn(Term) -> bool) -> Vec<Daemon<AnyOp>>;
    fn notes(&self) -> Vec<String>;
    fn misnamed(&self) -> Vec<(usize, String)>;
    fn inspect(&self, memory: &AnyMemory) -> Vec<(String, String)>;
    fn name_request(&self, request: &AnyRequest) -> String;
    fn narrate(&self, exchange: &AnyExchange) -> Narration;

    fn observes(&self, request: &AnyRequest) -> bool;
    fn awaits_commit(&self, request: &AnyRequest) -> bool;
    fn started(&self, monitor: &AnyMonitor, scene: AnyScene<'_>, watch: &mut AnyWatch);
    /// It does nothing unless the monitor observes the request.
    fn applied(&self, judge: Judge<'_>, scene: AnyScene<'_>, exchange: &AnyExchange);
    fn ended(&self, judge: Judge<'_>, scene: AnyScene<'_>, outcome: Option<&AnyOutcome>);
    fn quiet(&self, monitor: &AnyMonitor, store: &AnyStore) -> Report;
    fn nothing_to_judge(&self, monitor: &AnyMonitor, store: &AnyStore)
    -> Vec<(Term, &'static str)>;
    fn probes(&self, monitor: &AnyMonitor, store: &AnyStore) -> Vec<Vec<AnyOp>>;
    fn probed(&self, monitor: &AnyMonitor, scene: AnyScene<'_>, outcome: &AnyOutcome) -> Report;
    fn remedies(&self, monitor: &AnyMonitor, store: &AnyStore) -> Vec<Vec<AnyOp>>;
    fn describe(&self, monitor: &AnyMonitor, store: &AnyStore) -> Vec<String>;
    fn tree(&self, monitor: &AnyMonitor, store: &AnyStore) -> Vec<Node>;

    /// The default [`Protocol::Memory`].
    fn new_memory(&self) -> AnyMemory;
    /// The default [`Protocol::Monitor`].
    fn new_monitor(&self) -> AnyMonitor;
    /// The default [`Monitor::Watch`].
    fn new_watch(&self) -> AnyWatch;
    /// A gauge for one move, if its benchmark has one.
    fn new_gauge(&self) -> Option<Box<dyn AnyGauge>>;
}

/// All that a monitor may change at an event: itself, the process's watch, and its findings.
pub type Judge<'a> = (&'a mut AnyMonitor, &'a mut AnyWatch, &'a mut Report);

/// Each method calls the one of the same name in [`Gauge`].
#[expect(missing_docs)]
pub trait AnyGauge: Send {
    fn applied(&mut self, scene: AnyScene<'_>, exchange: &AnyExchange);
    fn ended(&mut self, scene: AnyScene<'_>, outcome: &AnyOutcome);
    fn is_stale(&self) -> bool;
    fn count(&self) -> u64;
}

pub(crate) struct Configured<P>(pub(crate) Arc<P>);

fn typed<'a, P: Protocol>(protocol: &'a P, (store, op): AnyScene<'a>) -> Scene<'a, P> {
    Scene::new(protocol, store.get(), op.value.get())
}

fn erase<P: Protocol>(scripts: Vec<Vec<P::Op>>) -> Vec<Vec<AnyOp>> {
    scripts.into_iter().map(|script| script.into_iter().map(AnyOp::new).collect()).collect()
}

impl<P: Protocol> AnyProtocol for Configured<P> {
    fn store(&self, precision: Precision) -> AnyStore {
        Erased::new(self.0.store(precision))
    }

    fn run<'a>(&'a self, channel: Channel, op: &'a AnyOp) -> Running<'a> {
        Box::pin(
            async move { AnyOutcome::new(self.0.run(&Cx::new(channel), op.value.get()).await) },
        )
    }

    fn daemons(&self, on: &dyn Fn(Term) -> bool) -> Vec<Daemon<AnyOp>> {
        let erase =
            |Daemon { name, op, copies, part }| Daemon { name, op: AnyOp::new(op), copies, part };
        self.0.daemons(on).into_iter().map(erase).collect()
    }

    fn notes(&self) -> Vec<String> {
        self.0.notes()
    }

    fn misnamed(&self) -> Vec<(usize, String)> {
        self.0.misnamed()
    }

    fn inspect(&self, memory: &AnyMemory) -> Vec<(String, String)> {
        self.0.inspect(memory.get())
    }

    fn name_request(&self, request: &AnyRequest) -> String {
        self.0.name_request(request.get())
    }

    fn narrate(&self, exchange: &AnyExchange) -> Narration {
        self.0.narrate(exchange.get())
    }

    fn observes(&self, request: &AnyRequest) -> bool {
        P::Monitor::observes(&self.0, request.get())
    }

    fn awaits_commit(&self, request: &AnyRequest) -> bool {
        P::Monitor::awaits_commit(&self.0, request.get())
    }

    fn started(&self, monitor: &AnyMonitor, scene: AnyScene<'_>, watch: &mut AnyWatch) {
        P::Monitor::started(monitor.get(), &typed(&*self.0, scene), watch.get_mut());
    }

    fn applied(
        &self,
        (monitor, watch, report): Judge<'_>,
        scene: AnyScene<'_>,
        exchange: &AnyExchange,
    ) {
        let (scene, exchange) = (&typed(&*self.0, scene), exchange.get::<Exchange<P::Store>>());
        if P::Monitor::observes(&self.0, &exchange.request) {
            P::Monitor::applied(monitor.get_mut(), scene, watch.get_mut(), exchange, report);
        }
    }

    fn ended(
        &self,
        (monitor, watch, report): Judge<'_>,
        scene: AnyScene<'_>,
        outcome: Option<&AnyOutcome>,
    ) {
        let (scene, outcome) =
            (&typed(&*self.0, scene), outcome.map(|outcome| outcome.shown.value.get()));
        P::Monitor::ended(monitor.get_mut(), scene, watch.get_mut(), outcome, report);
    }

    fn quiet(&self, monitor: &AnyMonitor, store: &AnyStore) -> Report {
        let mut report = Report::default();
        P::Monitor::quiet(monitor.get(), &self.0, store.get(), &mut report);
        report
    }

    fn nothing_to_judge(
        &self,
        monitor: &AnyMonitor,
        store: &AnyStore,
    ) -> Vec<(Term, &'static str)> {
        P::Monitor::nothing_to_judge(monitor.get(), &self.0, store.get())
    }

    fn probes(&self, monitor: &AnyMonitor, store: &AnyStore) -> Vec<Vec<AnyOp>> {
        erase::<P>(P::Monitor::probes(monitor.get(), &self.0, store.get()))
    }

    fn probed(&self, monitor: &AnyMonitor, scene: AnyScene<'_>, outcome: &AnyOutcome) -> Report {
        let mut report = Report::default();
        P::Monitor::probed(
            monitor.get(),
            &typed(&*self.0, scene),
            outcome.shown.value.get(),
            &mut report,
        );
        report
    }

    fn remedies(&self, monitor: &AnyMonitor, store: &AnyStore) -> Vec<Vec<AnyOp>> {
        erase::<P>(P::Monitor::remedies(monitor.get(), &self.0, store.get()))
    }

    fn describe(&self, monitor: &AnyMonitor, store: &AnyStore) -> Vec<String> {
        P::Monitor::describe(monitor.get(), &self.0, store.get())
    }

    fn tree(&self, monitor: &AnyMonitor, store: &AnyStore) -> Vec<Node> {
        P::Monitor::tree(monitor.get(), &self.0, store.get())
    }

    fn new_memory(&self) -> AnyMemory {
        Erased::new(P::Memory::default())
    }

    fn new_monitor(&self) -> AnyMonitor {
        Erased::new(P::Monitor::default())
    }

    fn new_watch(&self) -> AnyWatch {
        Erased::new(<P::Monitor as Monitor<P>>::Watch::default())
    }

    fn new_gauge(&self) -> Option<Box<dyn AnyGauge>> {
        Some(Box::new((Arc::clone(&self.0), P::benchmark()?.gauge?())))
    }
}

impl<P: Protocol> AnyGauge for (Arc<P>, Box<dyn Gauge<P>>) {
    fn applied(&mut self, scene: AnyScene<'_>, exchange: &AnyExchange) {
        self.1.applied(&typed(&*self.0, scene), exchange.get());
    }

    fn ended(&mut self, scene: AnyScene<'_>, outcome: &AnyOutcome) {
        self.1.ended(&typed(&*self.0, scene), outcome.shown.value.get());
    }

    fn is_stale(&self) -> bool {
        self.1.is_stale()
    }

    fn count(&self) -> u64 {
        self.1.count()
    }
}
