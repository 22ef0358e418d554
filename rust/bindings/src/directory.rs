//! `Directory`.

use phase_memory_core::fast_path::{self, Known};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::fast_path::{Chunk, PyNaming, as_naming};
use crate::scan::Scanner;

#[pyclass]
#[derive(Default)]
pub struct Directory(fast_path::Directory);

#[pymethods]
impl Directory {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn add(
        &mut self,
        chunk: &Bound<Chunk>,
        first_row: usize,
        marks: &[u8],
        actions: &[u8],
        naming: PyNaming,
        scanner: Option<&Scanner>,
    ) -> Vec<usize> {
        let known = Known {
            actions,
            naming: &as_naming(&naming),
            scanner: scanner.map(|scanner| &scanner.core),
        };
        let own = chunk.get();
        let scanned = (&own.index, &*own.data, own.layout());
        (chunk.py()).detach(|| self.0.add(scanned, first_row, marks, &known))
    }

    fn doubt(&mut self, ids: Vec<String>) {
        ids.iter().for_each(|id| self.0.doubt(id));
    }

    fn find<'py>(
        &self,
        py: Python<'py>,
        id: &str,
    ) -> Vec<(Bound<'py, PyBytes>, Bound<'py, PyBytes>)> {
        let nodes = self.0.find(id);
        nodes
            .map(|(key, lineage)| (PyBytes::new(py, &key), PyBytes::new(py, &lineage)))
            .collect()
    }

    fn grouped(
        &self,
        chunk: &Bound<Chunk>,
        actions: &[u8],
        naming: PyNaming,
        scanner: Option<&Scanner>,
    ) -> Chunk {
        let known = Known {
            actions,
            naming: &as_naming(&naming),
            scanner: scanner.map(|scanner| &scanner.core),
        };
        let (py, chunk) = (chunk.py(), chunk.get());
        let index = py.detach(|| self.0.grouped(&chunk.index, &chunk.data, &known));
        chunk.with_index(py, index)
    }
}
