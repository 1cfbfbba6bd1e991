//! What is on disk, in types of its own, so that renaming something in the domain cannot change a format.
//!
//! These types are frozen. A field may be added if it is optional and older releases do no harm by ignoring it; anything
//! else needs a new version, which they refuse.

mod choices;
mod envelope;
mod record;
mod runtime;
mod state;
mod workloads;
mod workloads_v3;

pub use envelope::{NEWEST, bytes_of, is_foreign, parse, read, render, version_of};
pub use record::{Receipt, Record};
pub use runtime::{FirstUses, RuntimeReceipt};
pub use state::{FailedInService, State};
pub use workloads::{Bisection, Workloads};

/// Defines the stored twin of a plain enum, with the word for each variant, and converts both ways.
macro_rules! words {
    ($name:ident for $domain:ty { $($variant:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant,)*
        }

        impl From<$domain> for $name {
            fn from(value: $domain) -> Self {
                match value {
                    $(<$domain>::$variant => Self::$variant,)*
                }
            }
        }

        impl From<$name> for $domain {
            fn from(value: $name) -> Self {
                match value {
                    $($name::$variant => Self::$variant,)*
                }
            }
        }
    };
}

words!(Backend for crate::gfx::Backend { Cpu = "cpu", Vulkan = "vulkan", Rocm = "rocm", });
words!(Proof for crate::domain::proof::Proof { Static = "static", Start = "start", Inference = "inference", });
words!(Origin for crate::domain::build::Origin { Prebuilt = "prebuilt", Source = "source", Adopted = "adopted", Image = "image", });
words!(Ordering for crate::environment::Ordering { Bundled = "bundled", System = "system", Managed = "managed", });

pub fn each<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}
