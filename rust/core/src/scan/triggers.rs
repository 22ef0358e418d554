//! The cheap first pass: the places where some rule is worth trying.
//!
//! Looking every offset up among hundreds of triggers would cost more than all the rest. So
//! a shift-or filter goes first, at one table lookup a byte however many triggers there are.
//! Byte `n` of its state has a bit for each length of trigger. The bit is clear while the pairs
//! of bytes just read could be such a trigger, but for its last `n` bytes.

use std::mem;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::Program;
use super::rescan::Scope;
use super::sieve::Sieve;

const TRIGGER_BYTES: usize = 8;

/// The state in which nothing has begun: byte `n` has the bits of the lengths above `n`.
const NOTHING: u64 = 0x80c0_e0f0_f8fc_feff;

/// Longer than it need be, or the letters of every row would compete for the same cache sets.
type Row = [u64; 256 + 8];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub at: usize,
    pub rule: usize,
}

struct Use {
    rule: usize,
    /// A bit for each byte of the trigger that must be a capital.
    capitals: u8,
}

pub struct Triggers {
    shape: [u8; 256],
    /// For a byte and the next: the bits of the state that the pair sets.
    ruled_out: Box<[Row; 256]>,
    not_behind: Vec<Vec<u8>>,
    /// For each length, the rules of each trigger.
    rules: [HashMap<u64, Vec<Use>>; TRIGGER_BYTES],
    /// Most of what passes the first filter is no trigger.
    sieve: Sieve,
    /// The rules for generated runs, with the least surprise and evidence that each needs.
    generated: Vec<(usize, (i32, i32))>,
    pub skips_ids: bool,
}

impl Triggers {
    pub fn new(program: &Program) -> Self {
        let mut table: Vec<Row> = vec![[NOTHING; _]; 256];
        let mut rules: [HashMap<u64, Vec<Use>>; TRIGGER_BYTES] = Default::default();
        let mut bytes_of: Vec<Vec<u8>> = vec![Vec::new(); 256];
        for (byte, &shape) in (0..=u8::MAX).zip(&program.shape) {
            bytes_of[usize::from(shape)].push(byte);
            if byte.is_ascii_uppercase() {
                bytes_of[usize::from(byte)].push(byte);
            }
        }
        let bytes_of = |shape: u8| bytes_of[usize::from(shape)].iter().map(|&b| usize::from(b));
        let mut sieve = Sieve::default();
        let mut begun = HashSet::default();
        for (number, rule) in program.rules.iter().enumerate() {
            let usable = |trigger: &&Vec<u8>| (1..=TRIGGER_BYTES).contains(&trigger.len());
            for trigger in rule.triggers.iter().filter(usable) {
                let last = trigger.len() - 1;
                let mut allow = |previous: usize, place: usize| {
                    let bit = 1 << (8 * (last - place) + last);
                    bytes_of(trigger[place]).for_each(|byte| table[previous][byte] &= !bit);
                };
                if begun.insert((trigger[0], last, &rule.not_behind)) {
                    (0..256)
                        .filter(|&byte| {
                            may_follow(program.shape[byte], trigger[0], &rule.not_behind)
                        })
                        .for_each(|previous| allow(previous, 0));
                }
                for place in 1..=last {
                    bytes_of(trigger[place - 1]).for_each(|previous| allow(previous, place));
                }
                let word = word(trigger.iter().map(u8::to_ascii_lowercase));
                sieve.insert(word);
                let capitals = capitals(trigger);
                rules[last].entry(word).or_default().push(Use {
                    rule: number,
                    capitals,
                });
            }
        }
        let not_behind = program.rules.iter().map(|rule| rule.not_behind.clone());
        let needs = program.rules.iter().map(|rule| rule.generated).enumerate();
        Self {
            generated: needs.filter_map(|(n, needs)| Some((n, needs?))).collect(),
            skips_ids: !program.rules.iter().any(|rule| rule.in_ids),
            shape: program.shape,
            ruled_out: table.try_into().expect("a row for each byte"),
            not_behind: not_behind.collect(),
            rules,
            sieve,
        }
    }

    /// Whether a generated run can change what is found.
    pub fn minds_runs(&self) -> bool {
        self.skips_ids || !self.generated.is_empty()
    }

    /// The rules to try on a generated run.
    pub fn content_with(&self, surprise: i32, evidence: i32) -> impl Iterator<Item = usize> {
        let rules = self.generated.iter();
        rules.filter_map(move |&(rule, least)| {
            (surprise >= least.0 && evidence >= least.1).then_some(rule)
        })
    }

