//! Finding and replacing values: fold the text, find triggers, try their rules, merge, replace.
//!
//! `phase_memory._kernels.pure.scan` defines the behaviour, file for file, and
//! `phase_memory.model.scan` documents the program. Offsets count bytes.

mod checksums;
mod folding;
mod leaves;
mod matching;
mod pattern;
mod replacing;
mod triggers;
mod words;

use std::cmp::Reverse;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use checksums::Checksum;
use folding::{Folds, KEY_END};
pub use leaves::{float_digits, holds_name, holds_value, number_digits};
pub use matching::Rule;
use pattern::{Caches, SignsCache};
pub use pattern::{Pattern, Patterns, Signs};
use triggers::{Hit, Triggers};
use words::{Facts, Word, Words};

use crate::shelf::Shelf;

const MAX_ROUNDS: usize = 32;

pub struct Program {
    pub rules: Vec<Rule>,
    pub shape: [u8; 256],
    pub folds: Vec<(char, Vec<u8>)>,
    pub json_before: Pattern,
    pub json_after: Pattern,
    pub payload_back: Pattern,
    pub payload: Pattern,
    pub derived_signs: Signs,
    pub key: [u8; 32],
}

pub struct Scanner {
    program: Program,
    folds: Folds,
    triggers: Triggers,
    shelf: Shelf<Learned>,
}

#[derive(Default)]
struct Learned {
    caches: Caches,
    signs: SignsCache,
    words: Words,
}

/// A scanner in the hands of one thread.
pub struct Worker<'a> {
    program: &'a Program,
    folds: &'a Folds,
    triggers: &'a Triggers,
    learned: MutexGuard<'a, Learned>,
    stop: Option<&'a AtomicBool>,
}

/// How many values each rule has replaced. It allocates at the first of them.
#[derive(Default)]
pub struct Tally(Vec<usize>);

impl Tally {
    fn add(&mut self, rule: usize, count: usize) {
        self.0.resize(self.0.len().max(rule + 1), 0);
        self.0[rule] += count;
    }

    pub fn absorb(&mut self, other: &Tally) {
        for (rule, &count) in other.0.iter().enumerate() {
            self.add(rule, count);
        }
    }

    /// Takes back counts that it has.
    pub fn retract(&mut self, other: &Tally) {
        for (own, count) in self.0.iter_mut().zip(&other.0) {
            *own -= count;
        }
    }
}

/// A value in folded text, and the number of the rule that names it.
struct Finding {
    start: usize,
    end: usize,
    rule: usize,
}

impl Scanner {
    pub fn new(program: Program) -> Self {
        let folds = Folds::new(&program);
        let triggers = Triggers::new(&program);
        Self {
            program,
            folds,
            triggers,
            shelf: Shelf::default(),
        }
    }

    /// Once `stop` is set, the worker soon returns, and its results must not be used.
    pub fn worker<'a>(&'a self, stop: Option<&'a AtomicBool>) -> Worker<'a> {
        Worker {
            program: &self.program,
            folds: &self.folds,
            triggers: &self.triggers,
            learned: self.shelf.take(),
            stop,
        }
    }

    /// The tally by kind, sorted.
    pub fn counts(&self, tally: &Tally) -> Vec<(String, usize)> {
        let mut counts = std::collections::BTreeMap::new();
        for (rule, &count) in self.program.rules.iter().zip(&tally.0) {
            if count > 0 {
                *counts.entry(rule.kind.clone()).or_default() += count;
            }
        }
        counts.into_iter().collect()
    }
}

impl<'a> Worker<'a> {
    /// Whether `text`, with no key above it, has nothing to scrub.
    #[inline]
    pub fn is_harmless(&mut self, text: &str) -> bool {
        self.scrub_in("", text, &mut Tally::default()).is_none()
    }

