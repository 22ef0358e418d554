//! The columns that `Sieve.group` and `Chunk.columns` both return, and the loops over them.

use std::cmp::Reverse;

use pyo3::buffer::{Element, PyBuffer};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

type Text<'py> = Bound<'py, PyString>;

pub type PyColumns<'py> = (
    Vec<u8>,
    Vec<Text<'py>>,
    Vec<Text<'py>>,
    Vec<u8>,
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
            Vec::with_capacity(rows * size_of::<u32>()),
            Vec::with_capacity(rows),
            Vec::with_capacity(rows),
            Vec::with_capacity(rows * size_of::<f64>()),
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
        projections.extend(entry.projection.to_ne_bytes());
        ids.push(entry.id.unwrap_or_else(row_number));
        kinds.push(entry.kind.unwrap_or_else(|| self.default_kind.clone()));
        scores.extend(entry.score.to_ne_bytes());
        entry
            .expiry
            .map_or(Ok(()), |expiry| expiries.set_item(position, expiry))
    }

    pub fn finish(self) -> PyColumns<'py> {
        self.lists
    }
}

#[pyfunction]
pub fn rank(scores: &Bound<PyAny>, count: usize) -> PyResult<Vec<usize>> {
    let keys = items(scores)?.into_iter().map(sort_key).map(Reverse);
    let mut ranked: Vec<_> = keys.zip(0..).collect();
    Ok(scores.py().detach(|| {
        if count < ranked.len() {
            ranked.select_nth_unstable(count);
            ranked.truncate(count);
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, position)| position).collect()
    }))
}

/// An integer that sorts as the score does. Adding zero turns -0.0 into 0.0, which equals it.
fn sort_key(score: f64) -> i64 {
    let bits = (score + 0.0).to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

#[pyfunction]
pub fn tally(numbers: &Bound<PyAny>, size: usize) -> PyResult<Vec<usize>> {
    let mut counts = vec![0; size];
    for number in items::<i32>(numbers)? {
        if let Some(count) = counts.get_mut(number as usize) {
            *count += 1;
        }
    }
    Ok(counts)
}

#[pyfunction]
pub fn look_up(numbers: &Bound<PyAny>, table: Vec<i32>) -> PyResult<Vec<u8>> {
    let entry = |number: i32| {
        let place = number + if number < 0 { table.len() as i32 } else { 0 };
        Some(table.get(place as usize)?.to_ne_bytes())
    };
    let found: Option<Vec<_>> = items(numbers)?.into_iter().map(entry).collect();
    let found = found.ok_or_else(|| PyIndexError::new_err("list index out of range"))?;
    Ok(found.into_flattened())
}

#[pyfunction]
pub fn between(numbers: &Bound<PyAny>, low: i32, high: i32) -> PyResult<Vec<usize>> {
    let numbers = items::<i32>(numbers)?;
    let is_between = |&at: &usize| low < numbers[at] && numbers[at] < high;
    Ok((0..numbers.len()).filter(is_between).collect())
}

fn items<T: Element>(array: &Bound<PyAny>) -> PyResult<Vec<T>> {
    // An empty array has no aligned memory to lend.
    if array.is_empty()? {
        return Ok(Vec::new());
    }
    PyBuffer::get(array)?.to_vec(array.py())
}
