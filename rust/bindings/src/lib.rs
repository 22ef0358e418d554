//! `phase_memory._native`: converts, calls the core and converts back.
//!
//! Each function and class is defined, and documented, by its twin in
//! `phase_memory._kernels.pure`.

mod digest;
pub mod errors;
pub mod scan;
mod tape;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::digest::{action_id, action_ids, canonical_json};
    #[pymodule_export]
    use crate::scan::Scanner;
}
