//! The sieve over Python objects. Only the exact JSON types are clean, so no Python code runs.

use phase_memory_core::json::string;
use phase_memory_core::sieve::{Layout, Projections, Role, Roles, Seen};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

use crate::columns::{Columns, Entry, PyColumns};

const SIGNALS_EVERY: usize = 1 << 16;

pub fn group<'py>(
    layout: &Layout,
    records: &Bound<'py, PyList>,
    default_kind: Bound<'py, PyString>,
) -> PyResult<(Vec<Box<[u8]>>, PyColumns<'py>)> {
    let mut columns = Columns::new(records.len(), default_kind);
    let mut walker = Walker {
        layout,
        roles: Roles::new(layout),
        projections: Projections::default(),
    };
    for (position, record) in records.iter().enumerate() {
        columns.push(walker.record(&record))?;
        if position % SIGNALS_EVERY == SIGNALS_EVERY - 1 {
            records.py().check_signals()?;
        }
    }
    Ok((walker.projections.into_list(), columns.finish()))
}

struct Walker<'a> {
    layout: &'a Layout,
    roles: Roles<'a>,
    projections: Projections,
}

impl Walker<'_> {
    fn record<'py>(&mut self, record: &Bound<'py, PyAny>) -> Option<Entry<'py>> {
        let (mut entry, mut seen) = (Entry::default(), Seen::default());
        self.projections.start();
        self.members(record, 0, &mut entry, &mut seen)?;
        seen.has_text().then(|| Entry {
            projection: self.projections.finish(),
            ..entry
        })
    }

    fn members<'py>(
        &mut self,
        object: &Bound<'py, PyAny>,
        level: usize,
        entry: &mut Entry<'py>,
        seen: &mut Seen,
    ) -> Option<()> {
        for (key, value) in object.cast_exact::<PyDict>().ok()? {
            let role = self.roles.of(level, text(&key)?);
            let Some(role) = role.filter(|_| !value.is_none()) else {
                continue;
            };
            seen.note(role)?;
            match role {
                Role::Text => value.is_exact_instance_of::<PyString>().then_some(())?,
                Role::Id => entry.id = Some(id(value)?),
                Role::Kind => entry.kind = Some(checked(value, |_| true)?),
                Role::Score => entry.score = number(&value)?,
                Role::Phase => self.layout.is_phase(text(&value)?).then_some(())?,
                Role::Expiry => entry.expiry = Some(checked(value, Layout::is_time)?),
                Role::Trace => {}
                Role::Null => return None,
                Role::False => (!value.cast_exact::<PyBool>().ok()?.is_true()).then_some(())?,
                Role::EmptyList => value
                    .cast_exact::<PyList>()
                    .ok()?
                    .is_empty()
                    .then_some(())?,
                Role::Policy(slot) => write_policy_value(self.projections.field(slot), &value)?,
                Role::Nested(below) => self.members(&value, below, entry, seen)?,
            }
        }
        Some(())
    }
}

fn text<'a>(value: &'a Bound<PyAny>) -> Option<&'a str> {
    value.cast_exact::<PyString>().ok()?.to_str().ok()
}

fn checked<'py>(
    value: Bound<'py, PyAny>,
    is_clean: fn(&str) -> bool,
) -> Option<Bound<'py, PyString>> {
    is_clean(text(&value)?).then(|| value.cast_into_exact().ok())?
}

fn integer(value: &Bound<PyAny>) -> Option<i64> {
    value.cast_exact::<PyInt>().ok()?.extract().ok()
}

fn id(value: Bound<PyAny>) -> Option<Bound<PyString>> {
    match integer(&value) {
        Some(_) => value.str().ok(),
        None => checked(value, |id| !id.is_empty()),
    }
}

fn number(value: &Bound<PyAny>) -> Option<f64> {
    match value.cast_exact::<PyFloat>() {
        Ok(float) => Some(float.value()).filter(|float| float.is_finite()),
        Err(_) => integer(value).map(|integer| integer as f64),
    }
}

fn write_policy_value(out: &mut Vec<u8>, value: &Bound<PyAny>) -> Option<()> {
    if let Some(text) = text(value) {
        string::write(out, text);
    } else if let Ok(flag) = value.cast_exact::<PyBool>() {
        out.extend_from_slice(if flag.is_true() { b"true" } else { b"false" });
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        out.push(b'[');
        for (position, item) in list.iter().enumerate() {
            if position > 0 {
                out.push(b',');
            }
            string::write(out, text(&item)?);
        }
        out.push(b']');
    } else {
        out.extend_from_slice(integer(value)?.to_string().as_bytes());
    }
    Some(())
}
