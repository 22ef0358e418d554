//! An automaton that is built as it runs, and that can tell where a match's groups lie.
//!
//! The lazy automaton of `regex-automata` forgets groups, and its engines that keep them take
//! a microsecond for each match. Here a state is a list of threads, in the order in which
//! a backtracking matcher would try them, and each step remembers which thread came from which.
//! So the groups are read off by walking a match's steps backwards.

use foldhash::{HashMap, HashSet};
use regex_automata::nfa::thompson::{NFA, State};
use regex_automata::util::look::Look;
use regex_automata::util::primitives::StateID;

// A step is the row of the next state, with these flags.
/// The bytes before this step's are a match.
const MATCH: u32 = 1 << 31;
const DEAD: u32 = 1 << 30;
const UNKNOWN: u32 = 1 << 29;

/// Above this many steps and threads, an automaton starts afresh before its next run.
const CAPACITY: usize = 1 << 19;
const NO_GROUP: u16 = u16::MAX;

/// The thread that another came from, and the first groups that opened and closed on the way.
#[derive(Clone, Copy)]
struct Origin {
    thread: u32,
    opened: u16,
    closed: u16,
}

pub struct Automaton {
    nfa: NFA,
    classes: [u8; 256],
    /// One column for each class of bytes, and a last one for the end of the text.
    columns: usize,
    steps: Vec<u32>,
    states: Vec<Vec<StateID>>,
    rows: HashMap<Vec<StateID>, u32>,
    /// For each step, where its threads start in `origins`. That of its match comes just before.
    first_origin: Vec<u32>,
    origins: Vec<Origin>,
    trail: Vec<u32>,
}

impl Automaton {
    pub fn new(nfa: NFA) -> Self {
        let mut automaton = Self {
            classes: std::array::from_fn(|byte| nfa.byte_classes().get(byte as u8)),
            columns: nfa.byte_classes().alphabet_len(),
            steps: Vec::new(),
            states: Vec::new(),
            rows: HashMap::default(),
            first_origin: Vec::new(),
            origins: Vec::new(),
            trail: Vec::new(),
            nfa,
        };
        automaton.row(vec![automaton.nfa.start_anchored()]);
        automaton
    }

    /// How many of the bytes match. With `EARLIEST`, any match will do.
    /// `total` grows by how many it took to tell.
    #[inline(always)]
    pub fn run<const EARLIEST: bool>(
        &mut self,
        bytes: impl Iterator<Item = u8>,
        total: &mut usize,
    ) -> Option<usize> {
        if self.steps.len() + self.origins.len() > CAPACITY {
            self.start_afresh();
        }
        let (mut row, mut read, mut end) = (0, 0, None);
        let mut steps = self.steps.as_slice();
        for byte in bytes {
            let place = row as usize + usize::from(self.classes[usize::from(byte)]);
            row = steps[place];
            // One comparison serves for all the flags, which few steps have.
            if row >= UNKNOWN {
                if row == UNKNOWN {
                    self.learn(place, Some(byte));
                    steps = &self.steps;
                    row = steps[place];
                }
                end = if row >= MATCH { Some(read) } else { end };
                if row & DEAD != 0 || EARLIEST && row >= MATCH {
                    *total += read + 1;
                    return end;
                }
                row &= !MATCH;
            }
            read += 1;
        }
        *total += read + 1;
        (self.step(row, None).1 >= MATCH).then_some(read).or(end)
    }

    /// The first group that took part in the match that `run` has just found.
    pub fn group(&mut self, text: &[u8], end: usize) -> Option<(usize, usize)> {
        if self.nfa.group_info().all_group_len() == 1 {
            return None;
        }
        self.trail.clear();
        let mut row = 0;
        for at in 0..=end {
            let (place, next) = self.step(row, text.get(at).copied());
            self.trail.push(self.first_origin[place]);
            row = next & !MATCH;
        }
        let (mut start, mut stop) = ((NO_GROUP, 0), (NO_GROUP, 0));
        let mut thread = u32::MAX; // wraps round to the match
        for (at, first) in self.trail.iter().enumerate().rev() {
            let origin = self.origins[first.wrapping_add(thread) as usize];
            start = if origin.opened < start.0 {
                (origin.opened, at)
            } else {
                start
            };
            stop = if origin.closed < stop.0 {
                (origin.closed, at)
            } else {
                stop
            };
            thread = origin.thread;
        }
        (start.0 != NO_GROUP).then_some((start.1, stop.1))
    }

