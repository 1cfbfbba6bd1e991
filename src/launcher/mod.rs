//! What starts when a tool's name is typed: the host-change check, the guards, and `run`.

pub mod guards;
pub mod host_change;
pub mod watch;
