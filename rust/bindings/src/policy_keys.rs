//! Policy keys as Python sees them.

use foldhash::HashMap;
use phase_memory_core::fast_path::{Blur, PolicyKeys};
use phase_memory_core::pool::Pool;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

const MOST_BYTES: usize = 4 << 20;

/// A position, the number of a policy key, and a lineage.
pub type PyDerived<'py> = Vec<(usize, u32, Bound<'py, PyBytes>)>;

/// Reuses one `bytes` object for each distinct policy key, so Python need not hash or compare it.
#[derive(Default)]
pub struct Interner(Pool<Known>);

#[derive(Default)]
struct Known {
    objects: HashMap<Box<[u8]>, Py<PyBytes>>,
    bytes: usize,
}

impl Interner {
    pub fn objects<'py>(&self, py: Python<'py>, all: &PolicyKeys) -> Vec<Bound<'py, PyBytes>> {
        self.blurred(py, all, None)
    }

    pub fn blurred<'py>(
        &self,
        py: Python<'py>,
        all: &PolicyKeys,
        blur: Option<&Blur>,
    ) -> Vec<Bound<'py, PyBytes>> {
        let (mut known, mut blurred) = (self.0.take(), Vec::new());
        let objects = all.drafts().map(|draft| {
            if let Some(blur) = blur {
                blur.apply(draft, &mut blurred);
            }
            let draft = if blur.is_some() { &blurred } else { draft };
            if let Some(object) = known.objects.get(draft) {
                return object.bind(py).clone();
            }
            let object = spelled(py, draft);
            known.bytes += draft.len();
            known.objects.insert(draft.into(), object.clone().unbind());
            object
        });
        let objects = objects.collect();
        if known.bytes > MOST_BYTES {
            *known = Known::default();
        }
        objects
    }
}

/// Replaces each lineage's number in `derived` with the lineage itself.
pub fn with_lineages<'py>(
    py: Python<'py>,
    derived: impl Iterator<Item = (usize, u32, u32)>,
    lineages: &PolicyKeys,
) -> PyDerived<'py> {
    let lineages = all_spelled(py, lineages);
    let place = |(at, policy_key, lineage)| (at, policy_key, lineages[lineage as usize].clone());
    derived.map(place).collect()
}

pub fn all_spelled<'py>(py: Python<'py>, all: &PolicyKeys) -> Vec<Bound<'py, PyBytes>> {
    all.drafts().map(|draft| spelled(py, draft)).collect()
}

fn spelled<'py>(py: Python<'py>, draft: &[u8]) -> Bound<'py, PyBytes> {
    PyBytes::new(py, &PolicyKeys::spell(draft))
}
