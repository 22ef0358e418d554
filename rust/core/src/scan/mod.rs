//! Finding and replacing values: fold the text, find triggers, try their rules, merge, replace.
//!
//! `phase_memory._kernels.pure.scan` defines the behaviour, file for file, and
//! `phase_memory.model.scan` documents the program. Offsets count bytes.

mod checksums;
mod folding;
mod matching;
mod replacing;
mod triggers;

use std::cmp::Reverse;

pub use checksums::Checksum;
use folding::{Folded, Folds, KEY_END};
pub use matching::{Pattern, Rule};
use triggers::{Hit, Triggers};

const MAX_ROUNDS: usize = 8;

pub struct Program {
    pub rules: Vec<Rule>,
    pub shape: [u8; 256],
    pub folds: Vec<(char, Vec<u8>)>,
    pub json_before: Pattern,
    pub json_after: Pattern,
    pub key: [u8; 32],
}

pub struct Scanner {
    program: Program,
    folds: Folds,
    triggers: Triggers,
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
        let triggers = Triggers::new(&program, &folds.triggers());
        Self {
            program,
            folds,
            triggers,
        }
    }

    /// `text` with placeholders for its values, or `None` if it has none. `key` names the JSON
    /// key that holds it, or is empty.
    #[inline]
    pub fn scrub(&self, text: &str, key: &str, tally: &mut Tally) -> Option<String> {
        let context = self.context(key);
        let hits = self.triggers.find(text.as_bytes());
        if hits.is_empty() && context.is_empty() {
            return None;
        }
        self.scrub_in_rounds(text, hits, context, tally)
    }

    /// Each value's start and end in code points, and its rule.
    pub fn find(&self, text: &str, key: &str) -> Vec<(usize, usize, &Rule)> {
        let hits = self.triggers.find(text.as_bytes());
        let (folded, findings) = self.examine(text, hits, self.context(key));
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

    #[inline]
    fn context<'a>(&self, key: &'a str) -> &'a str {
        if key.is_empty() {
            return key;
        }
        let is_keyed = |hit: &Hit| hit.is_rule() && self.program.rules[hit.rule].keyed;
        let hits = self.triggers.find(key.as_bytes());
        if hits.iter().any(is_keyed) { key } else { "" }
    }

    fn scrub_in_rounds(
        &self,
        text: &str,
        mut hits: Vec<Hit>,
        context: &str,
        tally: &mut Tally,
    ) -> Option<String> {
        let mut scrubbed: Option<String> = None;
        for _ in 0..MAX_ROUNDS {
            let (folded, findings) =
                self.examine(scrubbed.as_deref().unwrap_or(text), hits, context);
            if findings.is_empty() {
                return scrubbed;
            }
            let next = replacing::replace(&self.program, &folded, &findings, tally);
            hits = self.triggers.find(next.as_bytes());
            scrubbed = Some(next);
        }
        Some("[REDACTED]".into())
    }

    /// `hits` are those of the text as it is. They say whether it may need folding, and
    /// are used again if it does not.
    fn examine<'a>(
        &self,
        text: &'a str,
        mut hits: Vec<Hit>,
        context: &str,
    ) -> (Folded<'a>, Vec<Finding>) {
        let places = hits.iter().filter(|hit| !hit.is_rule());
        let folded = self.folds.fold(text, places.map(|hit| hit.at));
        let joined;
        let whole = if context.is_empty() {
            &folded.text[..]
        } else {
            joined = [context.as_bytes(), &[KEY_END], &folded.text].concat();
            &joined
        };
        if folded.is_changed() || !context.is_empty() {
            hits = self.triggers.find(whole);
        }
        let findings = self.try_rules(whole, whole.len() - folded.text.len(), hits);
        (folded, findings)
    }

    fn try_rules(&self, whole: &[u8], skip: usize, mut hits: Vec<Hit>) -> Vec<Finding> {
        hits.retain(Hit::is_rule);
        hits.sort_unstable();
        let mut findings = Vec::new();
        let mut found_up_to = Hit { rule: 0, at: 0 };
        for hit @ Hit { rule, at } in hits {
            if hit >= found_up_to
                && let Some(span) = self.program.rules[rule].try_at(whole, at)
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
