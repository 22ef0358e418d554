//! The fast path over Python objects. Only the exact JSON types are clean, so no Python code runs.

use std::borrow::Cow;

use phase_memory_core::fast_path::{Entry, Layout, PolicyKeys, Role, Roles, Seen};
use phase_memory_core::json::{close, string};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString};

use crate::columns::{Columns, PyColumns};
use crate::members::{Keys, Members, Object};
use crate::policy_keys::{Interner, PyDerived, with_lineages};

const BATCH: usize = 16;
const SIGNALS_EVERY: usize = BATCH << 12;
/// The depth of `source_classes`: a dict by source, a list of classes, a class, and its labels.
const KEY_LEVELS: usize = 4;
/// Bounds a policy key, since a few lists that share their items can expand to terabytes.
const KEY_BYTES: usize = 1 << 20;

pub type Grouped<'py> = (Vec<Bound<'py, PyBytes>>, PyColumns, PyDerived<'py>);

pub fn group<'py>(
    layout: &Layout,
    interner: &Interner,
    records: &Bound<'py, PyList>,
    default_kind: &str,
) -> PyResult<Grouped<'py>> {
    let py = records.py();
    let mut columns = Columns::default();
    let mut walker = Walker::new(layout);
    let (mut batch, mut members, mut derived) = (Vec::new(), Members::default(), Vec::new());
    let mut rest = records.iter();
    for start in (0..records.len()).step_by(BATCH) {
        batch.clear();
        batch.extend(rest.by_ref().take(BATCH));
        members.gather(py, &batch, &walker.keys[0]);
        let mut all = members.all.drain(..);
        for (at, count) in members.counts.drain(..).enumerate() {
            walker.start();
            let mut is_clean = true;
            for (key, value) in all.by_ref().take(count) {
                is_clean = is_clean && walker.member(0, key, value).is_some();
            }
            let entry = is_clean.then(|| walker.finish(start + at + 1)).flatten();
            let policy_key = entry.as_ref().map(|entry| entry.policy_key);
            columns.push(entry, default_kind);
            if let Some(policy_key) = policy_key.filter(|_| walker.lineages.says_something()) {
                derived.push((start + at, policy_key, walker.lineages.finish()));
            }
        }
        if start % SIGNALS_EVERY == 0 {
            py.check_signals()?;
        }
    }
    Ok((
        interner.objects(py, &walker.policy_keys),
        columns.finish(),
        with_lineages(py, derived.into_iter(), &walker.lineages),
    ))
}

/// The fields of the current record.
#[derive(Default)]
struct Fields<'py> {
    id: Option<Object<'py>>,
    kind: Option<Object<'py>>,
    score: f64,
    expiry: Option<Object<'py>>,
}

struct Walker<'a, 'py> {
    layout: &'a Layout,
    roles: Roles<'a>,
    /// By level.
    keys: Vec<Keys<'py>>,
    /// A role and key bits, by the number that `keys` has for each.
    meanings: Vec<(Option<Role>, u32)>,
    policy_keys: PolicyKeys,
    lineages: PolicyKeys,
    fields: Fields<'py>,
    seen: Seen,
    key_bits: u32,
}

impl<'a, 'py> Walker<'a, 'py> {
    fn new(layout: &'a Layout) -> Self {
        Self {
            layout,
            roles: Roles::new(layout),
            keys: layout.levels.iter().map(|_| Keys::new()).collect(),
            meanings: vec![(None, 0)],
            policy_keys: PolicyKeys::default(),
            lineages: PolicyKeys::default(),
            fields: Fields::default(),
            seen: Seen::default(),
            key_bits: 0,
        }
    }

    fn start(&mut self) {
        (self.fields, self.seen, self.key_bits) = Default::default();
        self.policy_keys.start();
        self.lineages.start();
    }

