//! The loops of a scan: finding the values in a chunk's clean nodes, and remembering fingerprints.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::chunk::{Chunk, Kind, as_text};
use super::emit::{LONG_LINE_BYTES, scrubbed};
use crate::scan::{Scanner, Tally};

const SLOW_PATH: i64 = -1;
const PARTS: usize = 64;
const TENANT_SHIFT: u32 = 8;

/// A node's position, and the hashes of its id and its text. An empty text has 0.
pub type Fingerprint = [u64; 3];
/// How many values of each kind a record has.
pub type Found = Vec<(String, usize)>;

/// See `phase_memory._kernels.pure.survey.Surveyed`.
#[derive(Default)]
pub struct Surveyed<'a> {
    pub alike: HashMap<(i64, Found), Vec<u32>>,
    pub expiries: Vec<(usize, Cow<'a, str>)>,
    pub fingerprints: Vec<Fingerprint>,
    pub slow_path: Vec<usize>,
}

pub fn fingerprint(position: usize, tenant: u64, id: &str, text: &str) -> Fingerprint {
    // Seeded at random, since fingerprints may be written to a temporary file.
    static STATE: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let hash = |is_text: bool, text: &str| STATE.hash_one((is_text, tenant, text));
    let of_text = if text.is_empty() { 0 } else { hash(true, text) };
    [position as u64, hash(false, id), of_text]
}

/// Each part has pairs of a mark and a hash. A mark is twice the record's position, plus 1 for a
/// text. See `phase_memory._kernels.pure.survey.fingerprints`.
pub fn in_parts(fingerprints: &[Fingerprint], start: u64) -> Vec<Vec<u8>> {
    let mut parts = vec![Vec::new(); PARTS];
    for &[position, id, text] in fingerprints {
        for (is_text, hash) in (0..).zip([id, text]).filter(|(_, hash)| *hash != 0) {
            // The middle bits choose the part, since a hash table uses the high and low ones.
            let part = &mut parts[(hash >> 32) as usize % PARTS];
            part.extend((2 * (start + position) + is_text).to_ne_bytes());
            part.extend(hash.to_ne_bytes());
        }
    }
    parts
}

impl Chunk {
    /// `doubtful` is sorted.
    pub fn survey<'a>(
        &self,
        data: &'a [u8],
        first_row: usize,
        groups: &[i64],
        doubtful: &[usize],
        scanner: Option<&Scanner>,
    ) -> Surveyed<'a> {
        let mut surveyed = Surveyed::default();
        let (Some(scanner), Some(values)) = (scanner, &self.values) else {
            surveyed.slow_path.extend(0..self.rows.len());
            return surveyed;
        };
        let (data, mut worker) = (as_text(data), scanner.worker(None));
        for (position, row) in self.rows.iter().enumerate() {
            let node = row.clean.and_then(|(kind, fields)| match kind {
                Kind::Node { policy_key } | Kind::Derived { policy_key, .. } => {
                    Some((*groups.get(policy_key as usize)?, fields))
                }
                Kind::Edge { .. } | Kind::Outlined { .. } => None,
            });
            let Some((group, fields)) = node.filter(|(group, fields)| {
                *group != SLOW_PATH
                    && !fields.has_unsafe_key
                    && row.line.range().len() < LONG_LINE_BYTES
                    && doubtful.binary_search(&position).is_err()
            }) else {
                surveyed.slow_path.push(position);
                continue;
            };
            let mut found = Found::new();
            if let Ok(in_scope) = u64::try_from(group) {
                let (mut tally, mut has_values) = (Tally::default(), false);
                let text = fields.text.text(data).unwrap_or_default();
                for value in &values[fields.values.range()] {
                    // Unescaping the text is a good part of the work, so it is done once.
                    let clean = if value.token.range() == fields.text.range() {
                        let context = value.context.text(data).unwrap_or_default();
                        worker.scrub_in(&context, &text, &mut tally)
                    } else {
                        scrubbed(&mut worker, data, value, &mut tally)
                    };
                    has_values |= clean.is_some();
                }
                if has_values {
                    found = scanner.counts(&tally);
                }
                let (tenant, id) = (
                    in_scope >> TENANT_SHIFT,
                    fields.id(data, first_row + position),
                );
                (surveyed.fingerprints).push(fingerprint(position, tenant, &id, &text));
                (surveyed.expiries).extend(fields.expiry.text(data).map(|time| (position, time)));
            }
            let alike = surveyed.alike.entry((group, found)).or_default();
            alike.push(position as u32);
        }
        surveyed
    }
}

#[derive(Default)]
pub struct Repeats(HashTable<u64>);

impl Repeats {
    /// The marks of the hashes that came before.
    pub fn add(&mut self, part: &[u8]) -> Vec<u64> {
        let mut repeats = Vec::new();
        for pair in part.as_chunks::<8>().0.as_chunks::<2>().0 {
            let [mark, hash] = pair.map(u64::from_ne_bytes);
            match self.0.entry(hash, |&other| other == hash, |&other| other) {
                Entry::Occupied(_) => repeats.push(mark),
                Entry::Vacant(place) => drop(place.insert(hash)),
            }
        }
        repeats
    }
}
