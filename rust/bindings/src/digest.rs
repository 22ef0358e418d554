//! Canonical JSON, action ids and keyed digests.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TrySendError};
use std::thread::{self, Scope};

use blake3::Hash;
use phase_memory_core::json::canonical::Tape;
use phase_memory_core::{hash::hash_each, parallel};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict, PyIterator, PyList, PyString};

use crate::tape::Reader;

/// A few hundred actions: few enough to stay in the cache, and for Ctrl-C to be noticed at once.
const CHUNK_BYTES: usize = 96 << 10;
/// The chunks that may wait for the second thread.
const QUEUE: usize = 4;
/// Other Python threads get a turn at least once in this many chunks, or some milliseconds.
const CHUNKS_PER_TURN: usize = 128;
/// Less than this is hashed sooner than the GIL can change hands.
const DETACH_BYTES: usize = 16 << 10;

const PREFIX: &str = "action:";
const ID_LENGTH: usize = PREFIX.len() + 64;

#[pyfunction]
pub fn canonical_json<'py>(
    value: &Bound<'py, PyAny>,
    extended: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let tape = &mut Tape::default();
    match (Reader { tape, extended }).value(value, 0) {
        Some(()) => Ok(PyBytes::new(value.py(), &form(tape)).into_any()),
        None => pure_twin(value.py())?.call_method1("canonical_json", (value, extended)),
    }
}

#[pyfunction]
pub fn action_id(action: &Bound<'_, PyAny>) -> PyResult<String> {
    let mut tape = Tape::default();
    read_action(&mut tape, action, None)?;
    Ok(spell(&[blake3::hash(&form(&tape))]))
}

#[pyfunction]
pub fn keyed_digests(messages: Vec<PyBackedBytes>, key: [u8; 32], size: usize) -> Vec<String> {
    let digest =
        |message: &PyBackedBytes| blake3::keyed_hash(&key, message).to_hex()[..2 * size].into();
    messages.iter().map(digest).collect()
}

/// Only reading the actions needs the GIL. A second thread writes and hashes them, and this one
/// joins in whenever that falls behind.
#[pyfunction]
pub fn action_ids<'py>(actions: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    let py = actions.py();
    let (mut actions, ids) = (actions.try_iter()?, PyList::empty(py));
    let extend = |joined: String| {
        let mut starts = (0..joined.len()).step_by(ID_LENGTH);
        starts.try_for_each(|at| ids.append(PyString::new(py, &joined[at..at + ID_LENGTH])))
    };
    let (mut tape, mut position) = (Tape::default(), 0);
    thread::scope(|scope| {
        let (mut helper, mut replies) = (None, VecDeque::new());
        for chunk in 1.. {
            position = read_chunk(&mut tape, &mut actions, position)?;
            if tape.size() < CHUNK_BYTES {
                break;
            }
            let (reply, receiver) = mpsc::channel();
            replies.push_back(receiver);
            let job = (tape.take(), reply);
            let offer = match chunk % CHUNKS_PER_TURN {
                0 => Err(TrySendError::Full(job)),
                _ => helper.get_or_insert_with(|| spawn(scope)).try_send(job),
            };
            if let Err(TrySendError::Full(job) | TrySendError::Disconnected(job)) = offer {
                py.detach(|| run(job));
            }
            while let Some(Ok(joined)) = replies.front().map(Receiver::try_recv) {
                replies.pop_front();
                extend(joined)?;
            }
            py.check_signals()?;
        }
        if helper.take().is_none() && tape.size() < DETACH_BYTES {
            return extend(joined_ids(&tape));
        }
        let last = py.detach(|| joined_ids(&tape));
        for reply in replies {
            extend(
                py.detach(move || reply.recv())
                    .expect("every job is answered"),
            )?;
        }
        extend(last)
    })?;
    Ok(ids)
}

/// A chunk of actions, and where to send their ids.
type Job = (Tape, Sender<String>);

fn run((tape, reply): Job) {
    // Nobody listens once the batch has failed.
    let _ = reply.send(joined_ids(&tape));
}

/// The queue of a new thread. If no thread can be started, the queue is closed.
fn spawn<'scope>(scope: &'scope Scope<'scope, '_>) -> SyncSender<Job> {
    let (queue, jobs) = mpsc::sync_channel(QUEUE);
    if parallel::threads() > 1 {
        let _ = thread::Builder::new().spawn_scoped(scope, || jobs.into_iter().for_each(run));
    }
    queue
}

/// The ids of the actions on `tape`, end to end.
fn joined_ids(tape: &Tape) -> String {
    let (mut forms, mut bounds) = (Vec::new(), vec![0]);
    tape.write(&mut forms, |end| bounds.push(end));
    let forms: Vec<_> = bounds.windows(2).map(|at| &forms[at[0]..at[1]]).collect();
    spell(&hash_each(&forms))
}

/// `Hash::to_hex` would take a tenth of a batch's time, so the digits are computed here.
fn spell(hashes: &[Hash]) -> String {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    let mut ids = Vec::with_capacity(hashes.len() * ID_LENGTH);
    for hash in hashes {
        ids.extend_from_slice(PREFIX.as_bytes());
        let digits = hash
            .as_bytes()
            .map(|byte| [digit(byte >> 4), digit(byte & 15)]);
        ids.extend_from_slice(digits.as_flattened());
    }
    String::from_utf8(ids).expect("ids are ASCII")
}

/// Fills `tape` with the actions from `position` on, and returns the position reached.
fn read_chunk(
    tape: &mut Tape,
    actions: &mut Bound<'_, PyIterator>,
    mut position: usize,
) -> PyResult<usize> {
    while tape.size() < CHUNK_BYTES
        && let Some(action) = actions.next()
    {
        read_action(tape, &action?, Some(position))?;
        position += 1;
    }
    Ok(position)
}

fn read_action(
    tape: &mut Tape,
    action: &Bound<'_, PyAny>,
    position: Option<usize>,
) -> PyResult<()> {
    let start = tape.mark();
    let mut reader = Reader {
        tape,
        extended: false,
    };
    let dict = action.cast_exact::<PyDict>().ok();
    if dict
        .and_then(|dict| reader.object(dict, Some("id"), 0))
        .is_none()
    {
        let form = pure_twin(action.py())?.call_method1("canonical_action", (action, position))?;
        tape.rewind(start);
        tape.verbatim(&String::from_utf8_lossy(form.extract()?));
    }
    Ok(())
}

/// The canonical form of the one value on `tape`.
fn form(tape: &Tape) -> Vec<u8> {
    let mut form = Vec::new();
    tape.write(&mut form, |_| ());
    form
}

fn pure_twin(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("phase_memory._kernels.pure.canonical")
}
