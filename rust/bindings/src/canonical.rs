//! Writing Python values as canonical JSON.
//!
//! Only ordinary values are written here. Whatever must be refused, or could run Python code (a
//! subclass of `dict` or `list`), gives `None`, and the caller hands it to the pure twin.

use phase_memory_core::json::{canonical, string};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

/// Below `MAX_DEPTH`, which the pure twin enforces.
const ORDINARY_DEPTH: usize = 64;
/// A few lists that share their items can stand for terabytes. Python can be interrupted.
const ORDINARY_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Writer {
    pub out: Vec<u8>,
    pub extended: bool,
}

impl Writer {
    pub fn value(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> Option<()> {
        if self.out.len() > ORDINARY_BYTES || depth > ORDINARY_DEPTH {
            return None;
        }
        if let Ok(text) = value.cast_exact::<PyString>() {
            string::write(&mut self.out, text.to_str().ok()?);
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.object(dict, None, depth)?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.array(list.iter(), depth)?;
        } else if value.is_none() {
            self.out.extend_from_slice(b"null");
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            let word: &[u8] = if flag.is_true() { b"true" } else { b"false" };
            self.out.extend_from_slice(word);
        } else if let Ok(number) = value.cast::<PyInt>() {
            self.integer(number)?;
        } else if let Ok(text) = value.cast::<PyString>() {
            string::write(&mut self.out, text.to_str().ok()?);
        } else if let Ok(number) = value.cast::<PyFloat>() {
            let finite = Some(number.value()).filter(|number| number.is_finite())?;
            canonical::write_float(&mut self.out, finite);
        } else {
            self.array(value.cast_exact::<PyTuple>().ok()?.iter(), depth)?;
        }
        Some(())
    }

    pub fn object(
        &mut self,
        dict: &Bound<'_, PyDict>,
        omit: Option<&str>,
        depth: usize,
    ) -> Option<()> {
        let mut members = Vec::with_capacity(dict.len());
        for (key, value) in dict {
            let key = PyBackedStr::try_from(key.cast_into::<PyString>().ok()?).ok()?;
            members.push((key, value));
        }
        members.sort_unstable_by(|a, b| canonical::key_order(&a.0, &b.0));
        if members.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return None;
        }
        members.retain(|(key, _)| Some(&**key) != omit);
        self.out.push(b'{');
        for (index, (key, value)) in members.iter().enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            string::write(&mut self.out, key);
            self.out.push(b':');
            self.value(value, depth + 1)?;
        }
        self.out.push(b'}');
        Some(())
    }

    fn array<'py>(
        &mut self,
        items: impl Iterator<Item = Bound<'py, PyAny>>,
        depth: usize,
    ) -> Option<()> {
        self.out.push(b'[');
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.out.push(b',');
            }
            self.value(&item, depth + 1)?;
        }
        self.out.push(b']');
        Some(())
    }

    fn integer(&mut self, number: &Bound<'_, PyInt>) -> Option<()> {
        let (sign, size) = match number.extract::<i64>() {
            Ok(small) if small.unsigned_abs() <= canonical::MAX_EXACT_INTEGER => {
                canonical::write_integer(&mut self.out, small);
                return Some(());
            }
            _ if !self.extended => return None,
            Ok(big) => (if big < 0 { "-" } else { "" }, big.unsigned_abs()),
            Err(_) => ("", number.extract::<u64>().ok()?),
        };
        self.out
            .extend_from_slice(format!("{sign}{size:#x}").as_bytes());
        Some(())
    }
}
