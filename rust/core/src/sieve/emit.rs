//! Writing a chunk out: kept lines scrubbed, withheld ones as redacted records.

use std::borrow::Cow;
use std::ops::Range;

use super::chunk::{Chunk, Fields};
use crate::json::string;
use crate::scan::{Scanner, Tally, Worker};

const KEEP: u8 = 0;
const DROP: u8 = 254;

/// What Python decided. See `phase_memory._kernels.pure.sieve.Chunk.emit`.
pub struct Verdicts<'a> {
    pub default_kind: &'a str,
    /// By projection.
    pub actions: &'a [u8],
    /// For the derived records, in order.
    pub derived_actions: &'a [u8],
    /// By action. An action that has none hands its records back.
    pub endings: &'a [&'a [u8]],
    pub scanner: Option<&'a Scanner>,
    pub id_scanner: Option<&'a Scanner>,
}

#[derive(Default)]
pub struct Emitted {
    pub output: Vec<u8>,
    /// Each record handed back: its position, and its offset in `output`.
    pub handed_back: Vec<(usize, usize)>,
    /// By action.
    pub settled: Vec<usize>,
    pub scrubbed: Tally,
}

impl Chunk {
    pub fn emit(&self, data: &[u8], first_row: usize, verdicts: &Verdicts) -> Emitted {
        let mut writer = Writer {
            data,
            verdicts,
            emitted: Emitted {
                output: Vec::with_capacity(data.len() + 1),
                settled: vec![0; 256],
                ..Emitted::default()
            },
            scanner: verdicts.scanner.map(|scanner| scanner.worker(None)),
            id_scanner: verdicts.id_scanner.map(|scanner| scanner.worker(None)),
            values: Vec::new(),
            contexts: Vec::new(),
        };
        let mut derived_actions = verdicts.derived_actions.iter();
        for (position, row) in self.rows.iter().enumerate() {
            let offset = writer.emitted.output.len();
            let line = &data[row.line.range()];
            let written = row.fields.and_then(|fields| {
                let action = match fields.lineage {
                    Some(_) => derived_actions.next(),
                    None => verdicts.actions.get(fields.projection as usize),
                };
                writer.record(line, &fields, first_row + position, *action?)
            });
            if written.is_none() {
                writer.emitted.output.truncate(offset);
                writer.emitted.handed_back.push((position, offset));
            }
        }
        writer.emitted
    }
}

struct Writer<'a> {
    data: &'a [u8],
    verdicts: &'a Verdicts<'a>,
    emitted: Emitted,
    scanner: Option<Worker<'a>>,
    id_scanner: Option<Worker<'a>>,
    /// The present line's strings and long integers, each with the key above it.
    values: Vec<(Range<usize>, Cow<'a, str>, Cow<'a, str>)>,
    /// For each list or object that is open: the key above it, and what its "value" goes by.
    contexts: Vec<(Cow<'a, str>, Cow<'a, str>)>,
}

impl<'a> Writer<'a> {
    fn record(&mut self, line: &'a [u8], fields: &Fields, row: usize, action: u8) -> Option<()> {
        let verdicts = self.verdicts;
        match action {
            DROP => {}
            KEEP => {
                if verdicts.id_scanner.is_some() {
                    self.harmless_id(&fields.id(self.data, row))?;
                }
                match verdicts.scanner {
                    Some(_) => self.scrub(line, fields)?,
                    None => self.emitted.output.extend_from_slice(line),
                }
                self.emitted.output.push(b'\n');
            }
            _ => self.withhold(fields, row, verdicts.endings.get(usize::from(action))?)?,
        }
        self.emitted.settled[usize::from(action)] += 1;
        Some(())
    }

    fn withhold(&mut self, fields: &Fields, row: usize, ending: &[u8]) -> Option<()> {
        let id = fields.id(self.data, row);
        let kind = fields.kind.text(self.data);
        let kind = kind.as_deref().unwrap_or(self.verdicts.default_kind);
        self.harmless_id(&id)?;
        self.harmless_id(kind)?;
        let output = &mut self.emitted.output;
        output.extend_from_slice(b"{\"id\":");
        string::write(output, &id);
        output.extend_from_slice(b",\"kind\":");
        string::write(output, kind);
        output.extend_from_slice(ending);
        Some(())
    }

