//! Sorting records into classes in bulk, and writing them out by Python's verdict on each class.
//!
//! The sieve only vouches for records in clean form. Any doubt, and so any error, hands the
//! record back to the Python reader; that is why its functions return `Option`, not `Result`.

mod chunk;
mod emit;
mod layout;
mod parse;
mod projection;
mod shapes;

pub use chunk::{Chunk, Entry};
pub use emit::{Emitted, Verdicts};
pub use layout::{Layout, Role, Roles, Seen};
pub use projection::{Projections, SLOTS};
