//! `phase_memory._native`: converts, calls the core and converts back.
//!
//! Each function and class is defined, and documented, by its twin in
//! `phase_memory._kernels.pure`.

mod columns;
mod digest;
mod directory;
mod errors;
mod events;
mod fast_path;
mod gil;
mod group;
mod members;
mod names;
mod policy_keys;
mod postings;
mod scan;
mod survey;
mod tape;
mod texts;
mod tree;

// Dicts are read through borrowed references, which only the GIL keeps valid.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::columns::{between, look_up, rank, tally};
    #[pymodule_export]
    use crate::digest::{action_id, action_ids, canonical_json, keyed_digests};
    #[pymodule_export]
    use crate::directory::Directory;
    #[pymodule_export]
    use crate::events::{Needles, group_lines};
    #[pymodule_export]
    use crate::fast_path::{Chunk, FastPath};
    #[pymodule_export]
    use crate::names::Names;
    #[pymodule_export]
    use crate::postings::Postings;
    #[pymodule_export]
    use crate::scan::Scanner;
    #[pymodule_export]
    use crate::survey::{Repeats, fingerprints, survey};
    #[pymodule_export]
    use crate::texts::{leaves, rebuild, weigh};
    #[pymodule_export]
    use crate::tree::extend_tree;
}