    #[inline]
    fn finish(&mut self, row: usize) -> Option<Entry<'_>> {
        (self.seen.has_text() && !self.layout.is_doubtful(self.key_bits)).then_some(())?;
        let Fields {
            id,
            kind,
            score,
            expiry,
        } = &self.fields;
        Some(Entry {
            id: id
                .as_ref()
                .map_or_else(|| Some(row.to_string().into()), name)?,
            kind: checked(kind, |_| true)?,
            score: *score,
            expiry: checked(expiry, Layout::is_time)?,
            policy_key: self.policy_keys.finish(),
        })
    }

    #[inline]
    fn member(
        &mut self,
        level: usize,
        key: Result<usize, Object<'py>>,
        value: Object<'py>,
    ) -> Option<()> {
        let meaning = key.map_or_else(|key| self.learn(level, key), Some)?;
        let (role, key_bits) = self.meanings[meaning];
        self.key_bits |= key_bits;
        self.field(role, value)
    }

    #[cold]
    fn learn(&mut self, level: usize, key: Object<'py>) -> Option<usize> {
        let name = text(&key)?;
        let meant = (
            self.roles.of(level, name),
            self.layout.key_bits(level, name),
        );
        let known = self.meanings.iter().position(|&each| each == meant);
        let meaning = known.unwrap_or_else(|| {
            self.meanings.push(meant);
            self.meanings.len() - 1
        });
        self.keys[level].learn(key, meaning);
        Some(meaning)
    }

    fn nested(&mut self, object: &Bound<'py, PyAny>, level: usize) -> Option<()> {
        for (key, value) in object.cast_exact::<PyDict>().ok()? {
            let key = self.keys[level].meaning(key.as_ptr()).ok_or(key);
            self.member(level, key, value)?;
        }
        Some(())
    }

    #[inline(always)]
    fn field(&mut self, role: Option<Role>, value: Bound<'py, PyAny>) -> Option<()> {
        let Some(role) = role.filter(|_| !value.is_none()) else {
            return Some(());
        };
        self.seen.note(role)?;
        let fields = &mut self.fields;
        match role {
            Role::Text => value.is_exact_instance_of::<PyString>().then_some(())?,
            Role::Id => fields.id = Some(value),
            Role::Kind => fields.kind = Some(value),
            Role::Score => fields.score = number(&value)?,
            Role::Phase => self.layout.is_phase(text(&value)?).then_some(())?,
            Role::Expiry => fields.expiry = Some(value),
            Role::Null | Role::Outlined { .. } | Role::Name(_) => return None,
            Role::False => (!value.cast_exact::<PyBool>().ok()?.is_true()).then_some(())?,
            Role::Policy(slot) => write(self.policy_keys.field(slot), &value, KEY_LEVELS)?,
            Role::Numbered(slot, number) => {
                let draft = self.policy_keys.numbered_field(slot, number);
                write(draft, &value, KEY_LEVELS)?;
            }
            Role::Lineage(slot) => write(self.lineages.field(slot), &value, KEY_LEVELS)?,
            Role::Nested(below) => self.nested(&value, below)?,
        }
        Some(())
    }
}

fn text<'a>(value: &'a Bound<PyAny>) -> Option<&'a str> {
    value.cast_exact::<PyString>().ok()?.to_str().ok()
}

/// The text of a field that may be absent. `None` if it is there and not clean.
fn checked<'a>(
    field: &'a Option<Object>,
    is_clean: fn(&str) -> bool,
) -> Option<Option<Cow<'a, str>>> {
    let Some(value) = field else {
        return Some(None);
    };
    Some(Some(text(value).filter(|text| is_clean(text))?.into()))
}

fn integer(value: &Bound<PyAny>) -> Option<i64> {
    value.cast_exact::<PyInt>().ok()?.extract().ok()
}

fn name<'a>(value: &'a Object) -> Option<Cow<'a, str>> {
    match text(value) {
        Some(name) => (!name.is_empty()).then_some(name.into()),
        None => integer(value).map(|number| number.to_string().into()),
    }
}

fn number(value: &Bound<PyAny>) -> Option<f64> {
    match value.cast_exact::<PyFloat>() {
        Ok(float) => Some(float.value()).filter(|float| float.is_finite()),
        Err(_) => integer(value).map(|integer| integer as f64),
    }
}

/// As JSON, if it has no float and is small enough to be a class or a lineage.
fn write(out: &mut Vec<u8>, value: &Bound<PyAny>, levels: usize) -> Option<()> {
    (out.len() < KEY_BYTES).then_some(())?;
    if let Some(text) = text(value) {
        string::write(out, text);
    } else if let Ok(flag) = value.cast_exact::<PyBool>() {
        out.extend_from_slice(if flag.is_true() { b"true" } else { b"false" });
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        out.push(b'[');
        for item in list {
            write(out, &item, levels.checked_sub(1)?)?;
            out.push(b',');
        }
        close(out, b']');
    } else if let Ok(members) = value.cast_exact::<PyDict>() {
        out.push(b'{');
        for (key, item) in members {
            string::write(out, text(&key)?);
            out.push(b':');
            write(out, &item, levels.checked_sub(1)?)?;
            out.push(b',');
        }
        close(out, b'}');
    } else if value.is_none() {
        out.extend_from_slice(b"null");
    } else {
        out.extend_from_slice(integer(value)?.to_string().as_bytes());
    }
    Some(())
}