    /// The place of a step in `steps`, and the step.
    #[inline(always)]
    fn step(&mut self, row: u32, byte: Option<u8>) -> (usize, u32) {
        let class = byte.map(|byte| usize::from(self.classes[usize::from(byte)]));
        let place = row as usize + class.unwrap_or(self.columns - 1);
        if self.steps[place] == UNKNOWN {
            self.learn(place, byte);
        }
        (place, self.steps[place])
    }

    #[cold]
    fn start_afresh(&mut self) {
        *self = Self::new(self.nfa.clone());
    }

    #[cold]
    fn learn(&mut self, place: usize, byte: Option<u8>) {
        let from = |thread| Origin {
            thread,
            opened: NO_GROUP,
            closed: NO_GROUP,
        };
        let threads = self.states[place / self.columns].iter().copied();
        let mut stack: Vec<_> = threads.zip((0..).map(from)).collect();
        stack.reverse();
        let (mut seen, mut next, mut origins) = (HashSet::default(), Vec::new(), vec![from(0)]);
        let mut flags = 0;
        while let Some((id, mut origin)) = stack.pop() {
            if !seen.insert(id) {
                continue;
            }
            let mut go = |target: Option<StateID>| {
                next.extend(target);
                origins.extend(target.map(|_| origin));
            };
            match self.nfa.state(id) {
                State::ByteRange { trans } => {
                    go(byte
                        .filter(|&byte| trans.matches_byte(byte))
                        .map(|_| trans.next));
                }
                State::Sparse(ranges) => go(byte.and_then(|byte| ranges.matches_byte(byte))),
                State::Dense(table) => go(byte.and_then(|byte| table.matches_byte(byte))),
                State::Union { alternates } => {
                    stack.extend(alternates.iter().rev().map(|&id| (id, origin)));
                }
                State::BinaryUnion { alt1, alt2 } => {
                    stack.extend([(*alt2, origin), (*alt1, origin)])
                }
                State::Capture {
                    next,
                    group_index,
                    slot,
                    ..
                } => {
                    let opens = slot.as_usize() % 2 == 0;
                    let first = if opens {
                        &mut origin.opened
                    } else {
                        &mut origin.closed
                    };
                    if group_index.as_usize() > 0 {
                        *first = (*first).min(group_index.as_usize() as u16);
                    }
                    stack.push((*next, origin));
                }
                State::Look { look, next } => {
                    let holds = match look {
                        Look::End => byte.is_none(),
                        Look::EndLF => byte.is_none_or(|byte| byte == b'\n'),
                        _ => unreachable!("patterns have no other anchors"),
                    };
                    stack.extend(holds.then_some((*next, origin)));
                }
                State::Fail => {}
                State::Match { .. } => {
                    // What a backtracking matcher would try after this, it never tries.
                    (flags, origins[0]) = (MATCH, origin);
                    break;
                }
            }
        }
        self.first_origin[place] = self.origins.len() as u32 + 1;
        self.origins.extend(origins);
        self.steps[place] = flags
            | if next.is_empty() {
                DEAD
            } else {
                self.row(next)
            };
    }

    fn row(&mut self, threads: Vec<StateID>) -> u32 {
        *self.rows.entry(threads).or_insert_with_key(|threads| {
            let row = self.steps.len();
            self.states.push(threads.clone());
            self.steps.resize(row + self.columns, UNKNOWN);
            self.first_origin.resize(row + self.columns, 0);
            row as u32
        })
    }
}
