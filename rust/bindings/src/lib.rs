//! `phase_memory._native`: converts, calls the core and converts back.
//!
//! Each function and class is defined, and documented, by its twin in
//! `phase_memory._kernels.pure`.

pub mod errors;

#[pyo3::pymodule]
mod _native {}
