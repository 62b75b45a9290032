//! The port's monitor, shown the view of a real client's table and requests.

use reparent_model::drivable::Drivable;
use reparent_model::dynamo::{Request, Table};
use reparent_model::{Exchange, Monitor, Node, Report, Scene, Term};

use super::driven::{Driven, Viewing};

fn viewed<P: Drivable>(scene: &Scene<'_, Driven<P>>, judge: impl FnOnce(&Scene<'_, P>)) {
    let port = &scene.protocol.port;
    judge(&Scene::new(port, &port.view(scene.store), scene.op));
}

impl<P: Drivable> Monitor<Driven<P>> for Viewing<P::Monitor> {
    type Watch = <P::Monitor as Monitor<P>>::Watch;

    const LATER_STARTS_ARE_STRICTER: bool = P::Monitor::LATER_STARTS_ARE_STRICTER;

    fn observes(driven: &Driven<P>, request: &Request) -> bool {
        !matches!(request, Request::Withhold(_))
            && P::Monitor::observes(&driven.port, &P::view_request(request))
    }

    fn started(&self, scene: &Scene<'_, Driven<P>>, watch: &mut Self::Watch) {
        viewed(scene, |scene| self.0.started(scene, watch));
    }

    fn applied(
        &mut self,
        scene: &Scene<'_, Driven<P>>,
        watch: &mut Self::Watch,
        exchange: &Exchange<Table>,
        report: &mut Report,
    ) {
        viewed(scene, |scene| self.0.applied(scene, watch, &P::view_exchange(exchange), report));
    }

    fn ended(
        &mut self,
        scene: &Scene<'_, Driven<P>>,
        watch: &mut Self::Watch,
        outcome: Option<&P::Outcome>,
        report: &mut Report,
    ) {
        viewed(scene, |scene| self.0.ended(scene, watch, outcome, report));
    }

    fn quiet(&self, Driven { port, .. }: &Driven<P>, table: &Table, report: &mut Report) {
        self.0.quiet(port, &port.view(table), report);
    }

    fn nothing_to_judge(
        &self,
        Driven { port, .. }: &Driven<P>,
        table: &Table,
    ) -> Vec<(Term, &'static str)> {
        self.0.nothing_to_judge(port, &port.view(table))
    }

    fn probes(&self, Driven { port, .. }: &Driven<P>, table: &Table) -> Vec<Vec<P::Op>> {
        self.0.probes(port, &port.view(table))
    }

    fn probed(&self, scene: &Scene<'_, Driven<P>>, outcome: &P::Outcome, report: &mut Report) {
        viewed(scene, |scene| self.0.probed(scene, outcome, report));
    }

    fn describe(&self, Driven { port, .. }: &Driven<P>, table: &Table) -> Vec<String> {
        self.0.describe(port, &port.view(table))
    }

    fn tree(&self, Driven { port, .. }: &Driven<P>, table: &Table) -> Vec<Node> {
        self.0.tree(port, &port.view(table))
    }
}
