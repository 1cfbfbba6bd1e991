//! The product's parsers, compiled from its sources, since the library does not export them.

#[path = "../../../src/archive/mod.rs"]
pub mod archive;
#[path = "../../../src/cause.rs"]
pub mod cause;
#[path = "../../../src/digest.rs"]
pub mod digest;
#[path = "../../../src/elf/mod.rs"]
pub mod elf;
#[path = "../../../src/error.rs"]
pub mod error;
#[path = "../../../src/pipe.rs"]
pub mod pipe;
#[path = "../../../src/text.rs"]
pub mod text;
