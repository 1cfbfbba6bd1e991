//! What starts when a tool's name is typed: the host-change check and `run`.

pub mod host_change;
pub mod watch;
