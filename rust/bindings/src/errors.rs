//! The one place where a refusal in Rust becomes a Python exception.

use std::collections::TryReserveError;

use pyo3::PyErr;
use pyo3::exceptions::{PyIndexError, PyMemoryError};

pyo3::import_exception!(phase_memory.model.errors, InvalidInput);

/// `problem` must read exactly as the pure twin's message, and hold no memory text.
pub fn invalid_input(problem: impl Into<String>) -> PyErr {
    InvalidInput::new_err(problem.into())
}

pub fn out_of_memory(_: TryReserveError) -> PyErr {
    PyMemoryError::new_err(())
}

/// As the pure twin's lists raise it.
pub fn out_of_range() -> PyErr {
    PyIndexError::new_err("list index out of range")
}
