//! The columns that `FastPath.group` and `Chunk.columns` both return, and the loops over them.

use std::cmp::Reverse;

use phase_memory_core::fast_path::Entry;
use pyo3::buffer::{Element, PyBuffer};
use pyo3::prelude::*;

use crate::errors::out_of_range;
use crate::gil::release;
use crate::names::Names;

pub type PyColumns = (
    Vec<u8>,
    Names,
    Names,
    Vec<u8>,
    Vec<(usize, String)>,
    Vec<usize>,
);

#[derive(Default)]
pub struct Columns {
    policy_keys: Vec<u8>,
    ids: Names,
    kinds: Names,
    scores: Vec<u8>,
    expiries: Vec<(usize, String)>,
    slow_path: Vec<usize>,
}

impl Columns {
    /// `None` leaves the record to the slow path.
    #[inline]
    pub fn push(&mut self, entry: Option<Entry>, default_kind: &str) {
        let position = self.ids.__len__();
        let entry = entry.unwrap_or_else(|| {
            self.slow_path.push(position);
            Entry::default()
        });
        self.policy_keys.extend(entry.policy_key.to_ne_bytes());
        self.ids.push(&entry.id);
        self.kinds
            .push(entry.kind.as_deref().unwrap_or(default_kind));
        self.scores.extend(entry.score.to_ne_bytes());
        if let Some(expiry) = entry.expiry {
            self.expiries.push((position, expiry.into()));
        }
    }

    pub fn finish(self) -> PyColumns {
        (
            self.policy_keys,
            self.ids,
            self.kinds,
            self.scores,
            self.expiries,
            self.slow_path,
        )
    }
}

#[pyfunction]
pub fn rank(scores: &Bound<PyAny>, count: usize) -> PyResult<Vec<usize>> {
    let keys = items(scores)?.into_iter().map(sort_key).map(Reverse);
    let keyed: Vec<_> = keys.zip(0..).collect();
    let bytes = size_of_val(&keyed[..]);
    Ok(release(scores.py(), bytes, || first_sorted(keyed, count)))
}

/// The positions of the `count` least keys.
pub fn first_sorted<K: Ord>(mut keyed: Vec<(K, usize)>, count: usize) -> Vec<usize> {
    if count < keyed.len() {
        keyed.select_nth_unstable(count);
        keyed.truncate(count);
    }
    keyed.sort_unstable();
    keyed.into_iter().map(|(_, position)| position).collect()
}

/// An integer that sorts as the score does. Adding zero turns -0.0 into 0.0, which equals it.
pub fn sort_key(score: f64) -> i64 {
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
    Ok(found.ok_or_else(out_of_range)?.into_flattened())
}

#[pyfunction]
pub fn between(numbers: &Bound<PyAny>, low: i32, high: i32) -> PyResult<Vec<usize>> {
    let numbers = items::<i32>(numbers)?;
    let is_between = |&at: &usize| low < numbers[at] && numbers[at] < high;
    Ok((0..numbers.len()).filter(is_between).collect())
}

pub fn items<T: Element>(array: &Bound<PyAny>) -> PyResult<Vec<T>> {
    // An empty array's buffer is not aligned, so `PyBuffer` would refuse it.
    if array.is_empty()? {
        return Ok(Vec::new());
    }
    PyBuffer::get(array)?.to_vec(array.py())
}
