//! `survey`, `fingerprints` and `Repeats`.

use std::borrow::Cow;

use phase_memory_core::fast_path::{self, Fingerprint, fingerprint};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyTuple};

use crate::fast_path::Chunk;
use crate::gil::release;

type PySurveyed<'py, 'a> = (
    Vec<(i64, Bound<'py, PyTuple>, Bound<'py, PyBytes>)>,
    Vec<(usize, Cow<'a, str>)>,
    Bound<'py, PyBytes>,
    Vec<usize>,
);

#[pyfunction]
pub fn survey<'py, 'a>(
    py: Python<'py>,
    chunk: &'a Chunk,
    first_row: usize,
    groups: Vec<i64>,
    doubtful: Vec<usize>,
) -> PyResult<PySurveyed<'py, 'a>> {
    let scanner = chunk.scanner.as_ref().map(|scanner| &scanner.get().core);
    let surveyed =
        py.detach(|| (chunk.index).survey(&chunk.data, first_row, &groups, &doubtful, scanner));
    let mut alike = Vec::with_capacity(surveyed.alike.len());
    for ((group, found), positions) in surveyed.alike {
        let packed: Vec<_> = positions.into_iter().map(u32::to_ne_bytes).collect();
        let packed = PyBytes::new(py, packed.as_flattened());
        alike.push((group, PyTuple::new(py, found)?, packed));
    }
    let words = surveyed.fingerprints.as_flattened().iter();
    let packed: Vec<_> = words.map(|word| word.to_ne_bytes()).collect();
    let packed = PyBytes::new(py, packed.as_flattened());
    Ok((alike, surveyed.expiries, packed, surveyed.slow_path))
}

#[pyfunction]
pub fn fingerprints<'py>(
    py: Python<'py>,
    surveyed: &[u8],
    nodes: Vec<(usize, u64, PyBackedStr, PyBackedStr)>,
    start: u64,
) -> Vec<Bound<'py, PyBytes>> {
    let parts = release(py, surveyed.len(), || {
        let packed = surveyed.as_chunks::<8>().0.as_chunks::<3>().0.iter();
        let mut all: Vec<Fingerprint> = packed.map(|it| it.map(u64::from_ne_bytes)).collect();
        all.extend(
            (nodes.iter()).map(|(at, tenant, id, text)| fingerprint(*at, *tenant, id, text)),
        );
        all.sort_by_key(|[position, ..]| *position);
        fast_path::in_parts(&all, start)
    });
    parts.iter().map(|part| PyBytes::new(py, part)).collect()
}

#[pyclass]
#[derive(Default)]
pub struct Repeats(fast_path::Repeats);

#[pymethods]
impl Repeats {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add(&mut self, py: Python, part: &[u8]) -> Vec<u64> {
        release(py, part.len(), || self.0.add(part))
    }
}
