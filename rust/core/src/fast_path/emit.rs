//! Writing a chunk out: kept lines scrubbed, withheld ones as redacted records.

use std::borrow::Cow;
use std::ops::Range;

use super::chunk::{Chunk, Fields, Kind, Span, Value, as_text};
use super::directory::sources;
use super::naming::Naming;
use crate::json::string;
use crate::scan::{Scanner, Tally, Worker};

pub(super) const KEEP: u8 = 0;
const DROP: u8 = 254;
pub(super) const SLOW_PATH: u8 = 255;
/// A longer line is scrubbed from Python, where Ctrl-C can stop it.
pub(super) const LONG_LINE_BYTES: usize = 1 << 20;

/// What Python decided. See `phase_memory._kernels.pure.fast_path.Chunk.emit`.
pub struct Verdicts<'a> {
    pub default_kind: &'a str,
    /// By policy key.
    pub actions: &'a [u8],
    /// For the derived records, in order.
    pub derived_actions: &'a [u8],
    /// For the edges, in order.
    pub edge_actions: &'a [u8],
    /// By action, the JSON that follows a withheld record's id and kind. An action that has no
    /// ending leaves its records to the slow path.
    pub endings: &'a [&'a [u8]],
    /// In order, the positions of records that take the slow path whatever their action.
    pub excluded: &'a [usize],
    pub naming: &'a Naming<'a>,
    pub scanner: Option<&'a Scanner>,
    pub id_scanner: Option<&'a Scanner>,
}

#[derive(Default)]
pub struct Emitted {
    pub output: Vec<u8>,
    /// Each record left to the slow path: its position, and its offset in `output`.
    pub slow_path: Vec<(usize, usize)>,
    /// How many nodes each action was applied to.
    pub settled: Vec<usize>,
    pub edges_kept: usize,
    pub scrubbed: Tally,
}

impl Chunk {
    /// The id or name of each clean record and those that it refers to, with its position.
    pub fn handles<'a>(&'a self, data: &'a [u8], first_row: usize) -> Vec<(usize, Cow<'a, str>)> {
        let (text, mut handles) = (as_text(data), Vec::new());
        for (position, row) in self.rows.iter().enumerate() {
            let Some((kind, fields)) = row.clean else {
                continue;
            };
            let mut add = |handle| handles.push((position, handle));
            match kind {
                Kind::Edge { ends, .. } => ends
                    .iter()
                    .filter_map(|it| it.text(text))
                    .for_each(&mut add),
                _ => add(fields.id(text, first_row + position)),
            }
            if let Kind::Derived { lineage, .. } = kind {
                let ids = sources(self.others.draft_of(lineage));
                ids.into_iter().flatten().for_each(add);
            }
        }
        handles
    }

    pub fn emit(&self, data: &[u8], first_row: usize, verdicts: &Verdicts) -> Emitted {
        let mut writer = Writer {
            data: as_text(data),
            verdicts,
            emitted: Emitted {
                output: Vec::with_capacity(data.len() + 1),
                settled: vec![0; 256],
                ..Emitted::default()
            },
            scanner: verdicts.scanner.map(|scanner| scanner.worker(None)),
            id_scanner: verdicts.id_scanner.map(|scanner| scanner.worker(None)),
            values: self.values.as_deref().map(Vec::as_slice),
        };
        let mut derived_actions = verdicts.derived_actions.iter();
        let mut edge_actions = verdicts.edge_actions.iter();
        let mut taken = vec![SLOW_PATH; self.rows.len()];
        for (position, row) in self.rows.iter().enumerate() {
            let offset = writer.emitted.output.len();
            let written = row.clean.and_then(|(kind, fields)| {
                let action = *match (row.leader, kind) {
                    (Some(leader), _) => taken.get(leader as usize),
                    (_, Kind::Node { policy_key } | Kind::Outlined { policy_key }) => {
                        verdicts.actions.get(policy_key as usize)
                    }
                    (_, Kind::Derived { .. }) => derived_actions.next(),
                    (_, Kind::Edge { .. }) => edge_actions.next(),
                }?;
                taken[position] = action;
                (verdicts.excluded.binary_search(&position).is_err()).then_some(())?;
                writer.record(row.line, (kind, &fields), first_row + position, action)?;
                match kind {
                    Kind::Edge { .. } => writer.emitted.edges_kept += usize::from(action == KEEP),
                    _ => writer.emitted.settled[usize::from(action)] += 1,
                }
                Some(())
            });
            if written.is_none() {
                writer.emitted.output.truncate(offset);
                writer.emitted.slow_path.push((position, offset));
            }
        }
        writer.emitted
    }
}

