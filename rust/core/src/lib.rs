//! The hot loops of phase-memory. Rules arrive from Python as data; none is decided here.

#![forbid(unsafe_code)]

pub mod events;
pub mod fast_path;
pub mod hash;
pub mod json;
pub mod parallel;
pub mod pool;
pub mod postings;
pub mod scan;
pub mod tree;
