//! The real zae-limiter, or any client of its table, in the place of the port.

mod duty;
mod layout;
mod witness;

use std::time::Duration;

use reparent_model::drivable::{Drivable, DriverCall};
use reparent_model::dynamo::{Attribute, Request, Schema, Table};
use reparent_model::{Exchange, Precision, Term};

use super::catalog::situation;
use super::client::Stamp;
use super::items::{Entity, REFILLED, SHARDS};
use super::op::{Op, Target};
use super::settings::Settings;

/// As many tokens as a setting may ask for. With more, a bucket's lifetime overflows a number.
const MOST_TOKENS: i64 = 1_000_000_000;

impl Drivable for Stamp {
    type Witness = witness::Witness;

    const UNSEEN: &'static [Term] = &[
        situation::PARENT_ONLY_PASS,
        situation::SIBLING_ADMITTED,
        situation::IMAGE_OUTDATED,
        situation::RECOVERED,
        situation::ANCESTOR_CHECK_FAILED,
    ];

    fn terms(&self) -> Result<Vec<(&'static str, i64)>, String> {
        let Settings { fan_out_concurrency: 1, fan_out_passes: 2, capacity, .. } = self.settings
        else {
            return Err("a real client fans out in its own way".into());
        };
        if self.settings.refill_every.subsec_nanos() > 0 {
            return Err("a real client refills in whole seconds".into());
        }
        Ok(vec![
            ("capacity", capacity.min(MOST_TOKENS)),
            ("refill_seconds", self.settings.refill_every.as_secs() as i64),
            ("rejection_cache_ms", self.settings.rejection_cache_ttl.as_millis() as i64),
        ])
    }

    /// Tokens are always exact, since nothing is known of what a client does with them.
    fn schema(&self, indexes: Schema, precision: Precision) -> Schema {
        let schema = indexes.stream(SHARDS).transaction_items(self.settings.transaction_items);
        if precision == Precision::Levels { schema.lock(REFILLED) } else { schema }
    }

    fn order(op: &Op) -> DriverCall {
        let text = |name, word: &str| Some((name, Attribute::from(word)));
        let linked = |entity: &Entity, parent: &Option<Entity>| {
            vec![text("entity", &entity.0), parent.as_ref().and_then(|own| text("parent", &own.0))]
        };
        let aimed = |Target { entity, resource, shard }: &Target| {
            let shard = shard.map(|shard| ("shard", i64::from(shard).into()));
            vec![text("entity", &entity.0), text("resource", &resource.0), shard]
        };
        let mut order = DriverCall::default();
        let (operation, arguments) = match op {
            Op::Create { entity, parent } => {
                order.series = Some(entity.0.clone());
                ("create", linked(entity, parent))
            }
            Op::Delete(entity) => ("delete", linked(entity, &None)),
            Op::Move { entity, parent } => ("move", linked(entity, parent)),
            Op::SetCascade(policy, cascade) => {
                let words = ["entity", "resource"].into_iter().zip(policy.words());
                let words = words.filter(|(_, word)| *word != "*");
                let words = words.map(|(name, word)| text(name, word));
                ("set-cascade", words.chain([Some(("cascade", (*cascade).into()))]).collect())
            }
            Op::Acquire(target) => ("acquire", aimed(target)),
            Op::SlowAcquire(target) => ("slow-acquire", aimed(target)),
            Op::Lease(target) => ("lease", aimed(target)),
            Op::Adjust(tokens) => ("adjust", vec![Some(("tokens", (*tokens).into()))]),
            Op::Rollback => ("rollback", Vec::new()),
            Op::Exhaust(target) => ("exhaust", aimed(target)),
            Op::TopUp(bucket) => {
                let (entity, resource) = bucket.pair();
                ("top-up", aimed(&Target { entity, resource, shard: Some(bucket.shard) }))
            }
            Op::Split(target) => ("split", aimed(target)),
            Op::Clone(target) => ("clone", aimed(target)),
            Op::Recover => ("recover", Vec::new()),
            Op::OpenOld => {
                order.version = Some("0.16");
                ("open", Vec::new())
            }
        };
        DriverCall { operation, arguments: arguments.into_iter().flatten().collect(), ..order }
    }

    fn lapse(&self, op: &Op) -> Option<Duration> {
        op.acquires().filter(|_| self.can_run_dry).map(|_| self.settings.rejection_cache_ttl)
    }

    fn view(&self, table: &Table) -> Table {
        layout::table(table)
    }

    fn view_request(request: &Request) -> Request {
        layout::request(request)
    }

    fn view_exchange(exchange: &Exchange<Table>) -> Exchange<Table> {
        layout::exchange(exchange)
    }
}
