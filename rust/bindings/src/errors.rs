//! The one place where a refusal in Rust becomes a Python exception.

use pyo3::PyErr;

pyo3::import_exception!(phase_memory.model.errors, InvalidInput);

/// `problem` must read exactly as the pure twin's message, and hold no memory text.
pub fn invalid_input(problem: impl Into<String>) -> PyErr {
    InvalidInput::new_err(problem.into())
}
