//! Where a session of the server stops for us: at a pause, or with a question.
//!
//! `queries/simulation.sql` replaces each function that gives a time, a random value or a transaction id
//! by a twin, which stops at its session's gate and asks us. So we supply every such value, and see each use.

pub(crate) mod gate;
pub(crate) mod ids;
pub(crate) mod question;
