//! `leaves`, `rebuild` and `weigh`.

use phase_memory_core::scan::{float_digits, holds_name, holds_value};
use pyo3::exceptions::PyStopIteration;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::iter::BoundListIterator;
use pyo3::types::{IntoPyDict, PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

type Text<'py> = Bound<'py, PyString>;

#[pyfunction]
pub fn leaves<'py>(
    values: &Bound<'py, PyList>,
    max_depth: usize,
) -> Option<(Vec<Text<'py>>, Vec<Text<'py>>)> {
    let no_key = intern!(values.py(), "");
    let mut found = Found {
        texts: Vec::new(),
        keys: Vec::new(),
        no_key,
    };
    for value in values {
        found.visit(&value, no_key, max_depth)?;
    }
    Some((found.texts, found.keys))
}

struct Found<'a, 'py> {
    texts: Vec<Text<'py>>,
    keys: Vec<Text<'py>>,
    no_key: &'a Text<'py>,
}

impl<'py> Found<'_, 'py> {
    fn visit(&mut self, value: &Bound<'py, PyAny>, key: &Text<'py>, levels: usize) -> Option<()> {
        if let Ok(text) = value.cast_exact::<PyString>() {
            self.add(text.clone(), key)?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            let levels = levels.checked_sub(1)?;
            for item in list {
                self.visit(&item, key, levels)?;
            }
        } else if let Ok(members) = value.cast_exact::<PyDict>() {
            let levels = levels.checked_sub(1)?;
            let mut named = key.clone();
            for (name, item) in members {
                let name = name.cast_exact::<PyString>().ok()?;
                let word = name.to_str().ok()?;
                self.texts.push(name.clone());
                self.keys.push(self.no_key.clone());
                self.visit(&item, if holds_value(word) { &named } else { name }, levels)?;
                if holds_name(word)
                    && let Ok(text) = item.cast_into_exact::<PyString>()
                {
                    named = text;
                }
            }
        } else if let Some(digits) = digits(value) {
            self.add(digits.ok()?, key)?;
        } else {
            let is_scalar = value.is_none()
                || value.is_exact_instance_of::<PyFloat>()
                || value.is_exact_instance_of::<PyInt>()
                || value.is_exact_instance_of::<PyBool>();
            is_scalar.then_some(())?;
        }
        Some(())
    }

    fn add(&mut self, text: Text<'py>, key: &Text<'py>) -> Option<()> {
        text.to_str().ok()?;
        self.texts.push(text);
        self.keys.push(key.clone());
        Some(())
    }
}

fn digits<'py>(value: &Bound<'py, PyAny>) -> Option<PyResult<Text<'py>>> {
    if let Ok(float) = value.cast_exact::<PyFloat>() {
        return float_digits(float.value()).map(|digits| Ok(PyString::new(value.py(), &digits)));
    }
    let integer = value.cast_exact::<PyInt>().ok()?;
    (!matches!(integer.extract::<i64>(), Ok(-999..=999))).then(|| integer.str())
}

#[pyfunction]
pub fn rebuild<'py>(
    values: &Bound<'py, PyList>,
    texts: &Bound<'py, PyList>,
) -> PyResult<Bound<'py, PyAny>> {
    copy(values.as_any().clone(), &mut texts.iter())
}

fn copy<'py>(
    value: Bound<'py, PyAny>,
    texts: &mut BoundListIterator<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = value.py();
    let next = |texts: &mut BoundListIterator<'py>| {
        texts.next().ok_or_else(|| PyStopIteration::new_err(()))
    };
    if value.is_exact_instance_of::<PyString>() {
        next(texts)
    } else if let Ok(list) = value.cast_exact::<PyList>() {
        let items = list.iter().map(|item| copy(item, texts));
        Ok(PyList::new(py, items.collect::<PyResult<Vec<_>>>()?)?.into_any())
    } else if let Ok(original) = value.cast_exact::<PyDict>() {
        let (mut members, mut is_same) = (original.copy()?, true);
        for (at, (name, item)) in original.iter().enumerate() {
            let mut key = next(texts)?;
            if is_same && !key.is(&name) {
                // A key cannot be renamed in its place, so the rest is added anew.
                (members, is_same) = (members.iter().take(at).into_py_dict(py)?, false);
            }
            while !is_same && members.contains(&key)? {
                key = PyString::new(py, &format!("{key} #{}", members.len() + 1)).into_any();
            }
            let copied = copy(item.clone(), texts)?;
            if !(is_same && copied.is(&item)) {
                members.set_item(key, copied)?;
            }
        }
        Ok(members.into_any())
    } else if let Some(digits) = digits(&value) {
        let text = next(texts)?;
        Ok(if text.eq(digits?)? { value } else { text })
    } else {
        Ok(value)
    }
}

#[pyfunction]
pub fn weigh(data: &[u8], weights: &[u8]) -> usize {
    let weight = |&byte: &u8| usize::from(weights[usize::from(byte)]);
    data.iter().map(weight).sum()
}
