//! Canonical JSON and action ids.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};

use crate::canonical::Writer;

fn pure_twin(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("phase_memory._kernels.pure.canonical")
}

#[pyfunction]
pub fn canonical_json<'py>(
    value: &Bound<'py, PyAny>,
    extended: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let mut writer = Writer {
        out: Vec::with_capacity(1024),
        extended,
    };
    match writer.value(value, 0) {
        Some(()) => Ok(PyBytes::new(value.py(), &writer.out).into_any()),
        None => pure_twin(value.py())?.call_method1("canonical_json", (value, extended)),
    }
}

fn id<'py>(writer: &mut Writer, action: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    writer.out.clear();
    writer.object(action.cast_exact::<PyDict>().ok()?, Some("id"), 0)?;
    let id = format!("action:{}", blake3::hash(&writer.out));
    Some(PyString::new(action.py(), &id).into_any())
}

#[pyfunction]
pub fn action_id<'py>(action: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    match id(&mut Writer::default(), action) {
        Some(id) => Ok(id),
        None => pure_twin(action.py())?.call_method1("action_id", (action,)),
    }
}

#[pyfunction]
pub fn action_ids<'py>(actions: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    let py = actions.py();
    let (ids, mut writer) = (PyList::empty(py), Writer::default());
    for (position, action) in actions.try_iter()?.enumerate() {
        let action = action?;
        py.check_signals()?;
        ids.append(match id(&mut writer, &action) {
            Some(id) => id,
            None => pure_twin(py)?.call_method1("batch_action_id", (action, position))?,
        })?;
    }
    Ok(ids)
}