    /// Adds the hits of `text[part]`, or only those that lie in a scope.
    #[inline]
    pub fn find_in(
        &self,
        text: &[u8],
        part: Range<usize>,
        scope: Option<&Scope>,
        hits: &mut Vec<Hit>,
    ) {
        let Some(scope) = scope else {
            return self.find(&text[part.clone()], part.start, hits);
        };
        for wanted in scope.within(part.clone()) {
            let start = wanted.start.saturating_sub(1).max(part.start);
            let end = (wanted.end + TRIGGER_BYTES).min(part.end);
            let known = hits.len();
            self.find(&text[start..end], start, hits);
            hits.extract_if(known.., |hit| !wanted.contains(&hit.at))
                .count();
        }
    }

    /// Adds the hits of a text that starts at `offset`. A space is taken to lie at either end.
    #[inline]
    pub fn find(&self, text: &[u8], offset: usize, hits: &mut Vec<Hit>) {
        let (known, table) = (hits.len(), &*self.ruled_out);
        let (mut state, mut previous) = (NOTHING >> 8, b' ');
        // Eight steps at once, which do not wait for each other: a byte of the result for each.
        let mut ends_in = |block: &[u8; 8]| {
            let steps = (0..8).map(|at| {
                let row = &table[usize::from(mem::replace(&mut previous, block[at]))];
                u128::from(row[usize::from(block[at])]) << (8 * at)
            });
            let steps = steps.fold(0, |all, step| all | step);
            !(mem::replace(&mut state, (steps >> 64) as u64) | steps as u64)
        };
        let (blocks, rest) = text.as_chunks::<8>();
        for first in (0..=blocks.len()).step_by(64) {
            // Few branches depend on the text here, since each wrong guess costs a block's time.
            let batch = &blocks[first..blocks.len().min(first + 64)];
            let (mut ends, mut marked) = ([0; 64], 0_u64);
            for (place, (ends, block)) in ends.iter_mut().zip(batch).enumerate() {
                *ends = ends_in(block);
                marked |= u64::from(*ends != 0) << place;
            }
            if let Some(ends) = ends.get_mut(batch.len()) {
                *ends = ends_in(&last_block(text)) & u64::MAX >> (56 - 8 * rest.len());
                marked |= u64::from(*ends != 0) << batch.len();
            }
            // Each bit of `ends` is a length of trigger, in the byte at which it may end.
            while marked != 0 {
                let place = marked.trailing_zeros() as usize;
                let bit = ends[place].trailing_zeros() as usize;
                ends[place] &= ends[place] - 1;
                marked ^= u64::from(ends[place] == 0) << place;
                self.confirm(text, 8 * (first + place) + bit / 8 + 1, bit % 8, hits);
            }
        }
        hits[known..].iter_mut().for_each(|hit| hit.at += offset);
    }

    #[inline(always)]
    fn confirm(&self, text: &[u8], end: usize, last: usize, hits: &mut Vec<Hit>) {
        let shaped = |byte: &u8| self.shape[usize::from(*byte)];
        let shape = |at: usize| text.get(at).map_or(b' ', shaped);
        let shapes = match text
            .get(..end)
            .and_then(<[u8]>::last_chunk::<TRIGGER_BYTES>)
        {
            Some(bytes) => word(bytes.iter().map(shaped)),
            None => word((end.saturating_sub(TRIGGER_BYTES)..end).map(shape)),
        };
        let (at, word) = (end - 1 - last, shapes & u64::MAX >> (56 - 8 * last));
        if self.sieve.may_hold(word)
            && let Some(rules) = self.rules[last].get(&word)
            && at < text.len()
        {
            let (previous, first) = (shape(at.wrapping_sub(1)), shape(at));
            let capitals = capitals(&text[at..end.min(text.len())]);
            let counts = |each: &&Use| {
                each.capitals & !capitals == 0
                    && may_follow(previous, first, &self.not_behind[each.rule])
            };
            hits.extend(rules.iter().filter(counts).map(|each| Hit {
                rule: each.rule,
                at,
            }));
        }
    }
}

/// The bytes after the last whole block, and then spaces.
#[inline]
fn last_block(text: &[u8]) -> [u8; 8] {
    let Some(last) = text.last_chunk() else {
        return std::array::from_fn(|at| *text.get(at).unwrap_or(&b' '));
    };
    let spaces = u128::from(u64::from_le_bytes([b' '; 8])) << 64;
    let padded = u128::from(u64::from_le_bytes(*last)) | spaces;
    ((padded >> (64 - 8 * (text.len() % 8))) as u64).to_le_bytes()
}

fn may_follow(previous: u8, first: u8, not_behind: &[u8]) -> bool {
    (previous, first) != (b'0', b'0') && !not_behind.contains(&previous)
}

fn capitals(bytes: &[u8]) -> u8 {
    let push = |bits: u8, byte: &u8| bits << 1 | u8::from(byte.is_ascii_uppercase());
    bytes.iter().rev().fold(0, push)
}

fn word(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0, |word, byte| word << 8 | u64::from(byte))
}
