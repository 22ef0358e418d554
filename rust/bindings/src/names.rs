//! `Names`: the strings lie end to end, and become objects only when they are asked for.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::quality::RandomState;
use pyo3::prelude::*;

use crate::errors::{out_of_memory, out_of_range};
use crate::gil::release;

#[pyclass(sequence)]
#[derive(Default)]
pub struct Names {
    joined: String,
    places: Vec<Range<usize>>,
}

impl Names {
    #[inline]
    pub fn push(&mut self, name: &str) {
        let place = self.place(name);
        self.places.push(place);
    }

    #[inline]
    fn place(&mut self, name: &str) -> Range<usize> {
        let start = self.joined.len();
        self.joined.push_str(name);
        start..self.joined.len()
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        self.places.iter().map(|place| &self.joined[place.clone()])
    }
}

#[pymethods]
impl Names {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    pub fn __len__(&self) -> usize {
        self.places.len()
    }

    fn __getitem__(&self, position: usize) -> PyResult<&str> {
        let place = self.places.get(position).ok_or_else(out_of_range)?;
        Ok(&self.joined[place.clone()])
    }

    fn __setitem__(&mut self, position: usize, name: &str) -> PyResult<()> {
        let place = self.place(name);
        *self.places.get_mut(position).ok_or_else(out_of_range)? = place;
        Ok(())
    }

    fn append(&mut self, name: &str) {
        self.push(name);
    }

    fn extend(&mut self, names: &Self) -> PyResult<()> {
        // These grow with the whole input, and a plain `extend` would abort if memory ran out.
        self.joined
            .try_reserve(names.joined.len())
            .map_err(out_of_memory)?;
        self.places
            .try_reserve(names.places.len())
            .map_err(out_of_memory)?;
        let start = self.place(&names.joined).start;
        let moved = names.places.iter().map(|p| start + p.start..start + p.end);
        self.places.extend(moved);
        Ok(())
    }

    fn take(&self, positions: Vec<usize>) -> PyResult<Vec<&str>> {
        let names = positions.into_iter().map(|at| self.__getitem__(at));
        names.collect()
    }

    fn to_list(&self) -> Vec<&str> {
        self.all().collect()
    }

    fn may_repeat(&self, py: Python) -> bool {
        release(py, self.joined.len(), || {
            let hasher = RandomState::default();
            let names = self.all().filter(|name| !name.is_empty());
            let mut hashes: Vec<_> = names.map(|name| hasher.hash_one(name)).collect();
            hashes.sort_unstable();
            hashes.windows(2).any(|pair| pair[0] == pair[1])
        })
    }
}
