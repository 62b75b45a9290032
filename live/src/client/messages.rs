//! What a driver says. `docs/drivers.md` has the protocol.

use serde::Deserialize;
use serde_json::{Map, Value};

pub(super) const PROTOCOL: u32 = 1;

/// Its first line.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Hello {
    pub(super) protocol: u32,
    pub(super) client: String,
    pub(super) version: String,
    pub(super) operations: Vec<String>,
    /// Whether it says when its client waits, so that it may have several requests in flight.
    #[serde(default)]
    pub(super) concurrent: bool,
}

impl Hello {
    pub(super) fn has(&self, operation: &str) -> bool {
        self.operations.iter().any(|own| own == operation)
    }

    pub(super) fn is_version(&self, start: &str) -> bool {
        self.version.strip_prefix(start).is_some_and(|rest| !rest.starts_with(char::is_numeric))
    }
}

impl std::fmt::Display for Hello {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.client, self.version)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "say", rename_all = "lowercase", deny_unknown_fields)]
pub(super) enum Message {
    Waiting { requests: usize },
    Seed {},
    Pick { among: std::num::NonZeroU16 },
    Stream { key: Map<String, Value> },
    Result { result: String, entity: Option<String> },
}
