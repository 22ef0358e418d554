//! `Needles` and `group_lines`.

use phase_memory_core::events;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::gil::release;

#[pyclass(module = "phase_memory._native")]
#[derive(Default)]
pub struct Needles(events::Needles);

#[pymethods]
impl Needles {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn add(&mut self, spelling: &[u8]) {
        self.0.add(spelling);
    }

    fn find(&self, lines: &[u8], start: usize) -> (usize, usize) {
        let (skipped, at) = self.0.find(lines.get(start..).unwrap_or_default());
        (skipped, start + at)
    }
}

type Packed<'py> = Bound<'py, PyBytes>;
type Group<'py> = (Packed<'py>, u32, u32, Packed<'py>);

#[pyfunction]
pub fn group_lines<'py>(
    py: Python<'py>,
    lines: &[u8],
    time: String,
    mut paths: Vec<Vec<String>>,
) -> (Packed<'py>, Vec<Group<'py>>) {
    paths.insert(0, vec![time]);
    let (starts, groups) = release(py, lines.len(), || events::group(lines, &paths));
    let starts: Vec<_> = starts.into_iter().map(u64::to_ne_bytes).collect();
    let groups = groups.into_iter().map(|group| {
        let positions: Vec<_> = group.lines.into_iter().map(u32::to_ne_bytes).collect();
        (
            PyBytes::new(py, &group.key),
            group.earliest,
            group.latest,
            PyBytes::new(py, positions.as_flattened()),
        )
    });
    (PyBytes::new(py, starts.as_flattened()), groups.collect())
}
