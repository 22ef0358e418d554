//! The scanner: its program from Python's records, and batches of strings through it.

use std::iter;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use phase_memory_core::parallel;
use phase_memory_core::scan::{self, Checksum, LogShape, Patterns, Phrases, Signs, Tally};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyString};

use crate::errors::invalid_input;
use crate::gil::{Signals, interruptible};

const SHARE_BYTES: usize = 16 << 10;
/// The least work that repays starting a thread.
const THREAD_SHARES: usize = 6;
const SHARES_PER_CHECK: usize = 64;

#[derive(FromPyObject)]
struct Program {
    rules: Vec<Rule>,
    shape: [u8; 256],
    folds: std::collections::HashMap<char, Vec<u8>>,
    json_before: String,
    json_after: String,
    payload_back: String,
    payload: String,
    derived_signs: [String; 2],
    vocabulary: Vocabulary,
    log_shape: (String, String),
    key: [u8; 32],
}

#[derive(FromPyObject)]
struct Vocabulary {
    lead: String,
    usual_pairs: String,
    clues: Vec<(i32, String)>,
    named: String,
    refers_back: String,
    explained: String,
}

fn vocabulary(words: Vocabulary, patterns: &mut Patterns) -> scan::Vocabulary {
    let sources = [words.lead, words.named, words.refers_back, words.explained];
    let phrases = Phrases::new(sources, patterns);
    scan::Vocabulary::new(phrases, &words.usual_pairs, &words.clues)
}

#[derive(FromPyObject)]
struct Rule {
    kind: String,
    triggers: Vec<Vec<u8>>,
    pattern: String,
    not_behind: Vec<u8>,
    back: String,
    reach: usize,
    not_after: String,
    but_not: String,
    not_before: String,
    unless: Vec<String>,
    checksums: Vec<(String, Vec<i64>, i64, Vec<u8>)>,
    keyed: bool,
    credential: bool,
    pseudonym: bool,
    in_payload: String,
    in_ids: bool,
    generated: Option<(i32, i32)>,
    tail: String,
    only_after: String,
    not_in_logs: String,
}

fn rule(rule: Rule, patterns: &mut Patterns) -> scan::Rule {
    let mut optional = |source: String| (!source.is_empty()).then(|| patterns.get(source));
    let unless = rule.unless.iter().map(|source| format!(r"(?:{source})\z"));
    scan::Rule {
        kind: rule.kind,
        triggers: rule.triggers,
        not_behind: rule.not_behind,
        back: optional(rule.back),
        reach: rule.reach,
        not_after: optional(rule.not_after),
        but_not: optional(rule.but_not),
        not_before: optional(rule.not_before),
        in_payload: optional(rule.in_payload),
        tail: optional(rule.tail),
        only_after: optional(rule.only_after),
        not_in_logs: optional(rule.not_in_logs),
        in_ids: rule.in_ids,
        generated: rule.generated,
        pattern: patterns.get(rule.pattern),
        unless: unless.map(|source| patterns.get(source)).collect(),
        checksums: rule.checksums.into_iter().map(checksum).collect(),
        keyed: rule.keyed,
        credential: rule.credential,
        pseudonym: rule.pseudonym,
    }
}

fn checksum((name, weights, modulus, expected): (String, Vec<i64>, i64, Vec<u8>)) -> Checksum {
    match name.as_str() {
        "luhn" => Checksum::Luhn,
        "verhoeff" => Checksum::Verhoeff,
        "iban" => Checksum::Iban,
        _ => Checksum::Weighted {
            weights,
            modulus,
            expected,
        },
    }
}

#[pyclass(frozen, module = "phase_memory._native")]
pub struct Scanner {
    pub core: scan::Scanner,
}

#[pymethods]
impl Scanner {
    #[new]
    fn new(program: Program) -> Self {
        let mut patterns = Patterns::default();
        let rules = program
            .rules
            .into_iter()
            .map(|each| rule(each, &mut patterns));
        let core = scan::Scanner::new(scan::Program {
            rules: rules.collect(),
            shape: program.shape,
            folds: program.folds.into_iter().collect(),
            json_before: patterns.get(program.json_before),
            json_after: patterns.get(program.json_after),
            payload_back: patterns.get(program.payload_back),
            payload: patterns.get(program.payload),
            derived_signs: Signs::new(program.derived_signs),
            vocabulary: vocabulary(program.vocabulary, &mut patterns),
            log_shape: LogShape {
                log_line: patterns.get(program.log_shape.0),
                speech: patterns.get(program.log_shape.1),
            },
            key: program.key,
        });
        Self { core }
    }

