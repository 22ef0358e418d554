//! Sorting records into classes in bulk, and writing them out by Python's verdict on each class.
//!
//! The fast path only handles *clean* records: strict JSON whose fields have their usual types.
//! Any doubt, and so any error, leaves the record to the slow path, in Python. That is why these
//! functions return `Option`, not `Result`, and why `condition.then_some(())?` is common here: it
//! gives up on the record unless the condition holds.
//!
//! - A *policy key* is a copy of a record's policy fields. Python decides each distinct one once.
//! - A *lineage* is such a copy of the fields that name a derived record's sources.
//! - An *outline* is the policy key of a record in another system's format, such as LangGraph's.
//! - An *action* is the byte that says what to do with a record: keep, drop or withhold it.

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
pub use emit::Verdicts;
pub use labelling::{Match, Matches};
pub use layout::{Layout, Role, Roles, Seen};
pub use naming::{Named, Naming};
pub use policy_key::{PolicyKeys, SLOTS};
pub use survey::{Fingerprint, Repeats, fingerprint, in_parts};
