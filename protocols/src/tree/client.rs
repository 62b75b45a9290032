//! The design as a scenario configures it, and an operation's way to the database.

use reparent_model::Cx;
use reparent_model::postgres::{Connection, Failure, Isolation};

use super::catalog::{alternative, repair};
use crate::common::{Refusal, counter};

/// An adjacency pointer with a path cache, on PostgreSQL.
#[derive(Debug, Default)]
pub struct Tree {
    pub(super) isolation: Isolation,
    /// A root has depth 0.
    pub(super) max_depth: Option<usize>,
}

/// One operation's way to the database.
pub(super) struct Client<'a> {
    pub(super) cx: &'a Cx<Tree>,
    pub(super) tree: &'a Tree,
    pub(super) db: Connection<'a, Tree>,
}

pub(super) type Done = Result<(), Refusal>;

/// The number of a change, if it has taken one.
pub(super) type Version = Option<i64>;

impl Client<'_> {
    /// Runs a change of the tree's shape, or of which units are live, in a transaction.
    pub(super) async fn change<T: std::hash::Hash>(
        &self,
        body: impl AsyncFn(Version) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.db
            .transaction(self.tree.isolation, async || body(self.begin_change().await?).await)
            .await
    }

    pub(super) async fn begin_change(&self) -> Result<Version, Failure> {
        if self.cx.on(alternative::ADVISORY_LOCK) {
            counter::take_advisory_lock(&self.db).await?;
        }
        if self.cx.on(repair::COUNTER) {
            counter::take_number(&self.db).await.map(Some)
        } else {
            Ok(None)
        }
    }
}
