//! What starts when a tool's name is typed: the host-change check, strict serving and `run`.

pub mod host_change;
pub mod strict;
pub mod watch;
