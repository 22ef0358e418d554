//! `extend_tree`.

use phase_memory_core::tree::{self, Hash};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::invalid_input;
use crate::gil::release;

#[pyfunction]
pub fn extend_tree<'py>(
    py: Python<'py>,
    mut size: u64,
    frontier: &[u8],
    lines: &[u8],
) -> PyResult<(u64, Bound<'py, PyBytes>, Bound<'py, PyBytes>)> {
    if frontier.len() != size_of::<Hash>() * size.count_ones() as usize {
        return Err(invalid_input("the frontier does not fit the tree's size"));
    }
    let mut frontier = frontier.as_chunks().0.to_vec();
    let work = || tree::extend(&mut size, &mut frontier, lines);
    let completed = release(py, lines.len(), work);
    let bytes = |hashes: &[Hash]| PyBytes::new(py, hashes.as_flattened());
    Ok((size, bytes(&frontier), bytes(&completed)))
}
