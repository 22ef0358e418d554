//! `FastPath` and `Chunk`.

use std::borrow::Cow;

use foldhash::HashMap;
use phase_memory_core::fast_path::{
    self, Blur, Layout, Match, Matches, Named, Naming, Role, SLOTS, Verdicts,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBytes, PyDict, PyList, PyString};

use crate::columns::{Columns, PyColumns};
use crate::errors::{invalid_input, out_of_range};
use crate::gil::release;
use crate::group;
use crate::policy_keys::{Interner, PyDerived, all_spelled, with_lineages};
use crate::scan::Scanner;

type PyEdge<'py, 'a> = (usize, Bound<'py, PyBytes>, Cow<'a, str>, Cow<'a, str>);
type PyMatch = (PyBackedBytes, Option<Py<Scanner>>, Vec<String>);
pub type PyNaming = ([u8; 32], Vec<Option<(PyBackedStr, PyBackedBytes)>>);
type PyEmitted<'py> = (
    Vec<Bound<'py, PyBytes>>,
    Vec<usize>,
    Vec<usize>,
    usize,
    Bound<'py, PyDict>,
);

#[pyclass(frozen)]
pub struct FastPath {
    layout: Layout,
    interner: Interner,
}

#[pymethods]
impl FastPath {
    #[new]
    fn new(
        roles: &Bound<PyDict>,
        edge_keys: Vec<String>,
        doubtful_keys: Vec<Vec<String>>,
        phases: Vec<String>,
        max_line: usize,
        outlines: (Bound<PyDict>, Vec<Vec<String>>),
    ) -> PyResult<Self> {
        let mut levels = Vec::new();
        add_level(roles, &mut levels)?;
        let (outline_roles, outline_keys) = outlines;
        let outline_level = add_level(&outline_roles, &mut levels)?;
        let layout = Layout {
            outline_level,
            outline_keys,
            levels,
            edge_keys,
            doubtful_keys,
            phases,
            max_line,
        };
        Ok(Self {
            layout,
            interner: Interner::default(),
        })
    }

    fn scan(
        fast_path: Bound<Self>,
        data: PyBackedBytes,
        scanner: Option<Py<Scanner>>,
    ) -> PyResult<Chunk> {
        let (layout, core) = (
            &fast_path.get().layout,
            scanner.as_ref().map(|s| &s.get().core),
        );
        let index = (fast_path
            .py()
            .detach(|| fast_path::Chunk::scan(&data, layout, core)))
        .ok_or_else(|| invalid_input("a chunk of lines must be under 4 GiB"))?;
        Ok(Chunk {
            fast_path: fast_path.unbind(),
            scanner,
            data,
            index,
        })
    }

    fn group<'py>(
        &self,
        records: &Bound<'py, PyList>,
        default_kind: &str,
    ) -> PyResult<group::Grouped<'py>> {
        group::group(&self.layout, &self.interner, records, default_kind)
    }
}

/// Flattens a tree of roles into `levels`, and returns the level of its root.
fn add_level(roles: &Bound<PyDict>, levels: &mut Vec<HashMap<String, Role>>) -> PyResult<usize> {
    let level = levels.len();
    levels.push(HashMap::default());
    for (key, role) in roles {
        let role = if let Ok(below) = role.cast::<PyDict>() {
            Role::Nested(add_level(below, levels)?)
        } else if let Ok((below, is_blanked)) = role.extract::<(Option<Bound<PyDict>>, bool)>() {
            let inside = below.map(|below| add_level(&below, levels)).transpose()?;
            let inside = inside.map(|level| level as u32);
            Role::Outlined { inside, is_blanked }
        } else if let Ok(slot @ 0..SLOTS) = role.extract() {
            Role::Policy(slot)
        } else if let Ok((slot @ 0..SLOTS, number)) = role.extract() {
            Role::Numbered(slot, number)
        } else {
            match role.extract()? {
                "id" => Role::Id,
                "text" => Role::Text,
                "kind" => Role::Kind,
                "score" => Role::Score,
                "phase" => Role::Phase,
                "expires_at" => Role::Expiry,
                "first_name" => Role::Name(0),
                "second_name" => Role::Name(1),
                "null" => Role::Null,
                "false" => Role::False,
                "derived_from" => Role::Lineage(0),
                "source_classes" => Role::Lineage(1),
                other => return Err(PyValueError::new_err(format!("unknown role {other}"))),
            }
        };
        levels[level].insert(key.extract()?, role);
    }
    Ok(level)
}

#[pyclass(frozen)]
pub struct Chunk {
    fast_path: Py<FastPath>,
    pub scanner: Option<Py<Scanner>>,
    pub data: PyBackedBytes,
    pub index: fast_path::Chunk,
}

pub fn as_naming((key, outlines): &PyNaming) -> Naming<'_> {
    let outlines = outlines.iter().map(|each| {
        let (kind, path) = each.as_ref()?;
        Some(Named { kind, path })
    });
    Naming {
        key: *key,
        outlines: outlines.collect(),
    }
}

impl Chunk {
    pub fn layout(&self) -> &Layout {
        &self.fast_path.get().layout
    }