    fn harmless_id(&mut self, text: &str) -> Option<()> {
        let scanner = self.id_scanner.as_mut();
        scanner
            .is_none_or(|scanner| scanner.is_harmless(text))
            .then_some(())
    }

    /// What a key means for the values under it. `None` if the key needs scrubbing.
    fn context(&mut self, key: Cow<'a, str>) -> Option<Cow<'a, str>> {
        let scanner = self.scanner.as_mut()?;
        scanner.is_harmless(&key).then_some(())?;
        Some(if scanner.context(&key).is_empty() {
            Cow::Borrowed("")
        } else {
            key
        })
    }

    fn scrub(&mut self, line: &'a [u8], fields: &Fields) -> Option<()> {
        let line = simdutf8::basic::from_utf8(line).ok()?;
        // Doubts first: once a value is counted, the record can no longer be handed back.
        self.collect_values(line)?;
        let scanner = self.scanner.as_mut()?;
        if fields.has_trace {
            let mut found = self
                .values
                .iter()
                .map(|(_, text, key)| scanner.scrub_in(key, text, &mut Tally::default()));
            found.all(|clean| clean.is_none()).then_some(())?;
        }
        let Emitted {
            output, scrubbed, ..
        } = &mut self.emitted;
        let mut copied = 0;
        for (token, text, key) in self.values.drain(..) {
            if let Some(clean) = scanner.scrub_in(&key, &text, scrubbed) {
                output.extend_from_slice(&line.as_bytes()[copied..token.start]);
                string::write(output, &clean);
                copied = token.end;
            }
        }
        output.extend_from_slice(&line.as_bytes()[copied..]);
        Some(())
    }

    /// Walks a line that is known to be valid JSON. `None` if a key needs scrubbing.
    fn collect_values(&mut self, line: &'a str) -> Option<()> {
        self.values.clear();
        self.contexts.clear();
        let bytes = line.as_bytes();
        let (mut at, mut key) = (0, Cow::Borrowed(""));
        let mut name_follows = false;
        while let Some(&byte) = bytes.get(at) {
            let start = at;
            at += 1;
            match byte {
                b'{' | b'[' => {
                    self.contexts.push((key.clone(), key.clone()));
                    name_follows = false;
                }
                b'}' | b']' => (key, name_follows) = (self.contexts.pop()?.0, false),
                b'"' => {
                    at = string::skip(bytes, start)?;
                    let text = string::text_of(&line[start + 1..at - 1])?;
                    if bytes[at..].trim_ascii_start().starts_with(b":") {
                        let is_value = holds_value(&text);
                        name_follows = holds_name(&text);
                        key = self.context(text)?;
                        if is_value {
                            key = self.contexts.last()?.1.clone();
                        }
                    } else {
                        if name_follows {
                            let is_context = !self.scanner.as_mut()?.context(&text).is_empty();
                            self.contexts.last_mut()?.1 =
                                if is_context { text.clone() } else { "".into() };
                        }
                        self.values.push((start..at, text, key.clone()));
                    }
                }
                b'-' | b'0'..=b'9' => {
                    let in_number = |byte: &&u8| b"0123456789.eE+-".contains(byte);
                    at += bytes[at..].iter().take_while(in_number).count();
                    if let Some(digits) = number_digits(&line[start..at]) {
                        self.values.push((start..at, digits, key.clone()));
                    }
                }
                _ => {}
            }
        }
        Some(())
    }
}

/// These two keys make a pair, as in `{"name": "DB_PASSWORD", "value": "..."}`.
pub fn holds_name(key: &str) -> bool {
    matches!(key, "name" | "Name" | "key" | "Key")
}

pub fn holds_value(key: &str) -> bool {
    matches!(key, "value" | "Value")
}

/// The digits of a whole number that is long enough to be scanned.
fn number_digits(token: &str) -> Option<Cow<'_, str>> {
    let digits = token.trim_start_matches('-');
    let whole = digits.bytes().take_while(u8::is_ascii_digit).count();
    if whole == digits.len() {
        return (whole >= 4).then_some(token.into());
    }
    let may_be_long = whole >= 8 || digits.contains(['e', 'E']);
    float_digits(may_be_long.then(|| token.parse().ok())??).map(Cow::Owned)
}

pub fn float_digits(float: f64) -> Option<String> {
    let is_long = float.fract() == 0.0 && (1e8..1e18).contains(&float.abs());
    is_long.then(|| (float as i64).to_string())
}
