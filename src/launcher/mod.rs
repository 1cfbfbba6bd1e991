//! What starts when a tool's name is typed: the host-change check, noting the line, strict serving and `run`.

mod aside;
pub mod host_change;
pub mod image;
pub mod learn;
pub mod strict;
pub mod watch;
