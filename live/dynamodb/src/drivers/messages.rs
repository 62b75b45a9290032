//! What a driver says. `docs/drivers.md` has the protocol.

use serde::Deserialize;
use serde_json::{Map, Value};

pub(crate) const PROTOCOL: u32 = 1;

/// Its first line.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Hello {
    pub(crate) protocol: u32,
    pub(crate) client: String,
    pub(crate) version: String,
    pub(crate) operations: Vec<String>,
    /// Whether it says when its client waits, so that it may have several requests in flight.
    #[serde(default)]
    pub(crate) concurrent: bool,
}

impl Hello {
    pub(crate) fn has(&self, operation: &str) -> bool {
        self.operations.iter().any(|offered| offered == operation)
    }

    pub(crate) fn is_version(&self, start: &str) -> bool {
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
pub(crate) enum Message {
    Waiting { requests: usize },
    Seed {},
    Pick { among: std::num::NonZeroU16 },
    Stream { key: Map<String, Value> },
    Result { result: String, entity: Option<String> },
}
