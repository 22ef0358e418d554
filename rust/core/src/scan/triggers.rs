//! The cheap first pass: the places where some rule is worth trying.
//!
//! Looking every offset up among hundreds of triggers would cost more than all the rest. So
//! a shift-or filter goes first, at one table lookup a byte however many triggers there are.
//! Byte `n` of its state has a bit for each length of trigger. The bit is clear while the pairs
//! of bytes just read could be such a trigger, but for its last `n` bytes.

use std::mem;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use wide::u64x2;

use super::Program;
use super::bloom::BloomFilter;
use super::generated::ID_SURPRISE;
use super::rescan::Scope;

const TRIGGER_BYTES: usize = 8;
const BLOCK: usize = 16;
/// So many blocks are filtered before any trigger in them is confirmed.
const BATCH: usize = 16;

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
    filter: BloomFilter,
    /// The rules for generated runs, with the least surprise and evidence that each needs.
    /// They are sorted by the evidence.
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
        let mut filter = BloomFilter::default();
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
                filter.insert(word);
                let capitals = capitals(trigger);
                rules[last].entry(word).or_default().push(Use {
                    rule: number,
                    capitals,
                });
            }
        }
        let not_behind = program.rules.iter().map(|rule| rule.not_behind.clone());
        let needs = program.rules.iter().map(|rule| rule.generated).enumerate();
        let mut generated: Vec<_> = needs.filter_map(|(n, needs)| Some((n, needs?))).collect();
        generated.sort_by_key(|&(_, (_, evidence))| evidence);
        Self {
            generated,
            skips_ids: !program.rules.iter().any(|rule| rule.in_ids),
            shape: program.shape,
            ruled_out: table.try_into().expect("a row for each byte"),
            not_behind: not_behind.collect(),
            rules,
            filter,
        }
    }

    /// Whether a generated run can change what is found.
    pub fn minds_runs(&self) -> bool {
        self.skips_ids || !self.generated.is_empty()
    }

    /// Whether an id is left alone unless a word speaks for it.
    pub fn spares_bare_ids(&self) -> bool {
        self.skips_ids && self.content_with(ID_SURPRISE, 0).next().is_none()
    }

    /// The rules to try on a generated run.
    pub fn content_with(&self, surprise: i32, evidence: i32) -> impl Iterator<Item = usize> {
        (self.generated.iter())
            .take_while(move |(_, least)| evidence >= least.1)
            .filter_map(move |&(rule, least)| (surprise >= least.0).then_some(rule))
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
        let known = hits.len();
        let mut filter = Filter {
            ruled_out: &self.ruled_out,
            state: NOTHING >> 8,
            previous: b' ',
        };
        let (blocks, rest) = text.as_chunks::<BLOCK>();
        let mut first = 0;
        while first <= blocks.len() {
            // Few branches depend on the text here, since each wrong guess costs a block's time.
            let batch = &blocks[first..blocks.len().min(first + BATCH)];
            let (mut ends, mut marked) = ([[0; 2]; BATCH], 0_u64);
            let marks = |[low, high]: [u64; 2]| u64::from(low != 0) | u64::from(high != 0) << 1;
            for (place, (ends, block)) in ends.iter_mut().zip(batch).enumerate() {
                *ends = filter.ends_in(block);
                marked |= marks(*ends) << (2 * place);
            }
            if let Some(ends) = ends.get_mut(batch.len()) {
                let [low, high] = filter.ends_in(&last_block(text));
                let wanted = u128::MAX >> (8 * (BLOCK - 1 - rest.len()));
                *ends = [low & wanted as u64, high & (wanted >> 64) as u64];
                marked |= marks(*ends) << (2 * batch.len());
            }
            let ends = ends.as_flattened_mut();
            // Each bit of `ends` is a length of trigger, in the byte at which it may end.
            while marked != 0 {
                let place = marked.trailing_zeros() as usize;
                let bit = ends[place].trailing_zeros() as usize;
                ends[place] &= ends[place] - 1;
                marked ^= u64::from(ends[place] == 0) << place;
                self.confirm(text, BLOCK * first + 8 * place + bit / 8 + 1, bit % 8, hits);
            }
            first += BATCH;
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
        if self.filter.may_hold(word)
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

/// The shift-or filter, part of the way through a text.
struct Filter<'a> {
    ruled_out: &'a [Row; 256],
    state: u64,
    previous: u8,
}

impl Filter<'_> {
    /// A step for each byte, and a byte of the result for each step. The steps do not wait for
    /// each other, and each half of the block has a lane of its own.
    #[inline(always)]
    fn ends_in(&mut self, block: &[u8; BLOCK]) -> [u64; 2] {
        let step = |at: usize| {
            let previous = at.checked_sub(1).map_or(self.previous, |at| block[at]);
            self.ruled_out[usize::from(previous)][usize::from(block[at])]
        };
        let (mut own, mut carried) = (u64x2::from_array([step(0), step(8)]), u64x2::splat(0));
        for at in 1..8 {
            let steps = u64x2::from_array([step(at), step(at + 8)]);
            carried = (carried | steps) >> 8_u32;
            own |= steps << (8 * at as u32);
        }
        let (own, carried) = (own.to_array(), carried.to_array());
        self.previous = block[BLOCK - 1];
        let state = mem::replace(&mut self.state, carried[1]);
        [!(state | own[0]), !(carried[0] | own[1])]
    }
}

/// The bytes after the last whole block, and then spaces.
#[inline(never)] // or it is taken apart into more bytes than there are registers
fn last_block(text: &[u8]) -> [u8; BLOCK] {
    let mut block = [b' '; BLOCK];
    let Some(last) = text.last_chunk() else {
        block[..text.len()].copy_from_slice(text);
        return block;
    };
    let bits = 8 * (text.len() % BLOCK) as u32;
    let rest = u128::from_le_bytes(*last).unbounded_shr(128 - bits);
    (rest | u128::from_le_bytes(block) << bits).to_le_bytes()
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
