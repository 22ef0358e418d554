//! `Postings`. Each call is short, and keeps the GIL.

use std::cmp::Reverse;

use phase_memory_core::postings::{self, Weights, with_weak};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::columns::{first_sorted, items, sort_key};

#[pyclass]
pub struct Postings {
    inner: postings::Postings,
    weights: Weights,
}

#[pymethods]
impl Postings {
    #[new]
    #[pyo3(signature = (unspaced, saturation, length_weight, initials=""))]
    fn new(
        unspaced: Vec<(char, char)>,
        saturation: f64,
        length_weight: f64,
        initials: &str,
    ) -> Self {
        let inner = postings::Postings::new(unspaced, initials);
        let length = length_weight;
        let weights = Weights { saturation, length };
        Self { inner, weights }
    }

    fn add(&mut self, positions: Vec<usize>, texts: Vec<PyBackedStr>) {
        for (position, text) in positions.into_iter().zip(texts) {
            self.inner.add(position, &text);
        }
    }

    fn forget(&mut self, positions: Vec<usize>) {
        positions.into_iter().for_each(|at| self.inner.forget(at));
    }

    fn missing(&self, hidden: &Bound<PyAny>) -> PyResult<Vec<usize>> {
        let hidden = items::<i32>(hidden)?;
        let is_missing = |&at: &usize| !self.inner.has(at) && hidden[at] == 0;
        Ok((0..hidden.len()).filter(is_missing).collect())
    }

    fn words(&self, start: &str) -> Vec<&str> {
        self.inner.words(start)
    }

    fn best(
        &self,
        terms: (Vec<Vec<String>>, Vec<Vec<String>>),
        hidden: &Bound<PyAny>,
        scores: &Bound<PyAny>,
        count: usize,
    ) -> PyResult<(usize, Vec<usize>)> {
        let (hidden, scores) = (items::<i32>(hidden)?, items::<f64>(scores)?);
        let is_shown = |at: usize| hidden.get(at) == Some(&0);
        let bm25 = |terms: &[_]| match terms {
            [] => Vec::new(),
            _ => self.inner.bm25(terms, is_shown, self.weights),
        };
        let found = with_weak(bm25(&terms.0), bm25(&terms.1));
        let matching = found.len();
        let keyed = found.into_iter().map(|(at, relevance)| {
            let score = scores.get(at).copied().unwrap_or_default();
            (Reverse((sort_key(relevance), sort_key(score))), at)
        });
        Ok((matching, first_sorted(keyed.collect(), count)))
    }
}