struct Writer<'a> {
    data: &'a str,
    verdicts: &'a Verdicts<'a>,
    emitted: Emitted,
    scanner: Option<Worker<'a>>,
    id_scanner: Option<Worker<'a>>,
    values: Option<&'a [Value]>,
}

impl<'a> Writer<'a> {
    fn record(
        &mut self,
        line: Span,
        (kind, fields): (Kind, &Fields),
        row: usize,
        action: u8,
    ) -> Option<()> {
        let verdicts = self.verdicts;
        match action {
            DROP => {}
            KEEP => {
                if verdicts.id_scanner.is_some() {
                    self.harmless_id(&fields.id(self.data, row))?;
                }
                match verdicts.scanner {
                    Some(_) => self.scrub(line, fields)?,
                    None => self.copy(line.range()),
                }
                self.emitted.output.push(b'\n');
            }
            _ => {
                let ending = verdicts.endings.get(usize::from(action))?;
                let id = fields.id(self.data, row);
                if let Kind::Outlined { policy_key } = kind {
                    let named = verdicts.naming.of(policy_key)?;
                    return self.withhold(&verdicts.naming.id(named.path, &id), named.kind, ending);
                }
                // A classifier may have matched on the kind itself, so it is not shown.
                let kind = fields.kind.text(self.data).filter(|_| !fields.is_labelled);
                self.withhold(
                    &id,
                    kind.as_deref().unwrap_or(verdicts.default_kind),
                    ending,
                )?;
            }
        }
        Some(())
    }

    fn withhold(&mut self, id: &str, kind: &str, ending: &[u8]) -> Option<()> {
        self.harmless_id(id)?;
        self.harmless_id(kind)?;
        let output = &mut self.emitted.output;
        output.extend_from_slice(b"{\"id\":");
        string::write(output, id);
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

    fn copy(&mut self, range: Range<usize>) {
        let bytes = &self.data.as_bytes()[range];
        self.emitted.output.extend_from_slice(bytes);
    }

    fn scrub(&mut self, line: Span, fields: &Fields) -> Option<()> {
        let values = &self.values.filter(|_| !fields.has_unsafe_key)?[fields.values.range()];
        (line.range().len() < LONG_LINE_BYTES).then_some(())?;
        let offset = self.emitted.output.len();
        let Range { mut start, end } = line.range();
        for value in values {
            let (scanner, tally) = (self.scanner.as_mut()?, &mut self.emitted.scrubbed);
            if let Some(clean) = scrubbed(scanner, self.data, value, tally) {
                self.copy(start..value.token.range().start);
                string::write(&mut self.emitted.output, &clean);
                start = value.token.range().end;
            }
        }
        self.copy(start..end);
        let is_changed = start != line.range().start;
        let (scanner, written) = (self.scanner.as_mut()?, &self.emitted.output[offset..]);
        if is_changed && (fields.is_labelled || scanner.may_hold_derived(written)) {
            // Python must write this one, to add its labels or blank its derived fields. It will
            // count the scrubbed values too, so our count of them is taken back.
            let mut counted = Tally::default();
            for value in values {
                scrubbed(scanner, self.data, value, &mut counted);
            }
            self.emitted.scrubbed.retract(&counted);
            return None;
        }
        Some(())
    }
}

/// What takes a value's place, if it has something to scrub.
#[inline]
pub(super) fn scrubbed(
    scanner: &mut Worker,
    data: &str,
    value: &Value,
    tally: &mut Tally,
) -> Option<String> {
    let text = value.text(data)?;
    let context = value.context.text(data).unwrap_or(Cow::Borrowed(""));
    scanner.scrub_in(&context, &text, tally)
}
