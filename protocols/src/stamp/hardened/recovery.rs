//! `fan-out-marker`: META says that a fan-out is owed, so that another process can finish it.

use super::marker::OWED;
use crate::stamp::catalog::situation;
use crate::stamp::client::Client;
use crate::stamp::fan_out::fan_out;
use crate::stamp::items::{MARKER, PolicyId, Record};
use crate::stamp::op::Refusal;

/// One run of the recovery process. What its lagging index omits, a later run finds.
pub(in crate::stamp) async fn recover(client: &Client<'_>) -> Result<(), Refusal> {
    for key in client.cx.query_index(MARKER, OWED.into(), "".into()).await? {
        if let Record::Meta(entity) = Record::at(&key) {
            fan_out(client, &PolicyId::Entity(entity)).await?;
            client.cx.meet(situation::RECOVERED);
        }
    }
    Ok(())
}