    #[pyo3(signature = (texts, keys=None))]
    fn scrub<'py>(
        &self,
        py: Python<'py>,
        texts: &Bound<'py, PyAny>,
        keys: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyList>, Bound<'py, PyDict>)> {
        let (texts, keys) = (strings(texts)?, keys.map(strings).transpose()?);
        if keys.as_ref().is_some_and(|keys| keys.len() != texts.len()) {
            return Err(invalid_input("there must be one key for each text"));
        }
        let (shares, bytes) = shares(&texts);
        let longest = texts.iter().map(|text| text.len()).max().unwrap_or(0);
        // A new thread starts late and with cold caches, so each takes shares as it can.
        let next = AtomicUsize::new(0);
        let work = |signals: &Signals| {
            let (mut worker, mut tally) = (self.core.worker(Some(&signals.stop)), Tally::default());
            let mine = iter::from_fn(|| shares.get(next.fetch_add(1, Relaxed)).cloned());
            let wanted = mine.zip(1..).map_while(|(share, count): (_, usize)| {
                if count % SHARES_PER_CHECK == 0 {
                    signals.check();
                }
                (!signals.stop.load(Relaxed)).then_some(share)
            });
            let changed = wanted.flatten().filter_map(|index| {
                let context = keys
                    .as_ref()
                    .map_or("", |keys| worker.context(&keys[index]));
                Some((index, worker.scrub_in(context, &texts[index], &mut tally)?))
            });
            (changed.collect::<Vec<_>>(), tally)
        };
        let threads = parallel::threads().min(shares.len() / THREAD_SHARES);
        let outcomes = interruptible(py, bytes, longest, |signals| {
            parallel::map_slices(&vec![(); threads], threads, |_| work(signals))
        })?;
        let (results, mut tally) = (PyList::new(py, texts)?, Tally::default());
        for (changed, counted) in outcomes {
            tally.absorb(&counted);
            for (index, scrubbed) in changed {
                results.set_item(index, scrubbed)?;
            }
        }
        Ok((results, self.core.counts(&tally).into_py_dict(py)?))
    }

    fn may_hold_derived(&self, record: &[u8]) -> bool {
        self.core.worker(None).may_hold_derived(record)
    }

    #[pyo3(signature = (text, key=None))]
    fn find(
        &self,
        py: Python<'_>,
        text: Bound<'_, PyAny>,
        key: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Vec<(usize, usize, String, bool)>> {
        let (text, key) = (utf8(text)?, key.map(utf8).transpose()?);
        let key = key.as_deref().unwrap_or("");
        interruptible(py, text.len(), text.len(), |signals| {
            let spans = self
                .core
                .worker(Some(&signals.stop))
                .find(&text, key)
                .into_iter();
            spans
                .map(|(start, end, rule)| (start, end, rule.kind.clone(), rule.credential))
                .collect()
        })
    }
}

/// Runs of texts with about `SHARE_BYTES` in each, and the size of all.
fn shares(texts: &[PyBackedStr]) -> (Vec<Range<usize>>, usize) {
    let (mut shares, mut start, mut shared, mut bytes) = (Vec::new(), 0, 0, 0);
    for (index, text) in texts.iter().enumerate() {
        bytes += text.len() + size_of::<PyBackedStr>();
        if bytes - shared >= SHARE_BYTES || index + 1 == texts.len() {
            shares.push(start..index + 1);
            (start, shared) = (index + 1, bytes);
        }
    }
    (shares, bytes)
}

/// Each object is touched once, since in a large batch that is a cache miss.
fn strings(texts: &Bound<'_, PyAny>) -> PyResult<Vec<PyBackedStr>> {
    let mut strings = Vec::with_capacity(texts.len()?);
    for text in texts.try_iter()? {
        strings.push(utf8(text?)?);
    }
    Ok(strings)
}

fn utf8(text: Bound<'_, PyAny>) -> PyResult<PyBackedStr> {
    let text = text.cast_into::<PyString>();
    let text = text.map_err(|_| invalid_input("only strings can be scrubbed"))?;
    text.try_into().map_err(|_| {
        invalid_input("a string holds a lone surrogate; decode its source as valid Unicode")
    })
}