    pub fn with_index(&self, py: Python, index: fast_path::Chunk) -> Self {
        Self {
            fast_path: self.fast_path.clone_ref(py),
            scanner: self.scanner.as_ref().map(|scanner| scanner.clone_ref(py)),
            data: self.data.clone_ref(py),
            index,
        }
    }
}

#[pymethods]
impl Chunk {
    fn has_references(&self) -> bool {
        self.index.has_references()
    }

    #[getter]
    fn rows(&self) -> usize {
        self.index.row_count()
    }

    #[getter]
    fn newlines(&self) -> usize {
        self.index.newlines
    }

    fn policy_keys<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyBytes>> {
        self.fast_path
            .get()
            .interner
            .objects(py, &self.index.policy_keys)
    }

    fn blurred_keys<'py>(
        &self,
        py: Python<'py>,
        words: (Vec<u8>, Vec<String>),
        names: (Vec<u8>, String, String),
    ) -> Vec<Bound<'py, PyBytes>> {
        let blur = Blur {
            word_slots: words.0,
            words: words.1,
            name_slots: names.0,
            own_name: names.1,
            other_name: names.2,
        };
        let interner = &self.fast_path.get().interner;
        interner.blurred(py, &self.index.policy_keys, Some(&blur))
    }

    fn labelled(
        &self,
        py: Python,
        first_row: usize,
        rules: (Py<Scanner>, Vec<PyMatch>, Vec<String>),
        tags_slot: u8,
    ) -> PyResult<Self> {
        let (any, each, alias_keys) = &rules;
        if each.len() > 64 || tags_slot >= SLOTS {
            return Err(PyValueError::new_err("too many matches, or no such slot"));
        }
        let each = each.iter().map(|(tags, scanner, ids)| Match {
            tags,
            scanner: scanner.as_ref().map(|own| &own.get().core),
            ids,
        });
        let matches = Matches {
            any: &any.get().core,
            each: each.collect(),
            tags_slot,
            alias_keys,
        };
        let layout = self.layout();
        let index = py.detach(|| self.index.labelled(&self.data, first_row, layout, &matches));
        Ok(self.with_index(py, index))
    }

    fn matched(&self) -> (Vec<(usize, u64)>, Vec<usize>) {
        (self.index.matched.clone(), self.index.unclean())
    }

    fn derived<'py>(&self, py: Python<'py>) -> PyDerived<'py> {
        with_lineages(py, self.index.derived(), &self.index.others)
    }

    fn edges<'py>(&self, py: Python<'py>) -> Vec<PyEdge<'py, '_>> {
        let edges = self.index.edges(&self.data);
        if edges.is_empty() {
            return Vec::new();
        }
        let others = all_spelled(py, &self.index.others);
        let place = |(at, number, [source, target]): (_, u32, [_; 2])| {
            (at, others[number as usize].clone(), source, target)
        };
        edges.into_iter().map(place).collect()
    }

    fn line(&self, position: usize) -> PyResult<(u32, &[u8])> {
        self.index
            .line(&self.data, position)
            .ok_or_else(out_of_range)
    }

    fn columns(&self, py: Python, first_row: usize, default_kind: &str) -> PyColumns {
        release(py, self.data.len(), || {
            let mut columns = Columns::default();
            for entry in self.index.entries(&self.data, first_row) {
                columns.push(entry, default_kind);
            }
            columns.finish()
        })
    }

    fn handles(&self, first_row: usize) -> (Vec<usize>, Vec<Cow<'_, str>>) {
        self.index
            .handles(&self.data, first_row)
            .into_iter()
            .unzip()
    }

    fn emit<'py>(
        &self,
        first_row: usize,
        default_kind: &Bound<'py, PyString>,
        actions: (PyBackedBytes, PyBackedBytes, PyBackedBytes, Vec<usize>),
        endings: Vec<PyBackedBytes>,
        naming: PyNaming,
        id_scanner: Option<&Scanner>,
    ) -> PyResult<PyEmitted<'py>> {
        let py = default_kind.py();
        let endings: Vec<&[u8]> = endings.iter().map(AsRef::as_ref).collect();
        let verdicts = Verdicts {
            default_kind: default_kind.to_str()?,
            actions: &actions.0,
            derived_actions: &actions.1,
            edge_actions: &actions.2,
            excluded: &actions.3,
            endings: &endings,
            naming: &as_naming(&naming),
            scanner: self.scanner.as_ref().map(|scanner| &scanner.get().core),
            id_scanner: id_scanner.map(|scanner| &scanner.core),
        };
        let emitted = py.detach(|| self.index.emit(&self.data, first_row, &verdicts));
        let (positions, mut ends): (Vec<_>, Vec<_>) = emitted.slow_path.into_iter().unzip();
        ends.push(emitted.output.len());
        let mut start = 0;
        let pieces = ends.into_iter().map(|end| {
            let piece = &emitted.output[std::mem::replace(&mut start, end)..end];
            PyBytes::new(py, piece)
        });
        let scrubbed = PyDict::new(py);
        if let Some(scanner) = verdicts.scanner {
            for (kind, count) in scanner.counts(&emitted.scrubbed) {
                scrubbed.set_item(kind, count)?;
            }
        }
        Ok((
            pieces.collect(),
            positions,
            emitted.settled,
            emitted.edges_kept,
            scrubbed,
        ))
    }
}
