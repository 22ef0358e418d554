//! Finding and replacing values: fold the text, find triggers, try their rules, merge, replace.
//!
//! `phase_memory._kernels.pure.scan` defines the behaviour, and `phase_memory.model.scan`
//! documents the program. Offsets count bytes.

mod automaton;
mod bloom;
mod checksums;
mod folding;
mod generated;
mod leaves;
mod logs;
mod matching;
mod pattern;
mod replacing;
mod rescan;
mod triggers;
mod words;

use std::cmp::Reverse;
use std::mem;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;

pub use checksums::Checksum;
use folding::{Folded, Folds, KEY_END};
use generated::{CLUE_SIGHT, LongRuns, RUN_REACH, is_id};
pub use generated::{Phrases, Vocabulary};
pub use leaves::{float_digits, holds_name, holds_value, number_digits};
use logs::Lines;
pub use logs::LogShape;
pub use matching::Rule;
use matching::in_payload;
use pattern::{Caches, SignsCache};
pub use pattern::{Pattern, Patterns, Signs};
use rescan::{LongTries, Scope};
use triggers::{Hit, Triggers};
use words::{Facts, Role, Word, Words};

use crate::pool::Pool;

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
    pub vocabulary: Vocabulary,
    pub log_shape: LogShape,
    pub key: [u8; 32],
}

pub struct Scanner {
    program: Program,
    folds: Folds,
    triggers: Triggers,
    pool: Pool<Learned>,
}

#[derive(Default)]
struct Learned {
    caches: Caches,
    signs: SignsCache,
    words: Words,
    /// The shapes of words on which no rule is tried, whatever their digits, such as times.
    quiet_shapes: Words,
    /// Those of the last text, so that the next needs no allocation.
    hits: Vec<Hit>,
    long_tries: LongTries,
}

/// A scanner in the hands of one thread.
pub struct Worker<'a> {
    program: &'a Program,
    folds: &'a Folds,
    triggers: &'a Triggers,
    spares_bare_ids: bool,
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

/// The JSON key that holds a text.
#[derive(Clone, Copy, Default)]
struct Key<'a> {
    name: &'a [u8],
    is_label: bool,
}

