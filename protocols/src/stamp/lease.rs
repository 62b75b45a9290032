//! Leases: an acquire that is settled later, on the buckets first debited, with no reads or pins.

use reparent_model::dynamo::Failure;

use super::client::Client;
use super::items::{BucketId, TOKEN};
use super::op::{Admission, Refusal, Target};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lease {
    buckets: Vec<BucketId>,
    tokens: i64,
}

impl std::fmt::Display for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} from {}", self.tokens, crate::common::narrate::listed(&self.buckets, " and "))
    }
}

impl Client<'_> {
    pub(super) async fn open_lease(&self, target: &Target) -> Result<Admission, Refusal> {
        self.cx.remember(|memory| memory.lease = None);
        let admission = self.acquire(target).await?;
        let buckets = std::iter::once(&admission.child).chain(&admission.parent).cloned().collect();
        let lease = Lease { buckets, tokens: 1 };
        self.cx.remember(|memory| memory.lease = Some(lease.clone()));
        Ok(admission)
    }

    pub(super) async fn adjust(&self, tokens: i64) -> Result<(), Refusal> {
        let mut lease = self.lease()?;
        lease.tokens += tokens;
        self.cx.remember(|memory| memory.lease = Some(lease.clone()));
        self.settle(&lease, tokens).await
    }

    /// Errors are swallowed, as they are for a refund.
    pub(super) async fn rollback(&self) -> Result<(), Refusal> {
        let lease = self.lease()?;
        self.cx.remember(|memory| memory.lease = None);
        self.settle(&lease, -lease.tokens).await.or(Ok(()))
    }

    fn lease(&self) -> Result<Lease, Refusal> {
        self.cx.recall(|memory| memory.lease.clone()).ok_or(Refusal::NoLease)
    }

    async fn settle(&self, lease: &Lease, tokens: i64) -> Result<(), Refusal> {
        let replies = self.consume_all(&lease.buckets, tokens * TOKEN).await;
        let mut settled = Ok(());
        for (bucket, reply) in lease.buckets.iter().zip(replies) {
            match reply {
                Ok(_) => self.forget_image(bucket),
                Err(Failure::Refused(_)) => {}
                Err(failure) => settled = Err(failure.into()),
            }
        }
        settled
    }
}
