//! The table as a [`Store`]: what the checker and the simulator ask of it.

use std::hash::BuildHasher;
use std::sync::Arc;

use reparent_scenarios::Budget;
use rustc_hash::FxBuildHasher;

use super::capacity::charge;
use super::schema::{Entry, Level};
use super::table::Table;
use super::usage::Usage;
use super::versions::Versions;
use super::{
    CONFLICT, Change, Failure, INDEX_LAG, Key, PARTIAL_REPLY, Reply, Request, Response, STALE_READ,
    Schema, TORN_QUERY, Write,
};
use crate::fault::{CLOCK_SKEW, CRASH, LATE_WRITE, LOST_REPLY, LOST_REQUEST};
use crate::pause::Pauses;
use crate::{
    Access, Exchange, Footprint, Handled, Narration, Nondeterminism, Pause, Store, Term, Touch,
};

impl Store for Table {
    type Request = Request;
    type Reply = Reply;
    type Change = Change;
    type Session = ();
    type Usage = Usage;

    const NAME: &'static str = "dynamodb";
    const KINDS: &'static [&'static str] = &["read", "query", "write", "transaction"];
    const FAULTS: &'static [Term] =
        &[STALE_READ, INDEX_LAG, CONFLICT, CRASH, LOST_REQUEST, LOST_REPLY, LATE_WRITE, CLOCK_SKEW];
    const DEFAULT_FAULTS: &'static [(Term, Budget)] =
        &[(TORN_QUERY, Budget::Unlimited), (PARTIAL_REPLY, Budget::AtMost(1))];
    const UNITS: &'static [&'static str] = &["RCU", "WCU"];
    /// The most keys in a `BatchGetItem`.
    const BATCH: usize = 100;
    /// The default of the AWS SDK for Python in its standard retry mode, for DynamoDB.
    const ATTEMPTS: u8 = 4;

    fn connect(_: usize) {}

    fn handle(
        &mut self,
        (): &mut (),
        request: &Request,
        choices: &mut dyn Nondeterminism,
    ) -> Handled<Exchange<Self>> {
        let exchange = self.apply(request, choices);
        let can_tear = matches!(request, Request::Transact(_))
            && !exchange.changes.is_empty()
            && choices.allows(TORN_QUERY);
        if !(can_tear && choices.pauses(Pause::Reply)) {
            return Handled::Answered(exchange);
        }
        for Change { key, before, .. } in &exchange.changes {
            let unfinished = (FxBuildHasher.hash_one(request), before.clone());
            self.cells.or_default(key).unfinished = Some(unfinished);
        }
        Handled::Unfinished(exchange)
    }

    fn finish(&mut self, request: &Request) {
        let hash = FxBuildHasher.hash_one(request);
        for Write { key, .. } in request.writes() {
            let unfinished = self.cells.get(key).and_then(|cell| cell.unfinished.as_ref());
            if unfinished.is_some_and(|(writer, _)| *writer == hash) {
                self.cells.or_default(key).unfinished = None;
            }
        }
    }

    fn catch_up(&mut self) {
        for (_, cell) in self.cells.iter_mut().filter(|(_, cell)| cell.item.has_past()) {
            cell.item.catch_up();
        }
        self.listings.values_mut().for_each(Versions::catch_up);
    }

    fn timed_out() -> Reply {
        Err(Failure::TimedOut)
    }

    fn complaint(reply: &Reply) -> Option<&str> {
        if let Err(Failure::Invalid(why)) = reply { Some(why) } else { None }
    }

    fn is_write(request: &Request) -> bool {
        !request.writes().is_empty()
    }

    fn is_final(exchange: &Exchange<Self>) -> bool {
        exchange.reply == Ok(Response::Committed)
    }

    fn kind(request: &Request) -> &'static str {
        match request {
            Request::Get { .. } | Request::Withhold(_) => "read",
            Request::Query { .. }
            | Request::QueryIndex { .. }
            | Request::ReadIndex { .. }
            | Request::ReadStream(_) => "query",
            Request::Write(_) => "write",
            Request::Transact(_) => "transaction",
        }
    }

    fn bill(&self, exchange: &Exchange<Self>) -> crate::Bill {
        charge(self, exchange)
    }

    fn lane(_: &Request) -> String {
        "DynamoDB".into()
    }

    fn name(request: &Request) -> String {
        super::narrate::name(request)
    }

    fn narrate(exchange: &Exchange<Self>) -> Narration {
        super::narrate::narrate(exchange)
    }

    fn inspect(&self) -> Vec<(String, String)> {
        self.items("").map(|(key, item)| (key.to_string(), item.to_string())).collect()
    }

    fn note(usage: &mut Usage, request: &Request) -> bool {
        usage.note(request)
    }

    fn access(usage: &Usage, (): &(), request: &Request) -> Access {
        usage.access(request)
    }

    fn footprint(&self, usage: &Usage, (): &(), request: &Request) -> Footprint {
        Footprint { pauses: Pauses::REPLY.only_if(usage.can_tear(request)), ..Footprint::default() }
    }

    fn touches(&self, exchange: &Exchange<Self>) -> Vec<Touch> {
        touches(exchange)
    }

    fn assumptions(&self, exchanges: &[&Exchange<Self>]) -> Vec<String> {
        let changes = || exchanges.iter().flat_map(|exchange| &exchange.changes);
        let is_stored = |level: &&Level| {
            let mut items = changes().filter_map(|change| change.after.as_ref());
            level.from > i64::MIN
                && items.any(|item| item.number(&level.attribute) == Some(level.stored_as))
        };
        self.schema.levels.iter().filter(is_stored).map(Level::assumption).collect()
    }

    fn without_levels(&self, exact: impl FnOnce() -> Table) -> Option<Table> {
        (!self.schema.levels.is_empty()).then(|| {
            let schema = Schema { levels: Vec::new(), ..Schema::clone(&self.schema) };
            Table::new(schema, exact().items("").map(|(key, item)| (key.clone(), item.clone())))
        })
    }

    fn misjudges(&self, exchange: &Exchange<Self>) -> bool {
        let levels = &self.schema.levels;
        exchange.changes.iter().any(|change| levels.iter().any(|level| level.misjudges(change)))
    }

    fn forget(&mut self, usage: &Usage) {
        for (key, cell) in self.cells.iter_mut().filter(|(_, cell)| cell.item.is_untidy()) {
            let versions = &mut cell.item;
            match usage.lagging(key) {
                Some(names) => {
                    versions.keep_only(|item| item.as_ref().map(|item| item.project(names)))
                }
                None => versions.catch_up(),
            }
        }
        if self.listings.values().any(Versions::is_untidy) {
            for (listing, listed) in &mut *self.listings {
                let is_read = usage.read_whole.contains(&listing.index);
                listed.keep_only(|entry| Entry {
                    item: entry.item.clone().filter(|_| is_read),
                    ..*entry
                });
            }
        }
    }

    fn admit_any_number(&mut self) -> Result<Vec<String>, &'static str> {
        Arc::make_mut(&mut self.schema).is_lock_blurred = true;
        let levels = self.schema.levels.iter().filter(|level| level.from > i64::MIN);
        Ok(levels.map(Level::assumption).collect())
    }
}

/// The items that an exchange has read or written.
pub(super) fn touches(Exchange { request, reply, changes }: &Exchange<Table>) -> Vec<Touch> {
    let read = match (request, reply) {
        (Request::Get { key, .. } | Request::ReadStream(key), _) => vec![key],
        (Request::Query { partition, .. }, _) => {
            return vec![Touch { collection: partition.to_string(), key: None, is_write: false }];
        }
        (_, Ok(Response::Keys { keys, .. })) => keys.iter().collect(),
        (_, Ok(Response::Entries(entries))) => entries.iter().map(|(key, _)| key).collect(),
        _ => request.writes().iter().map(|write| &write.key).collect(),
    };
    let touch = |key: &Key| Touch {
        collection: key.partition.to_string(),
        key: Some(key.sort.to_string()),
        is_write: changes.iter().any(|change| change.key == *key),
    };
    read.into_iter().map(touch).collect()
}
