//! The slow pass's commit, and what it does when a condition fails.

use reparent_model::dynamo::Consistency::Strong;
use reparent_model::dynamo::{Condition, Edit, Failure, Reason, Write};

use super::catalog::{alternative, rule, situation};
use super::client::Client;
use super::debit::debit;
use super::fan_out::restamp;
use super::hardened::directory::directory_entry;
use super::items::{
    Balance, BucketId, BucketStamp, CONSUMED, Image, Link, REFILLED, TOKEN, TOKENS,
};
use super::op::Refusal;
use super::pins::{meta_check, strong_pin, weak_pin};
use super::rejection_cache::{cache_image, forget_image};

/// Why a commit took no token.
#[derive(Hash)]
pub(super) enum Loss {
    /// META is no longer what the plan was made from.
    ToMove,
    Refused(Refusal),
}

/// Which conditions of a commit failed.
#[derive(Hash)]
struct Refused {
    meta_check: bool,
    parts: Vec<Reason>,
}

impl Refused {
    /// The link on the bucket of each part that failed, beside the one that the pass read.
    fn links<'a>(&'a self, plan: &'a [Part]) -> impl Iterator<Item = (&'a Part, &'a Link, Link)> {
        plan.iter().zip(&self.parts).filter(|(part, _)| part.exists).filter_map(|(part, reason)| {
            Some((part, &part.stamp.as_ref()?.link, Link::of(&reason.clone().into_item()?)))
        })
    }
}

impl Part {
    /// The bucket as the commit means to leave it.
    fn after(&self, now_ms: i64) -> Image {
        let tokens = self.balance.tokens + self.refill - TOKEN;
        let balance =
            Balance { tokens, refilled_ms: now_ms.max(self.balance.refilled_ms), ..self.balance };
        Image { stamp: self.stamp.clone().unwrap_or_default(), balance }
    }
}

/// Sends the plan with its stamps. If a condition fails for any other reason than a move, it takes
/// the tokens without them.
pub(super) async fn commit(client: &Client<'_>, plan: &[Part]) -> Result<(), Loss> {
    if client.is_old() {
        client.cx.meet(situation::OLD_CLIENT_COMMITS);
    }
    let now_ms = client.cx.now().await.as_millis() as i64;
    match client.cx.summarise(async || commit_stamped(client, plan, now_ms).await).await? {
        None => {
            cache_committed(client, plan, now_ms).await;
            recheck_creates(client, plan).await;
        }
        Some(failed) => {
            client.cx.meet(situation::CONSUMPTION_ONLY);
            commit_consumption_only(client, plan, failed, now_ms).await?;
            plan.iter().for_each(|part| forget_image(client, &part.bucket));
        }
    }
    Ok(())
}

async fn cache_committed(client: &Client<'_>, plan: &[Part], now_ms: i64) {
    for part in plan {
        match (part.exists, &part.stamp) {
            (true, Some(_)) => cache_image(client, &part.bucket, &part.after(now_ms)).await,
            _ => forget_image(client, &part.bucket),
        }
    }
}

/// Commits the plan with its stamps. If a condition fails, the ADR's order applies: a failed META
/// check means a new plan; a leftover bucket is claimed, and the commit is sent once more; a newer
/// generation means a new plan. Otherwise it says which parts' conditions failed.
async fn commit_stamped(
    client: &Client<'_>,
    plan: &[Part],
    now_ms: i64,
) -> Result<Option<Vec<bool>>, Loss> {
    let writes: Vec<_> = plan.iter().map(|part| stamped_write(client, part, now_ms)).collect();
    let creates: Vec<_> = plan.iter().filter(|part| !part.exists).collect();
    let mut refused = send_commit(client, writes.clone(), &creates).await?;
    if let Some(first) = refused.as_ref().filter(|first| !first.meta_check)
        && claim_leftovers(client, plan, first).await
    {
        refused = send_commit(client, writes, &creates).await?;
    }
    let Some(refused) = refused else { return Ok(None) };
    if refused.meta_check || refused.links(plan).any(|(_, read, stored)| read.is_behind(&stored)) {
        client.cx.meet(situation::STALE_WRITE_REFUSED);
        if client.cx.on(rule::REPLAN) {
            return Err(Loss::ToMove);
        }
    }
    Ok(Some(refused.parts.iter().map(|reason| *reason != Reason::Held).collect()))
}

/// Refills, debits and restamps a bucket under its lock and its pin; or creates it.
fn stamped_write(client: &Client<'_>, part: &Part, now_ms: i64) -> Write {
    let after = part.after(now_ms);
    if !part.exists {
        return Write::put(part.bucket.key(), part.bucket.item(&after, TOKEN))
            .only_if(Condition::absent());
    }
    let mut edits = vec![
        Edit::add(TOKENS, part.refill - TOKEN),
        Edit::add(CONSUMED, TOKEN),
        Edit::set(REFILLED, after.balance.refilled_ms),
    ];
    let mut condition = Condition::equal(REFILLED, part.balance.refilled_ms)
        .and(Condition::at_least(TOKENS, (TOKEN - part.refill).max(0)));
    if let Some(stamp) = &part.stamp {
        edits.extend(stamp.edits());
        if client.cx.on(rule::PIN_SLOW_PASS) {
            let pin = if client.cx.on(rule::OWN_INCARNATION_ONLY) { weak_pin } else { strong_pin };
            condition = condition.and(pin(&stamp.link));
        }
    }
    Write::update(part.bucket.key(), edits).only_if(condition)
}

