//! The columns that `Sieve.group` and `Chunk.columns` both return.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

type Text<'py> = Bound<'py, PyString>;

pub type PyColumns<'py> = (
    Vec<u32>,
    Vec<Text<'py>>,
    Vec<Text<'py>>,
    Vec<f64>,
    Bound<'py, PyDict>,
    Vec<usize>,
);

#[derive(Default)]
pub struct Entry<'py> {
    pub projection: u32,
    pub id: Option<Text<'py>>,
    pub kind: Option<Text<'py>>,
    pub score: f64,
    pub expiry: Option<Text<'py>>,
}

pub struct Columns<'py> {
    lists: PyColumns<'py>,
    default_kind: Text<'py>,
}

impl<'py> Columns<'py> {
    pub fn new(rows: usize, default_kind: Text<'py>) -> Self {
        let lists = (
            Vec::with_capacity(rows),
            Vec::with_capacity(rows),
            Vec::with_capacity(rows),
            Vec::with_capacity(rows),
            PyDict::new(default_kind.py()),
            Vec::new(),
        );
        Self {
            lists,
            default_kind,
        }
    }

    /// `None` hands the record back.
    pub fn push(&mut self, entry: Option<Entry<'py>>) -> PyResult<()> {
        let (projections, ids, kinds, scores, expiries, handed_back) = &mut self.lists;
        let position = ids.len();
        let entry = entry.unwrap_or_else(|| {
            handed_back.push(position);
            Entry::default()
        });
        let row_number = || PyString::new(self.default_kind.py(), &(position + 1).to_string());
        projections.push(entry.projection);
        ids.push(entry.id.unwrap_or_else(row_number));
        kinds.push(entry.kind.unwrap_or_else(|| self.default_kind.clone()));
        scores.push(entry.score);
        entry
            .expiry
            .map_or(Ok(()), |expiry| expiries.set_item(position, expiry))
    }

    pub fn finish(self) -> PyColumns<'py> {
        self.lists
    }
}
