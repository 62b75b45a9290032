//! A copy of the loaded database with no pauses: reading what a run has left, and resetting it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use reparent_apps::failure::Result;
use reparent_apps::judge::answer::Answer;
use reparent_apps::judge::serial::SequenceStart;
use reparent_apps::supervisor::launcher::Launcher;
use reparent_apps::timeout::Timeout;
use reparent_apps::workload::Query;

use crate::answer::read_answer;
use crate::connect::connection::{Connection, Row, has_met_lock};
use crate::graph::tables::{Data, Difference, difference};
use crate::isolation::Isolation;
use crate::load::Fixture;
use crate::plan::Plan;
use crate::proxy::Endpoint;
use crate::sandbox::database::Database;
use crate::sandbox::saved::{self, SavedSequence, SavedTable};
use crate::sandbox::schema::{Columns, RelationId, Schema};
use crate::wire::shown::shown;

/// The server's default of a second would leave time for few runs that have a deadlock.
const DEADLOCK_TIMEOUT: &str = "deadlock_timeout = '10ms'";

pub(super) struct Plain {
    pub(super) launcher: Launcher<Endpoint>,
    pub(super) isolation: Isolation,
    controller: Connection,
    admin: Connection,
    schema: Schema,
    tables: BTreeMap<RelationId, SavedTable>,
    pub(super) sequences: Vec<SavedSequence>,
    /// The versions of each table's rows after the last reset.
    versions: Vec<Row>,
    /// It comes last, so that the sessions are gone before it is dropped.
    pub(super) database: Database,
}

impl Plain {
    pub(super) fn new(fixture: &mut Fixture, plan: &Plan) -> Result<Plain> {
        // A database with a session cannot be copied.
        fixture.admin = None;
        let mut database = fixture.database.copy()?;
        database.timeout.each = plan.timeout;
        let (mut admin, mut controller) = (database.as_admin()?, database.as_controller()?);
        database.set_for_actors(&mut admin, DEADLOCK_TIMEOUT)?;
        let (schema, mut tables, mut sequences) =
            (Schema::read(&mut admin)?, BTreeMap::new(), Vec::new());
        for (id, relation) in schema.relations.iter().enumerate() {
            match relation.kind {
                'r' | 'm' if relation.is_populated => {
                    drop(tables.insert(id, SavedTable::read(&mut controller, relation)?))
                }
                'S' => {
                    sequences.push(SavedSequence::read(&mut controller, relation, sequences.len())?)
                }
                _ => {}
            }
        }
        let launcher = Launcher { timeout: database.timeout.clone(), ..fixture.launcher.clone() };
        let isolation = plan.isolation.unwrap_or(fixture.isolation);
        let mut plain = Plain {
            launcher,
            isolation,
            controller,
            admin,
            schema,
            tables,
            sequences,
            versions: Vec::new(),
            database,
        };
        plain.versions = plain.read_versions()?;
        Ok(plain)
    }

    pub(super) fn timeout(&self) -> &Timeout {
        &self.launcher.timeout
    }

    /// Every write gives a row a higher transaction id, or changes the number of rows.
    fn read_versions(&mut self) -> Result<Vec<Row>> {
        let select = |id: &RelationId| {
            format!(
                "SELECT count(*), sum(xmin::text::bigint) FROM ONLY {};",
                self.schema.relations[*id].qualified
            )
        };
        self.controller.rows(&String::from_iter(self.tables.keys().map(select)))
    }

    fn written(&mut self) -> Result<Vec<RelationId>> {
        let now = self.read_versions()?;
        let all = itertools::izip!(self.tables.keys(), &self.versions, &now);
        Ok(all.filter(|(_, before, now)| before != now).map(|(id, ..)| *id).collect())
    }

    /// Puts back what the setup has left.
    pub(super) fn reset(&mut self, position: SequenceStart) -> Result<()> {
        let written = self.written()?;
        let tables = Vec::from_iter(written.iter().map(|id| (&self.tables[id], false)));
        saved::restore(
            (&mut self.controller, &mut self.admin),
            &tables,
            self.sequences.iter(),
            position,
        )?;
        self.versions = self.read_versions()?;
        Ok(())
    }

    /// How the tables differ from what the setup has left.
    pub(super) fn data(&mut self) -> Result<Data> {
        let mut data = Data::new();
        for table in self.written()? {
            let mut rows = self
                .controller
                .rows(&format!("TABLE ONLY {}", self.schema.relations[table].qualified))?;
            // A row may record `current_database()`, which in the check is the original's name.
            let as_in_original = |bytes: &mut Vec<u8>| {
                if let Some(text) =
                    str::from_utf8(bytes).ok().filter(|text| text.contains(&self.database.name))
                {
                    *bytes = text.replace(&self.database.name, &self.database.owner).into();
                }
            };
            rows.iter_mut().flatten().flatten().for_each(as_in_original);
            let (added, removed) =
                difference(&self.tables[&table].rows, &rows.into_iter().sorted().collect_vec());
            data.extend((added.len() + removed.len() > 0).then_some(Difference {
                table,
                added,
                removed,
            }));
        }
        Ok(data)
    }

    /// The rows of a property's query; `None` if an actor has locked a table against readers.
    pub(super) fn answer(&mut self, plan: &Plan, query: &Query) -> Result<Option<Arc<Answer>>> {
        let reply = self.controller.ask_read_only(&query.sql.value, &mut |_| Ok(()))?;
        Ok((!has_met_lock(&reply))
            .then(|| read_answer(plan, query, &reply))
            .transpose()?
            .map(Arc::new))
    }

    /// Whether a session waits for a lock.
    pub(super) fn has_waiter(&mut self) -> Result<bool> {
        let waiters = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        Ok(!self.admin.rows(waiters)?.is_empty())
    }

    /// `data` with one value for all that are new in a `varying` column.
    pub(super) fn masked(&self, data: &Data, varying: &Columns) -> Data {
        let mut data = data.clone();
        data.retain(|difference| self.tables.contains_key(&difference.table));
        for Difference { table, added, .. } in &mut data {
            for (_, column) in varying.range((*table, 0)..=(*table, usize::MAX)) {
                let old = HashSet::<_>::from_iter(
                    self.tables[table].rows.iter().map(|row| &row[*column]),
                );
                let cells = added.iter_mut().map(|row| &mut row[*column]);
                cells.filter(|cell| !old.contains(&**cell)).flatten().for_each(Vec::clear);
            }
            added.sort();
        }
        data
    }

    /// A line for each row that `data` has or lacks.
    pub(super) fn described(&self, data: &Data) -> Vec<String> {
        let lines = |Difference { table, added, removed }: &Difference| {
            let (name, columns) =
                (&self.schema.relations[*table].name, &self.tables[table].columns);
            let line = |verb: &str, row: &Row| {
                let cells = columns
                    .iter()
                    .zip(row)
                    .map(|(column, value)| format!("{column} = {}", shown(value)));
                format!("{name} {verb} ({})", reparent_scenarios::abridged(&{ cells }.join(", ")))
            };
            let added = added.iter().map(|row| line("has", row));
            Vec::from_iter(added.chain(removed.iter().map(|row| line("no longer has", row))))
        };
        data.iter().flat_map(lines).collect()
    }
}
