//! Sorting records into classes in bulk, and writing them out by Python's verdict on each class.
//!
//! The fast path only vouches for records in clean form. Any doubt, and so any error, leaves the
//! record to the slow path, in Python; that is why its functions return `Option`, not `Result`.

mod blur;
mod chunk;
mod directory;
mod emit;
mod labelling;
mod layout;
mod naming;
mod parse;
mod policy_key;
mod shapes;
mod survey;

pub use blur::Blur;
pub use chunk::{Chunk, Entry};
pub use directory::{Directory, Known};
pub use emit::{Emitted, Verdicts};
pub use labelling::{Match, Matches};
pub use layout::{Layout, Role, Roles, Seen};
pub use naming::{Named, Naming};
pub use policy_key::{PolicyKeys, SLOTS};
pub use survey::{Fingerprint, Repeats, fingerprint, in_parts};