/// Sends one write per part, beside a META check for the owner of each of `creates`.
async fn send_commit(
    client: &Client<'_>,
    mut writes: Vec<Write>,
    creates: &[&Part],
) -> Result<Option<Refused>, Loss> {
    let parts = writes.len();
    if client.cx.on(rule::CHECK_CREATE) && !client.is_old() {
        let check = |part: &&Part| {
            meta_check(&part.bucket.entity, part.stamp.as_ref().map(|stamp| &stamp.link))
        };
        writes.extend(creates.iter().map(check));
    }
    writes.extend(creates.iter().filter_map(|part| directory_entry(client, &part.bucket)));
    match client.write_patiently(writes).await {
        Ok(_) => Ok(None),
        Err(Failure::Refused(mut reasons)) => {
            let meta_check = reasons.split_off(parts).iter().any(|reason| *reason != Reason::Held);
            if meta_check {
                client.cx.meet(situation::STALE_CREATE_REFUSED);
            }
            Ok(Some(Refused { meta_check, parts: reasons }))
        }
        Err(Failure::Conflict) => Err(Loss::Refused(Refusal::Contended)),
        Err(failure) => Err(Loss::Refused(failure.into())),
    }
}

/// Claims each bucket that has another incarnation's stamp. Returns whether any claim landed.
async fn claim_leftovers(client: &Client<'_>, plan: &[Part], refused: &Refused) -> bool {
    let mut claimed = false;
    for (part, read, stored) in refused.links(plan) {
        let foreign = read
            .incarnation
            .as_ref()
            .zip(stored.incarnation)
            .is_some_and(|(mine, other)| *mine != other);
        if foreign && client.cx.on(rule::CLAIM_LEFTOVER) {
            let is_current = |link: &Link| link.incarnation == read.incarnation;
            claimed |= client
                .cx
                .summarise(async || restamp_if(client, &part.bucket, is_current).await == Ok(true))
                .await;
        }
    }
    if claimed {
        client.cx.meet(situation::BUCKET_CLAIMED);
    }
    claimed
}

/// Reads META strongly and, if it is `wanted`, restamps `bucket` as a fan-out would.
async fn restamp_if(
    client: &Client<'_>,
    bucket: &BucketId,
    wanted: impl Fn(&Link) -> bool,
) -> Result<bool, Failure> {
    let meta = client.read_meta(&bucket.entity, Strong).await?;
    let Some(meta) = meta.filter(|meta| wanted(&meta.link)) else { return Ok(false) };
    let stamp = meta.stamp_for(&bucket.resource, client.read_policy(bucket, Strong).await?);
    client.cx.write(restamp(client, bucket, &stamp)).await.map(|_| true)
}

async fn recheck_creates(client: &Client<'_>, plan: &[Part]) {
    for part in
        plan.iter().filter(|part| !part.exists && client.cx.on(alternative::RECHECK_AFTER_CREATE))
    {
        let has_changed = |link: &Link| Some(link) != part.stamp.as_ref().map(|stamp| &stamp.link);
        // Best effort: the token has been taken either way.
        _ = restamp_if(client, &part.bucket, has_changed).await;
    }
}

/// Debits the planned buckets with no stamp and no pin. A create that has not `failed` is sent
/// again with its META check; a lost create becomes a debit, and earns one more try.
async fn commit_consumption_only(
    client: &Client<'_>,
    plan: &[Part],
    failed: Vec<bool>,
    now_ms: i64,
) -> Result<(), Loss> {
    let mut creating: Vec<_> =
        plan.iter().zip(failed).map(|(part, failed)| !part.exists && !failed).collect();
    for last_try in [false, true] {
        let parts = || plan.iter().zip(&creating);
        let write = |(part, creates): (&Part, &bool)| {
            if *creates { stamped_write(client, part, now_ms) } else { debit(&part.bucket) }
        };
        let creates: Vec<_> =
            parts().filter(|(_, creates)| **creates).map(|(part, _)| part).collect();
        let Some(refused) = send_commit(client, parts().map(write).collect(), &creates).await?
        else {
            return Ok(());
        };
        if refused.meta_check {
            client.cx.meet(situation::STALE_WRITE_REFUSED);
            return Err(if client.cx.on(rule::REPLAN) {
                Loss::ToMove
            } else {
                Loss::Refused(Refusal::Contended)
            });
        }
        let failures =
            || parts().zip(&refused.parts).filter(|(_, reason)| **reason != Reason::Held);
        if last_try || failures().any(|((_, creates), _)| !creates) {
            let short = failures()
                .find(|((_, creates), reason)| !**creates && **reason != Reason::Failed(None));
            let short = short.map(|((part, _), _)| Refusal::Short(part.bucket.entity.clone()));
            return Err(Loss::Refused(short.unwrap_or(Refusal::Contended)));
        }
        creating = parts()
            .zip(&refused.parts)
            .map(|((_, creates), reason)| *creates && *reason == Reason::Held)
            .collect();
    }
    unreachable!("the last try returns")
}

/// What a slow pass means to do to one bucket.
#[derive(Clone, Hash)]
pub(super) struct Part {
    pub(super) bucket: BucketId,
    /// Its own owner's stamp; `None` if no META was read.
    pub(super) stamp: Option<BucketStamp>,
    /// Its balance as read, or the one it will be created with.
    pub(super) balance: Balance,
    pub(super) exists: bool,
    pub(super) refill: i64,
}
