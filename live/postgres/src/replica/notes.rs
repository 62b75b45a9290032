//! What is learnt of a statement from its pauses and its probes.

use std::collections::BTreeSet;

use reparent_apps::failure::{Failure, Result};

use super::{Replica, probes};
use crate::graph::Graph;
use crate::graph::statements::Class;
use crate::graph::step::Slot;
use crate::rewrite::effects::Effects;
use crate::sandbox::schema::{Footprint, RelationId};
use crate::wire::message::Message;

impl Replica {
    /// Notes what a statement is about to do, and refuses what would go unseen.
    pub(super) fn note(
        &mut self,
        graph: &mut Graph,
        footprint: &Footprint,
        written: &BTreeSet<RelationId>,
    ) -> Result<()> {
        let foreign = footprint
            .relations
            .iter()
            .map(|id| &graph.schema.relations[*id])
            .find(|relation| relation.kind == 'f');
        if let Some(foreign) = foreign {
            return Err(Failure::unsupported(format!("the foreign table {}", foreign.name)));
        } else if footprint.effects.contains(Effects::LISTENS) {
            return Err(Failure::unsupported("LISTEN"));
        } else if footprint.effects.contains(Effects::LARGE_OBJECTS) {
            return Err(Failure::unsupported("large objects"));
        }
        graph.observed.footprint.add(footprint);
        if self.has_skipped_read && footprint.effects.intersects(Effects::NOTICES_READS) {
            return Err(Failure::Unprepared);
        }
        self.contents.prepare_for(&graph.schema, &footprint.relations, written)
    }

    /// Notes that a session has paused before it writes the relation of this `oid`, if that is one.
    pub(super) fn note_write(&mut self, graph: &mut Graph, slot: Slot, oid: &str) -> Result<()> {
        let Some(table) = graph.schema.relation(oid) else { return Ok(()) };
        let footprint = graph.schema.footprint_of_write(table).clone();
        self.note(graph, &footprint, &graph.schema.with_dependents(table))?;
        graph.observed.written_by.entry(self.sent[&slot]).or_default().insert(table);
        let backend = self.sessions.get(slot);
        backend.add_effects(footprint.effects);
        backend.written.insert(table);
        Ok(())
    }

    /// Notes that a statement has had several rows. Only an insert of given rows has an order of its own.
    pub(super) fn note_several_rows(&self, graph: &mut Graph, slot: Slot) {
        let statement = self.sent[&slot];
        let analysis = &graph.statements[statement];
        if analysis.verb != "insert" || analysis.footprint.relations.len() > 1 {
            let written = &graph.observed.written_by[&statement];
            let all = analysis
                .footprint
                .relations
                .union(written)
                .flat_map(|table| graph.schema.with_dependents(*table));
            let tables = all.filter(|table| graph.schema.relations[*table].kind == 'r');
            let scan = graph.observed.scans.entry(statement).or_default();
            let known = scan.tables.len();
            scan.tables.extend(tables);
            // Another table may have a trigger or a cascade.
            scan.follows_plan.take_if(|_| scan.tables.len() > known);
        }
    }

    /// Takes the probes out of a statement's reply, and compares what they show with what was foreseen.
    pub(super) fn note_footprint(
        &mut self,
        graph: &mut Graph,
        slot: Slot,
        received: &mut Vec<Message>,
    ) {
        let (probes, statement) = (probes::take_probes(received), self.sent[&slot]);
        let (analysis, now) = (&graph.statements[statement], self.now.0);
        let backend = self.sessions.get(slot);
        if let Some(start) = backend.start.take().filter(|_| backend.data_at_start == Some(now)) {
            graph
                .observed
                .accessed
                .extend(probes::accessed(&probes, &graph.schema).map(|tables| (start, tables)));
        }
        let mut observed = probes::observed(analysis.class, &probes, &graph.schema);
        // Any other statement is shown the locks that its session had before.
        let foreseen = match analysis.class {
            Class::Read => analysis.footprint.effects,
            _ => backend.effects | backend.lifetime_effects & Effects::ADVISORY,
        };
        observed.effects = probes::unforeseen(observed.effects, foreseen);
        graph.statements.add_unforeseen(statement, observed);
    }

    /// A statement notices other transactions only while it runs. So the later steps of its transaction
    /// need no order among theirs, unless it has left something that may run later, such as a trigger.
    pub(super) fn end_observing(&mut self, graph: &mut Graph, slot: Slot) {
        let backend = self.sessions.get(slot);
        let observes = |table: &RelationId| {
            graph.schema.footprint_of_write(*table).effects.intersects(Effects::NOTICES_OTHERS)
        };
        backend.effects -= match backend.effects {
            _ if backend.written.iter().any(observes) => Effects::empty(),
            // The try has changed the session only by the lock that it has got.
            all if all.contains(Effects::LOCKS_SESSION) => Effects::TRIES_ADVISORY,
            all if all.contains(Effects::CHANGES_SESSION) => Effects::empty(),
            _ => Effects::NOTICES_OTHERS,
        };
    }
}
