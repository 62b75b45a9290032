//! PostgreSQL's wire protocol. It is framed by hand, since a proxy must pass bytes on unchanged.

pub(crate) mod channel;
pub(crate) mod message;
pub(crate) mod request;
pub(crate) mod shown;