impl Key<'_> {
    /// How many bytes rules see before the text.
    fn skip(self) -> usize {
        if self.is_label {
            self.name.len() + 1
        } else {
            0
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
            pool: Pool::default(),
        }
    }

    /// Once `stop` is set, the worker soon returns, and its results must not be used.
    pub fn worker<'a>(&'a self, stop: Option<&'a AtomicBool>) -> Worker<'a> {
        Worker {
            program: &self.program,
            folds: &self.folds,
            triggers: &self.triggers,
            spares_bare_ids: self.triggers.spares_bare_ids(),
            learned: self.pool.take(),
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
        !self.finds("", text)
    }

    /// Whether `scrub_in` would change `text`.
    #[inline]
    pub fn finds(&mut self, context: &str, text: &str) -> bool {
        let key = self.key(context);
        if self.is_known_harmless(key, text) {
            return false;
        }
        !self
            .examine(&self.folds.fold(text).text, key, None)
            .is_empty()
    }

    #[inline]
    fn is_known_harmless(&mut self, key: Key, text: &str) -> bool {
        if key.is_label {
            return false;
        }
        // Records are full of ids. Only a label speaks for one, if all of the key was weighed.
        if self.spares_bare_ids && is_id(text.as_bytes()) && key.name.len() < CLUE_SIGHT {
            return true;
        }
        Word::new(text.as_bytes()).is_some_and(|word| {
            self.learned.quiet_shapes.get(&word.shape()).is_some()
                || self.facts(text).is_some_and(|facts| facts.is_harmless)
        })
    }

    /// The name of a JSON key, if that could mean something to a rule; else nothing.
    #[inline]
    pub fn context<'k>(&mut self, key: &'k str) -> &'k str {
        if self.role(key) == Role::None {
            ""
        } else {
            key
        }
    }

    #[inline]
    fn role(&mut self, key: &str) -> Role {
        if key.is_empty() {
            return Role::None;
        }
        if let Some(role) = self.facts(key).and_then(|facts| facts.role) {
            return role;
        }
        let role = self.weigh(key);
        if let Some(word) = Word::new(key.as_bytes()) {
            self.learned.words.set_role(&word, role);
        }
        role
    }

    fn weigh(&self, key: &str) -> Role {
        let mut hits = Vec::new();
        self.triggers.find(key.as_bytes(), 0, &mut hits);
        let is_keyed = |hit: &Hit| self.program.rules[hit.rule].keyed;
        match self.program.vocabulary.weigh(key.as_bytes()) {
            _ if hits.iter().any(is_keyed) => Role::Label,
            1.. => Role::Label,
            0 => Role::None,
            _ => Role::Excuse,
        }
    }

    /// `text` with placeholders for its values, or `None` if it has none.
    #[inline]
    pub fn scrub_in(&mut self, context: &str, text: &str, tally: &mut Tally) -> Option<String> {
        let key = self.key(context);
        if self.is_known_harmless(key, text) {
            return None;
        }
        self.scan(key, text, tally)
    }

    #[inline]
    fn key<'k>(&mut self, context: &'k str) -> Key<'k> {
        Key {
            name: context.as_bytes(),
            is_label: self.role(context) == Role::Label,
        }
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
        let folded = self.folds.fold(text);
        let facts = Facts {
            is_harmless: self.examine(&folded.text, Key::default(), None).is_empty(),
            role: None,
        };
        // A word with something to scrub is not kept, and neither is a search that was cut short.
        if facts.is_harmless && !self.is_stopped() {
            self.learned.words.set(word, facts);
            // Digits count in a run, and in what is folded.
            if self.learned.hits.is_empty()
                && LongRuns::new(&folded.text).next().is_none()
                && !text.contains(['%', '\\', '['])
            {
                self.learned.quiet_shapes.set(word.shape(), facts);
            }
        }
        Some(facts)
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_some_and(|stop| stop.load(Relaxed))
    }

    #[inline]
    fn scan(&mut self, key: Key, text: &str, tally: &mut Tally) -> Option<String> {
        let folded = self.folds.fold(text);
        let findings = self.examine(&folded.text, key, None);
        (!findings.is_empty()).then(|| self.settle(key, folded, findings, tally))
    }

    /// A replacement can expose its neighbour, so a changed text is scanned again.
    fn settle(
        &mut self,
        key: Key,
        folded: Folded,
        mut findings: Vec<Finding>,
        tally: &mut Tally,
    ) -> String {
        let mut scrubbed = self.replace(&folded, &findings, tally);
        let mut old = folded.text;
        for _ in 1..MAX_ROUNDS {
            let folded = self.folds.fold(&scrubbed);
            let tries = &mut self.learned.long_tries;
            let scope = Scope::after(&old, &findings, &folded.text, key.skip(), tries);
            findings = self.examine(&folded.text, key, scope.as_ref());
            if findings.is_empty() {
                return scrubbed;
            }
            let again = self.replace(&folded, &findings, tally);
            old = folded.text.into_owned().into();
            scrubbed = again;
        }
        "[REDACTED]".into()
    }

    fn replace(&mut self, folded: &Folded, findings: &[Finding], tally: &mut Tally) -> String {
        replacing::replace(
            self.program,
            folded,
            findings,
            tally,
            &mut self.learned.caches,
        )
    }

    /// Each value's start and end in code points, and its rule.
    pub fn find(&mut self, text: &str, key: &str) -> Vec<(usize, usize, &'a Rule)> {
        let (folded, context) = (self.folds.fold(text), self.context(key));
        let key = self.key(context);
        let findings = self.examine(&folded.text, key, None);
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

    #[inline]
    fn examine(&mut self, text: &[u8], key: Key, scope: Option<&Scope>) -> Vec<Finding> {
        let joined;
        let whole = if key.is_label {
            joined = [key.name, &[KEY_END], text].concat();
            &joined
        } else {
            text
        };
        let skip = key.skip();
        let (triggers, vocabulary) = (self.triggers, &self.program.vocabulary);
        let Learned {
            hits,
            caches,
            long_tries,
            ..
        } = &mut *self.learned;
        let mut searched = 0;
        hits.clear();
        if scope.is_none() {
            long_tries.clear();
        }
        for span in LongRuns::new(if triggers.minds_runs() { text } else { b"" }) {
            if scope.is_some_and(|scope| !scope.is_near(skip + span.start, RUN_REACH)) {
                continue;
            }
            let Some(run) = vocabulary.examine(text, span, caches) else {
                continue;
            };
            let evidence = vocabulary.evidence(key.name, text, &run, caches);
            let at = skip + run.span.start;
            for rule in triggers.content_with(run.surprise, evidence) {
                hits.push(Hit { rule, at });
            }
            if run.is_id && triggers.skips_ids {
                triggers.find_in(whole, searched..at, scope, hits);
                searched = skip + run.span.end;
            }
        }
        triggers.find_in(whole, searched..whole.len(), scope, hits);
        if hits.is_empty() {
            return Vec::new();
        }
        self.try_rules(whole, skip)
    }

    /// The text starts `skip` bytes into `whole`.
    fn try_rules(&mut self, whole: &[u8], skip: usize) -> Vec<Finding> {
        let Learned {
            hits,
            caches,
            long_tries,
            ..
        } = &mut *self.learned;
        hits.sort_unstable();
        let mut findings = Vec::new();
        // A rule is not tried inside a value that it has found, nor a run inside any value.
        let (mut found_up_to, mut covered) = (HashMap::default(), 0);
        // The test for base64 reads far, so it waits for a match. But inside a match that it has
        // refused it goes first, or each trigger there would read to that match's end.
        let mut refused_up_to = 0;
        // So does the test for a log line, until that line has been read once.
        let mut lines = Lines::new(&self.program.log_shape, whole);
        for hits in hits.chunk_by(|one, other| one.at == other.at) {
            if self.stop.is_some_and(|stop| stop.load(Relaxed)) {
                return Vec::new();
            }
            let (at, mut is_deep, mut read) = (hits[0].at, None, 0);
            caches.read = 0;
            for &Hit { rule, .. } in hits {
                let tried = &self.program.rules[rule];
                let is_taken = at < covered
                    && (tried.generated.is_some()
                        || found_up_to.get(&rule).is_some_and(|&end| at < end));
                if is_taken {
                    read = usize::MAX;
                    continue;
                }
                let mut is_chance = |caches: &mut Caches| {
                    *is_deep.get_or_insert_with(|| in_payload(self.program, whole, at, caches))
                        && !tried.is_telling(&whole[at..], caches)
                };
                let is_line_known = lines.knows(at);
                let mut is_log_noise = |caches: &mut Caches| {
                    tried.is_loose(&whole[at..], caches) && lines.is_log(at, caches)
                };
                let is_refused = at < refused_up_to && is_chance(caches)
                    || is_line_known && is_log_noise(caches);
                if !is_refused && let Some(span) = tried.try_at(whole, at, caches) {
                    if is_chance(caches) || is_log_noise(caches) {
                        refused_up_to = refused_up_to.max(span.end);
                    } else {
                        found_up_to.insert(rule, span.end);
                        (covered, read) = (covered.max(span.end), usize::MAX);
                        if span.end > skip {
                            let (start, end) = (span.start.saturating_sub(skip), span.end - skip);
                            findings.push(Finding { start, end, rule });
                        }
                    }
                }
                read = read.max(mem::take(&mut caches.read));
            }
            long_tries.note(at, read);
        }
        findings.sort_by_key(|each| (each.start, Reverse(each.end), each.rule));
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