    /// The name of a JSON key, if that could mean something to a rule; else nothing.
    #[inline]
    pub fn context<'k>(&mut self, key: &'k str) -> &'k str {
        let is_context = match self.facts(key) {
            Some(facts) => facts.is_context,
            None => !key.is_empty() && self.is_keyed(&self.triggers.find(key.as_bytes())),
        };
        if is_context { key } else { "" }
    }

    /// `text` with placeholders for its values, or `None` if it has none.
    #[inline]
    pub fn scrub_in(&mut self, context: &str, text: &str, tally: &mut Tally) -> Option<String> {
        if context.is_empty() && self.facts(text).is_some_and(|facts| facts.is_harmless) {
            return None;
        }
        self.scan(context, text, tally)
    }

    /// Whether a record's JSON has any of the program's `derived_signs`.
    pub fn may_hold_derived(&mut self, record: &[u8]) -> bool {
        let signs = &self.program.derived_signs;
        signs.occur_in(record, &mut self.learned.signs)
    }

    /// `None` unless `text` is short.
    #[inline]
    fn facts(&mut self, text: &str) -> Option<Facts> {
        let word = Word::new(text.as_bytes())?;
        self.learned
            .words
            .get(&word)
            .or_else(|| self.learn(word, text))
    }

    fn learn(&mut self, word: Word, text: &str) -> Option<Facts> {
        let hits = self.triggers.find(text.as_bytes());
        let is_quiet = hits.is_empty() && self.folds.next_place(text.as_bytes(), 0).is_none();
        let facts = Facts {
            is_harmless: is_quiet || self.find(text, "").is_empty(),
            is_context: self.is_keyed(&hits),
        };
        // A word with something to scrub is not kept, and neither is a search that was cut short.
        if facts.is_harmless && !self.is_stopped() {
            self.learned.words.set(word, facts);
        }
        Some(facts)
    }

    fn is_keyed(&self, hits: &[Hit]) -> bool {
        hits.iter().any(|hit| self.program.rules[hit.rule].keyed)
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_some_and(|stop| stop.load(Relaxed))
    }

    fn scan(&mut self, context: &str, text: &str, tally: &mut Tally) -> Option<String> {
        let bytes = text.as_bytes();
        let foldable = self.folds.next_place(bytes, 0);
        let hits = (foldable.is_none() && context.is_empty()).then(|| self.triggers.find(bytes));
        if hits.as_ref().is_some_and(Vec::is_empty) {
            return None;
        }
        let folded = self.folds.fold(text, foldable.unwrap_or(text.len()));
        let findings = self.examine(&folded.text, context, hits);
        if findings.is_empty() {
            return None;
        }
        let once = replacing::replace(
            self.program,
            &folded,
            &findings,
            tally,
            &mut self.learned.caches,
        );
        Some(self.scrub_again(once, context, tally))
    }

    /// Each value's start and end in code points, and its rule.
    pub fn find(&mut self, text: &str, key: &str) -> Vec<(usize, usize, &'a Rule)> {
        let (folded, context) = (self.folds.fold(text, 0), self.context(key));
        let findings = self.examine(&folded.text, context, None);
        let (mut bytes, mut points) = (0, 0);
        let mut count_to = |offset| {
            let offset = folded.unfold(offset);
            points += text[bytes..offset].chars().count();
            bytes = offset;
            points
        };
        let rules = &self.program.rules;
        let spans = findings.iter();
        spans
            .map(|each| (count_to(each.start), count_to(each.end), &rules[each.rule]))
            .collect()
    }

    /// A replacement can expose its neighbour.
    fn scrub_again(&mut self, mut text: String, context: &str, tally: &mut Tally) -> String {
        for _ in 1..MAX_ROUNDS {
            let folded = self.folds.fold(&text, 0);
            let findings = self.examine(&folded.text, context, None);
            if findings.is_empty() {
                return text;
            }
            text = replacing::replace(
                self.program,
                &folded,
                &findings,
                tally,
                &mut self.learned.caches,
            );
        }
        "[REDACTED]".into()
    }

    /// `hits` are those of the text, if it has no context and they are known already.
    fn examine(&mut self, text: &[u8], context: &str, hits: Option<Vec<Hit>>) -> Vec<Finding> {
        let joined;
        let whole = if context.is_empty() {
            text
        } else {
            joined = [context.as_bytes(), &[KEY_END], text].concat();
            &joined
        };
        let skip = whole.len() - text.len();
        let mut hits = hits.unwrap_or_else(|| self.triggers.find(whole));
        hits.sort_unstable();
        let mut findings = Vec::new();
        let mut found_up_to = Hit { rule: 0, at: 0 };
        for hit @ Hit { rule, at } in hits {
            if self.is_stopped() {
                return Vec::new();
            }
            let (tried, caches) = (&self.program.rules[rule], &mut self.learned.caches);
            if hit >= found_up_to
                && !tried.is_chance(self.program, whole, at, caches)
                && let Some(span) = tried.try_at(whole, at, caches)
            {
                found_up_to = Hit { rule, at: span.end };
                if span.end > skip {
                    let (start, end) = (span.start.saturating_sub(skip), span.end - skip);
                    findings.push(Finding { start, end, rule });
                }
            }
        }
        findings.sort_by_key(|each| (each.start, Reverse(each.end)));
        findings.dedup_by(|next, merged| {
            let overlaps = next.start < merged.end;
            if overlaps {
                merged.end = merged.end.max(next.end);
            }
            overlaps
        });
        findings
    }
}
