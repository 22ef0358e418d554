//! Copying Python values onto a tape, to be written as canonical JSON.
//!
//! Only ordinary values are copied. Whatever must be refused, or could run Python code (a
//! subclass of `dict` or `list`), gives `None`, and the caller hands it to the pure twin.

use phase_memory_core::json::canonical::{MAX_EXACT_INTEGER, Tape};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

/// Below `MAX_DEPTH`, which the pure twin enforces.
const ORDINARY_DEPTH: usize = 64;
/// A few lists that share their items can expand to terabytes. A larger value is left to the pure
/// twin, which Ctrl-C can interrupt.
const ORDINARY_BYTES: usize = 128 << 20;

pub struct Reader<'a> {
    pub tape: &'a mut Tape,
    pub extended: bool,
}

impl Reader<'_> {
    #[inline]
    pub fn value(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> Option<()> {
        match value.cast_exact::<PyString>() {
            Ok(text) => self.string(text.to_str().ok()?),
            Err(_) => self.other(value, depth),
        }
    }

    /// Copies `dict`, without the key `omit`.
    pub fn object(
        &mut self,
        dict: &Bound<'_, PyDict>,
        omit: Option<&str>,
        depth: usize,
    ) -> Option<()> {
        let opened = self.tape.open();
        for (key, value) in dict {
            // With a subclass of `str`, a dict can hold the same key twice.
            let key = key.cast_exact::<PyString>().ok()?.to_str().ok()?;
            if Some(key) != omit {
                self.string(key)?;
                self.value(&value, depth + 1)?;
            }
        }
        self.tape.close_object(opened);
        Some(())
    }

    fn other(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> Option<()> {
        if depth > ORDINARY_DEPTH || self.tape.size() > ORDINARY_BYTES {
            return None;
        }
        if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.object(dict, None, depth)?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.array(list.iter(), depth)?;
        } else if value.is_none() {
            self.tape.verbatim("null");
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.tape
                .verbatim(if flag.is_true() { "true" } else { "false" });
        } else if let Ok(number) = value.cast::<PyInt>() {
            self.integer(number)?;
        } else if let Ok(text) = value.cast::<PyString>() {
            self.string(text.to_str().ok()?)?;
        } else if let Ok(number) = value.cast::<PyFloat>() {
            self.tape
                .float(Some(number.value()).filter(|number| number.is_finite())?);
        } else {
            self.array(value.cast_exact::<PyTuple>().ok()?.iter(), depth)?;
        }
        Some(())
    }

    #[inline]
    fn string(&mut self, text: &str) -> Option<()> {
        (self.tape.size() + text.len() <= ORDINARY_BYTES).then(|| self.tape.string(text))
    }

    fn array<'py>(
        &mut self,
        items: impl Iterator<Item = Bound<'py, PyAny>>,
        depth: usize,
    ) -> Option<()> {
        let opened = self.tape.open();
        for item in items {
            self.value(&item, depth + 1)?;
        }
        self.tape.close_array(opened);
        Some(())
    }

    fn integer(&mut self, number: &Bound<'_, PyInt>) -> Option<()> {
        let (sign, size) = match number.extract::<i64>() {
            Ok(small) if small.unsigned_abs() <= MAX_EXACT_INTEGER => {
                self.tape.integer(small);
                return Some(());
            }
            _ if !self.extended => return None,
            Ok(big) => (if big < 0 { "-" } else { "" }, big.unsigned_abs()),
            Err(_) => ("", number.extract::<u64>().ok()?),
        };
        self.tape.verbatim(&format!("{sign}{size:#x}"));
        Some(())
    }
}
