//! The cheap first pass: the places where some rule is worth trying.
//!
//! Looking every offset up among hundreds of triggers would cost more than all the rest. So
//! a shift-or filter goes first, at one table lookup a byte however many triggers there are.
//! Its state has a byte for each place in a trigger, and in that a bit for each length of
//! trigger. The bit is clear while the pairs of bytes read so far could be the rest of such a
//! trigger, from that place on. The text is read backwards, so a hit falls on a trigger's start.

use foldhash::HashMap;

use super::Program;

const TRIGGER_BYTES: usize = 8;
/// The filter tells this many groups of bytes apart, which keeps its table in the L1 cache.
const CLASSES: usize = 64;
/// In place of a rule's number: something here may need folding.
const FOLD: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub rule: usize,
    pub at: usize,
}

impl Hit {
    pub fn is_rule(&self) -> bool {
        self.rule != FOLD
    }
}

pub struct Triggers {
    shape: [u8; 256],
    class: [u8; 256],
    /// For a byte's class and the next one's: the places and lengths that the pair rules out.
    ruled_out: Box<[[u64; CLASSES]; CLASSES]>,
    /// The state at the end of a text, which spaces are taken to follow.
    at_end: u64,
    /// For each length, the rules of each trigger.
    rules: [HashMap<u64, Vec<usize>>; TRIGGER_BYTES],
}

impl Triggers {
    pub fn new(program: &Program, fold_triggers: &[Vec<u8>]) -> Self {
        let of_rules = program.rules.iter().map(|rule| &rule.triggers[..]);
        let mut all: Vec<(usize, &[u8])> = (of_rules.enumerate())
            .chain([(FOLD, fold_triggers)])
            .flat_map(|(rule, triggers)| triggers.iter().map(move |each| (rule, &each[..])))
            .filter(|(_, trigger)| (1..=TRIGGER_BYTES).contains(&trigger.len()))
            .collect();
        all.sort_by_key(|(_, trigger)| (!trigger.is_ascii(), trigger.len()));

        let classes = classes(all.iter().flat_map(|(_, trigger)| trigger.iter().copied()));
        let class = |byte: u8| usize::from(classes[usize::from(byte)]);
        let mut ruled_out = Box::new([[0; CLASSES]; CLASSES]);
        let bit = |place: usize, length: usize| 1u64 << (8 * place + length - 1);
        let places = (1..=TRIGGER_BYTES).flat_map(|length| (0..length).map(move |at| (at, length)));
        ruled_out.fill([places.map(|(at, length)| bit(at, length)).sum(); CLASSES]);

        let mut rules: [HashMap<u64, Vec<usize>>; TRIGGER_BYTES] = Default::default();
        for (rule, trigger) in all {
            let length = trigger.len();
            for (place, &byte) in trigger.iter().enumerate() {
                let row = &mut ruled_out[class(byte)];
                let cells = match trigger.get(place + 1) {
                    Some(&next) => &mut row[class(next)..=class(next)],
                    None => &mut row[..],
                };
                cells
                    .iter_mut()
                    .for_each(|cell| *cell &= !bit(place, length));
            }
            let mut word = [0; TRIGGER_BYTES];
            word[..length].copy_from_slice(trigger);
            let word = u64::from_le_bytes(word);
            rules[length - 1].entry(word).or_default().push(rule);
        }
        let spaces = ruled_out[class(b' ')][class(b' ')];
        Self {
            shape: program.shape,
            class: program.shape.map(|byte| classes[usize::from(byte)]),
            at_end: (0..TRIGGER_BYTES).fold(0, |state, _| state >> 8 | spaces),
            ruled_out,
            rules,
        }
    }

    /// The hits, last first. Nothing is allocated if there are none.
    #[inline]
    pub fn find(&self, text: &[u8]) -> Vec<Hit> {
        let class = |byte: u8| usize::from(self.class[usize::from(byte)]) % CLASSES;
        let mut hits = Vec::new();
        let (mut state, mut next) = (self.at_end, class(b' '));
        for (at, &byte) in text.iter().enumerate().rev() {
            state = state >> 8 | self.ruled_out[class(byte)][next];
            next = class(byte);
            if state as u8 != u8::MAX {
                self.confirm(text, at, !state as u8, &mut hits);
            }
        }
        hits
    }

    #[inline(never)]
    fn confirm(&self, text: &[u8], at: usize, mut lengths: u8, hits: &mut Vec<Hit>) {
        if text[at].is_ascii_digit() && at > 0 && text[at - 1].is_ascii_digit() {
            return;
        }
        let mut word = [b' '; TRIGGER_BYTES];
        for (shaped, &byte) in word.iter_mut().zip(&text[at..]) {
            *shaped = self.shape[usize::from(byte)];
        }
        while lengths != 0 {
            let last = lengths.trailing_zeros() as usize;
            let trigger = u64::from_le_bytes(word) & u64::MAX >> (56 - 8 * last);
            if let Some(rules) = self.rules[last].get(&trigger) {
                hits.extend(rules.iter().map(|&rule| Hit { rule, at }));
            }
            lengths &= lengths - 1;
        }
    }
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
