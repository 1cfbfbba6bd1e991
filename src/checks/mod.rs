//! The checks that run nothing, and what all checks share: a build's layout, its goal and a row of the report.

mod check;
mod detail;
pub mod elf;
mod goal;
pub mod guards;
pub mod kernels;
pub mod layout;
pub mod orderings;
pub mod packed;
mod parts;
pub mod provenance;
mod tensile;

pub use check::{Cases, Check, Fault, Name, Status};
pub use detail::Detail;
pub use goal::{Depth, Goal, Until};
pub use layout::{Layout, is_llama_tool};
pub use orderings::rocm_sonames;
pub use parts::Parts;
