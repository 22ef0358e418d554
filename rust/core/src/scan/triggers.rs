//! The cheap first pass: the places where some rule is worth trying.
//!
//! Looking every offset up among hundreds of triggers would cost more than all the rest. So
//! a shift-or filter goes first, at one table lookup a byte however many triggers there are.
//! Byte `n` of its state has a bit for each length of trigger. The bit is clear while the pairs
//! of bytes just read could be such a trigger, but for its last `n` bytes.

use foldhash::HashMap;

use super::Program;

const TRIGGER_BYTES: usize = 8;
/// The filter tells this many groups of bytes apart, which keeps its table in the L1 cache.
const CLASSES: usize = 64;
/// The state in which nothing has begun: byte `n` has the bits of the lengths above `n`.
const NOTHING: u64 = 0x80c0_e0f0_f8fc_feff;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub rule: usize,
    pub at: usize,
}

pub struct Triggers {
    shape: [u8; 256],
    class: [u8; 256],
    /// For a byte's class and the previous one's: the bits of the state that the pair sets.
    ruled_out: Box<[[u64; CLASSES]; CLASSES]>,
    not_behind: Vec<Vec<u8>>,
    /// For each length, the rules of each trigger.
    rules: [HashMap<u64, Vec<usize>>; TRIGGER_BYTES],
}

impl Triggers {
    pub fn new(program: &Program) -> Self {
        let mut all: Vec<(usize, &[u8])> = (program.rules.iter().enumerate())
            .flat_map(|(number, rule)| rule.triggers.iter().map(move |each| (number, &each[..])))
            .filter(|(_, trigger)| (1..=TRIGGER_BYTES).contains(&trigger.len()))
            .collect();
        all.sort_by_key(|(_, trigger)| (!trigger.is_ascii(), trigger.len()));

        let classes = classes(all.iter().flat_map(|(_, trigger)| trigger.iter().copied()));
        let class = |byte: u8| usize::from(classes[usize::from(byte)]);
        let not_behind = program.rules.iter().map(|rule| rule.not_behind.clone());
        let not_behind: Vec<_> = not_behind.collect();
        let mut ruled_out = Box::new([[NOTHING; CLASSES]; CLASSES]);
        let mut rules: [HashMap<u64, Vec<usize>>; TRIGGER_BYTES] = Default::default();
        for (rule, trigger) in all {
            let last = trigger.len() - 1;
            for (place, &byte) in trigger.iter().enumerate() {
                let bit = 1 << (8 * (last - place) + last);
                let mut allow = |previous: usize| ruled_out[class(byte)][previous] &= !bit;
                match trigger[..place].last() {
                    Some(&previous) => allow(class(previous)),
                    None => (0..=u8::MAX)
                        .filter(|&previous| may_follow(previous, byte, &not_behind[rule]))
                        .map(class)
                        .for_each(allow),
                }
            }
            let word = word(trigger.iter().copied());
            rules[last].entry(word).or_default().push(rule);
        }
        Self {
            shape: program.shape,
            class: program.shape.map(|byte| classes[usize::from(byte)]),
            ruled_out,
            not_behind,
            rules,
        }
    }

    /// The hits, by where they end. Nothing is allocated if there are none.
    #[inline]
    pub fn find(&self, text: &[u8]) -> Vec<Hit> {
        let mut hits = Vec::new();
        let (mut state, mut previous) = (NOTHING, 0);
        let mut read = |byte: u8, end: usize| {
            let class = usize::from(self.class[usize::from(byte)]) % CLASSES;
            state = state >> 8 | self.ruled_out[class][previous];
            previous = class;
            if state as u8 != u8::MAX {
                self.confirm(text, end, !state as u8, &mut hits);
            }
        };
        let (blocks, rest) = text.as_chunks::<8>();
        for (number, block) in blocks.iter().enumerate() {
            (0..8).for_each(|at| read(block[at], 8 * number + at + 1));
        }
        for (at, &byte) in rest.iter().enumerate() {
            read(byte, 8 * blocks.len() + at + 1);
        }
        read(b' ', text.len() + 1);
        hits
    }

    #[cold]
    fn confirm(&self, text: &[u8], end: usize, mut lengths: u8, hits: &mut Vec<Hit>) {
        let shape = |at: usize| {
            text.get(at)
                .map_or(b' ', |&byte| self.shape[usize::from(byte)])
        };
        let shapes =
            word((0..TRIGGER_BYTES).map(|at| shape((end + at).wrapping_sub(TRIGGER_BYTES))));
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

/// A class for each byte in use, while they last; then the last few are shared. Others get 0.
fn classes(bytes: impl Iterator<Item = u8>) -> [u8; 256] {
    const SHARED: usize = 12;
    let (mut classes, mut next) = ([0; 256], 1);
    for byte in bytes.map(usize::from) {
        if classes[byte] == 0 {
            classes[byte] = next as u8;
            next = if next + 1 < CLASSES {
                next + 1
            } else {
                CLASSES - SHARED
            };
        }
    }
    classes
}
