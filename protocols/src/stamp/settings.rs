//! `[settings]`, and the token arithmetic that follows from them.

use std::time::Duration;

use reparent_model::dynamo::{Item, Table};
use reparent_model::{Precision, Term};
use reparent_scenarios::{Error, Setting};

use super::catalog::setting;
use super::items::{
    Balance, CONSUMED, MIN_CLIENT, OLD_CLIENT, PLENTY, REFILLED, SHARDS, TOKEN, TOKENS, indexes,
    version_key,
};

/// The checker takes it that operations are over too soon to earn a token.
const FASTEST_REFILL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) fan_out_concurrency: usize,
    pub(super) fan_out_passes: u32,
    pub(super) capacity: i64,
    pub(super) refill_every: Duration,
    pub(super) rejection_cache_ttl: Duration,
    pub(super) transaction_items: usize,
    pub(super) read_default_policies: bool,
    pub(super) count_debits: bool,
}

impl Settings {
    pub(super) fn read(given: &[(Term, &Setting)]) -> Result<Self, Error> {
        let mut settings = Settings {
            fan_out_concurrency: 1,
            fan_out_passes: 2,
            capacity: PLENTY,
            refill_every: Duration::from_secs(60),
            rejection_cache_ttl: Duration::from_secs(1),
            transaction_items: 100,
            read_default_policies: false,
            count_debits: false,
        };
        for (term, value) in given {
            match *term {
                setting::FAN_OUT_CONCURRENCY => {
                    settings.fan_out_concurrency = value.number(1..=10_000)? as usize
                }
                setting::FAN_OUT_PASSES => settings.fan_out_passes = value.number(1..=10)? as u32,
                setting::CAPACITY => settings.capacity = value.number(1..=1_000_000_000)? as i64,
                setting::REJECTION_CACHE_TTL => settings.rejection_cache_ttl = value.duration()?,
                setting::TRANSACTION_ITEMS => {
                    settings.transaction_items = value.number(1..=100)? as usize
                }
                setting::READ_DEFAULT_POLICIES => settings.read_default_policies = value.flag()?,
                setting::COUNT_DEBITS => settings.count_debits = value.flag()?,
                setting::REFILL_EVERY => {
                    settings.refill_every = value.duration()?;
                    if settings.refill_every < FASTEST_REFILL {
                        return Err(
                            value.must_be("at least \"10s\"; to earn a token, a script can `wait`")
                        );
                    }
                }
                _ => unreachable!("every setting in the catalog is read"),
            }
        }
        Ok(settings)
    }

    /// What a full shard holds, in thousandths of a token.
    pub(super) fn share(&self, shards: u32) -> i64 {
        (self.capacity * TOKEN / i64::from(shards)).max(TOKEN)
    }

    /// What a shard has earned since its last refill, in thousandths of a token.
    pub(super) fn refill(&self, balance: &Balance, now: Duration) -> i64 {
        let elapsed_ms = (now.as_millis() as i64 - balance.refilled_ms).max(0);
        let period_ms = self.refill_every.as_millis() as i64 * i64::from(balance.shards);
        (elapsed_ms * TOKEN / period_ms).min(self.share(balance.shards) - balance.tokens).max(0)
    }

    /// Whether a shard would lack a token even after a refill.
    pub(super) fn is_short(&self, balance: &Balance, now: Duration) -> bool {
        balance.tokens + self.refill(balance, now) < TOKEN
    }
}

pub(super) fn empty_table(settings: &Settings, precision: Precision) -> Table {
    let mut schema = indexes().stream(SHARDS).transaction_items(settings.transaction_items);
    if precision == Precision::Levels {
        let (full, well_stocked) = (PLENTY * TOKEN, PLENTY * TOKEN / 100);
        schema = schema.level(TOKENS, well_stocked, full).lock(REFILLED);
        if !settings.count_debits {
            schema = schema.level(CONSUMED, i64::MIN, 0);
        }
    }
    Table::new(schema, [(version_key(), Item::default().with(MIN_CLIENT, OLD_CLIENT))])
}
