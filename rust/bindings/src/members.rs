//! Reading many dicts fast. This is the one module with `unsafe` code.
//!
//! The values of a long list of dicts are scattered over memory, and waiting for them one at a
//! time is half the cost of a walk. So their addresses are gathered for a batch of dicts, the
//! processor is asked to fetch them all, and only then are they touched. Without this, a recall
//! from a list of 100,000 dicts takes a quarter longer.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use pyo3::ffi::{PyDict_Next, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyDict;

pub type Object<'py> = Bound<'py, PyAny>;

const SLOTS: usize = 128;

/// Maps a dict's key to the number of its meaning, where 0 means that it has no role. Records share
/// their key objects, so a key that was seen before is recognised by its address.
pub struct Keys<'py>([Option<(Object<'py>, usize)>; SLOTS]);

impl<'py> Keys<'py> {
    pub fn new() -> Self {
        Self([const { None }; SLOTS])
    }

    pub fn learn(&mut self, key: Object<'py>, meaning: usize) {
        // A pair of slots, so that two keys which share one do not keep driving each other out.
        let slot = slot(key.as_ptr());
        self.0[slot ^ usize::from(self.0[slot].is_some())] = Some((key, meaning));
    }

    #[inline]
    pub fn meaning(&self, key: *mut PyObject) -> Option<usize> {
        let at = |slot: usize| {
            let (known, meaning) = self.0[slot].as_ref()?;
            (known.as_ptr() == key).then_some(*meaning)
        };
        at(slot(key)).or_else(|| at(slot(key) ^ 1))
    }
}

#[inline]
fn slot(address: *mut PyObject) -> usize {
    ((address.addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

/// The members of a batch of dicts, except those whose keys are known to have no role.
#[derive(Default)]
pub struct Members<'py> {
    /// How many each dict has.
    pub counts: Vec<usize>,
    /// For each member, its key's meaning (or the key itself, if that is unknown) and its value.
    pub all: Vec<(Result<usize, Object<'py>>, Object<'py>)>,
    addresses: Vec<(usize, *mut PyObject, *mut PyObject)>,
}

impl<'py> Members<'py> {
    /// An object that is not exactly a `dict` counts as having no members.
    pub fn gather(&mut self, py: Python<'py>, objects: &[Object<'py>], keys: &Keys<'py>) {
        for object in objects {
            let before = self.addresses.len();
            let is_dict = object.is_exact_instance_of::<PyDict>();
            let (mut cursor, mut key, mut value) = (0, null_mut(), null_mut());
            // SAFETY: the object is a dict, and we hold both a reference to it and the GIL.
            while is_dict
                && unsafe { PyDict_Next(object.as_ptr(), &mut cursor, &mut key, &mut value) } != 0
            {
                let meaning = keys.meaning(key);
                if meaning != Some(0) {
                    prefetch(value);
                    self.addresses.push((meaning.unwrap_or(0), key, value));
                }
            }
            self.counts.push(self.addresses.len() - before);
        }
        // SAFETY: no Python code has run since the dicts were read, so they still hold these.
        let own = |address| unsafe { Bound::from_borrowed_ptr(py, address) };
        let owned = self.addresses.drain(..).map(|(meaning, key, value)| {
            let key = if meaning == 0 {
                Err(own(key))
            } else {
                Ok(meaning)
            };
            (key, own(value))
        });
        self.all.extend(owned);
    }
}

/// Asks the processor to cache an object's header and the start of its data.
#[inline]
fn prefetch(object: *mut PyObject) {
    #[cfg(target_arch = "x86_64")]
    for offset in [0, 48] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 has this instruction, which reads nothing and cannot fault.
        unsafe { _mm_prefetch(object.cast::<i8>().wrapping_add(offset), _MM_HINT_T0) };
    }
    let _ = object;
}
