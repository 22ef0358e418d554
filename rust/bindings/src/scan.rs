//! The scanner: its program from Python's records, and batches of strings through it.

use foldhash::HashMap;
use phase_memory_core::parallel;
use phase_memory_core::scan::{self, Checksum, Pattern, Tally};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyString};

use crate::errors::invalid_input;

/// Below this many bytes, handing over the GIL costs more than the work.
const DETACH_BYTES: usize = 16 << 10;
/// The least work that repays starting a thread.
const THREAD_BYTES: usize = 128 << 10;
/// Signals are checked after about this many bytes.
const STEP_BYTES: usize = 16 << 20;

#[derive(FromPyObject)]
struct Program {
    rules: Vec<Rule>,
    shape: [u8; 256],
    folds: std::collections::HashMap<char, Vec<u8>>,
    json_before: String,
    json_after: String,
    key: [u8; 32],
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
    not_before: String,
    unless: Vec<String>,
    checksums: Vec<(String, Vec<i64>, i64, Vec<u8>)>,
    keyed: bool,
    credential: bool,
    pseudonym: bool,
}

/// Rules share most of their vetoes, and each is compiled once.
#[derive(Default)]
struct Patterns(HashMap<String, Pattern>);

impl Patterns {
    fn get(&mut self, source: String) -> Pattern {
        let entry = self.0.entry(source);
        entry
            .or_insert_with_key(|source| Pattern::new(source.clone()))
            .clone()
    }

    fn optional(&mut self, source: String) -> Option<Pattern> {
        (!source.is_empty()).then(|| self.get(source))
    }

    fn rule(&mut self, rule: Rule) -> scan::Rule {
        let unless = rule.unless.iter().map(|source| format!(r"(?:{source})\z"));
        scan::Rule {
            kind: rule.kind,
            triggers: rule.triggers,
            pattern: self.get(rule.pattern),
            not_behind: rule.not_behind,
            back: self.optional(rule.back),
            reach: rule.reach,
            not_after: self.optional(rule.not_after),
            not_before: self.optional(rule.not_before),
            unless: unless.map(|source| self.get(source)).collect(),
            checksums: rule.checksums.into_iter().map(checksum).collect(),
            keyed: rule.keyed,
            credential: rule.credential,
            pseudonym: rule.pseudonym,
        }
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

/// A text's place in its batch, the text, and its key.
type Item<'a> = (usize, &'a str, &'a str);

#[pymethods]
impl Scanner {
    #[new]
    fn new(program: Program) -> Self {
        let mut patterns = Patterns::default();
        let rules = program.rules.into_iter().map(|rule| patterns.rule(rule));
        let core = scan::Scanner::new(scan::Program {
            rules: rules.collect(),
            shape: program.shape,
            folds: program.folds.into_iter().collect(),
            json_before: Pattern::new(program.json_before),
            json_after: Pattern::new(program.json_after),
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
        let (mut changes, mut tally) = (Vec::new(), Tally::default());
        let (mut step, mut bytes) = (Vec::with_capacity(texts.len()), 0);
        for (index, text) in texts.iter().enumerate() {
            let key = keys.as_ref().map_or("", |keys| &keys[index]);
            step.push((index, &**text, key));
            bytes += text.len() + size_of::<Item>();
            if bytes >= STEP_BYTES || index + 1 == texts.len() {
                for (changed, counted) in self.scrub_step(py, &step, bytes) {
                    changes.extend(changed);
                    tally.absorb(&counted);
                }
                py.check_signals()?;
                step.clear();
                bytes = 0;
            }
        }
        let results = PyList::new(py, texts)?;
        for (index, scrubbed) in changes {
            results.set_item(index, scrubbed)?;
        }
        Ok((results, self.core.counts(&tally).into_py_dict(py)?))
    }

    #[pyo3(signature = (text, key=None))]
    fn find(
        &self,
        py: Python<'_>,
        text: Bound<'_, PyAny>,
        key: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Vec<(usize, usize, &str, bool)>> {
        let (text, key) = (utf8(text)?, key.map(utf8).transpose()?);
        let key = key.as_deref().unwrap_or("");
        let spans = py.detach(|| self.core.find(&text, key)).into_iter();
        Ok(spans
            .map(|(start, end, rule)| (start, end, rule.kind.as_str(), rule.credential))
            .collect())
    }
}

impl Scanner {
    /// For each thread, the texts that changed and its tally.
    fn scrub_step(
        &self,
        py: Python<'_>,
        items: &[Item],
        bytes: usize,
    ) -> Vec<(Vec<(usize, String)>, Tally)> {
        let work = |items: &[Item]| {
            let mut tally = Tally::default();
            let changed = items.iter().filter_map(|&(index, text, key)| {
                Some((index, self.core.scrub(text, key, &mut tally)?))
            });
            (changed.collect(), tally)
        };
        if bytes < DETACH_BYTES {
            return vec![work(items)];
        }
        let parts = parallel::threads().min(bytes / THREAD_BYTES);
        py.detach(|| parallel::map_slices(items, parts, work))
    }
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
