//! The cheap first pass: the places where some rule is worth trying.
//!
//! Looking every offset up among hundreds of triggers would cost more than all the rest. So
//! a shift-or filter goes first, at one table lookup a byte however many triggers there are.
//! Byte `n` of its state has a bit for each length of trigger. The bit is clear while the pairs
//! of bytes just read could be such a trigger, but for its last `n` bytes.

use std::mem;

use foldhash::HashMap;

use super::Program;

const TRIGGER_BYTES: usize = 8;

/// The state in which nothing has begun: byte `n` has the bits of the lengths above `n`.
const NOTHING: u64 = 0x80c0_e0f0_f8fc_feff;

/// Longer than it need be, or the letters of every row would compete for the same cache sets.
type Row = [u64; 256 + 8];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub rule: usize,
    pub at: usize,
}

pub struct Triggers {
    shape: [u8; 256],
    /// For a byte and the next: the bits of the state that the pair sets.
    ruled_out: Box<[Row; 256]>,
    not_behind: Vec<Vec<u8>>,
    /// For each length, the rules of each trigger.
    rules: [HashMap<u64, Vec<usize>>; TRIGGER_BYTES],
}

impl Triggers {
    pub fn new(program: &Program) -> Self {
        let mut table: Vec<Row> = vec![[NOTHING; _]; 256];
        let mut rules: [HashMap<u64, Vec<usize>>; TRIGGER_BYTES] = Default::default();
        for (number, rule) in program.rules.iter().enumerate() {
            let usable = |trigger: &&Vec<u8>| (1..=TRIGGER_BYTES).contains(&trigger.len());
            for trigger in rule.triggers.iter().filter(usable) {
                let last = trigger.len() - 1;
                let mut allow = |previous: u8, place: usize| {
                    let bit = 1 << (8 * (last - place) + last);
                    table[usize::from(previous)][usize::from(trigger[place])] &= !bit;
                };
                (0..=u8::MAX)
                    .filter(|&previous| may_follow(previous, trigger[0], &rule.not_behind))
                    .for_each(|previous| allow(previous, 0));
                (1..=last).for_each(|place| allow(trigger[place - 1], place));
                let word = word(trigger.iter().copied());
                rules[last].entry(word).or_default().push(number);
            }
        }
        // So far the table knows shapes. Each pair of bytes gets the entry of its shapes.
        let shape = program.shape.map(usize::from);
        for (first, second) in (0..256).flat_map(|first| (0..256).map(move |next| (first, next))) {
            table[first][second] = table[shape[first]][shape[second]];
        }
        let not_behind = program.rules.iter().map(|rule| rule.not_behind.clone());
        Self {
            shape: program.shape,
            ruled_out: table.try_into().expect("a row for each byte"),
            not_behind: not_behind.collect(),
            rules,
        }
    }

    /// Nothing is allocated if there are no hits. A space is taken to lie at either end.
    #[inline]
    pub fn find(&self, text: &[u8]) -> Vec<Hit> {
        let (mut hits, table) = (Vec::new(), &*self.ruled_out);
        let (mut state, mut previous) = (NOTHING >> 8, b' ');
        let mut entry = |byte: u8| {
            let row = &table[usize::from(mem::replace(&mut previous, byte))];
            row[usize::from(byte)]
        };
        // Eight steps at once, which do not wait for each other: a byte of `ends` for each.
        let (blocks, rest) = text.as_chunks::<8>();
        for (number, block) in blocks.iter().enumerate() {
            let steps = (0..8).map(|at| u128::from(entry(block[at])) << (8 * at));
            let steps = steps.fold(0, |all, step| all | step);
            let mut ends = !(state | steps as u64);
            state = (steps >> 64) as u64;
            while ends != 0 {
                let at = ends.trailing_zeros() as usize / 8;
                self.confirm(
                    text,
                    8 * number + at + 1,
                    (ends >> (8 * at)) as u8,
                    &mut hits,
                );
                ends &= !(0xff << (8 * at));
            }
        }
        let mut step = |byte: u8, end: usize| {
            state |= entry(byte);
            if state as u8 != u8::MAX {
                self.confirm(text, end, !state as u8, &mut hits);
            }
            state >>= 8;
        };
        for (at, &byte) in rest.iter().enumerate() {
            step(byte, 8 * blocks.len() + at + 1);
        }
        step(b' ', text.len() + 1);
        hits
    }

    #[cold]
    fn confirm(&self, text: &[u8], end: usize, mut lengths: u8, hits: &mut Vec<Hit>) {
        let shaped = |byte: &u8| self.shape[usize::from(*byte)];
        let shape = |at: usize| text.get(at).map_or(b' ', shaped);
        let shapes = match text
            .get(..end)
            .and_then(<[u8]>::last_chunk::<TRIGGER_BYTES>)
        {
            Some(bytes) => word(bytes.iter().map(shaped)),
            None => word((end.saturating_sub(TRIGGER_BYTES)..end).map(shape)),
        };
        while lengths != 0 {
            let last = lengths.trailing_zeros() as usize;
            lengths &= lengths - 1;
            let at = end - 1 - last;
            if let Some(rules) = self.rules[last].get(&(shapes & u64::MAX >> (56 - 8 * last)))
                && at < text.len()
            {
                let (previous, first) = (shape(at.wrapping_sub(1)), shape(at));
                let counts = |rule: &&usize| may_follow(previous, first, &self.not_behind[**rule]);
                hits.extend(rules.iter().filter(counts).map(|&rule| Hit { rule, at }));
            }
        }
    }
}

fn may_follow(previous: u8, first: u8, not_behind: &[u8]) -> bool {
    (previous, first) != (b'0', b'0') && !not_behind.contains(&previous)
}

fn word(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0, |word, byte| word << 8 | u64::from(byte))
}
