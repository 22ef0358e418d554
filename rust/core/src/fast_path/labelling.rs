//! Trying the rules of `match` classifiers on a chunk's clean records.
//!
//! `phase_memory.policy.matching` defines what matches. A label is added to the tags in its
//! record's policy key, so later steps need not know about classifiers.

use std::borrow::Cow;

use super::Layout;
use super::chunk::{Chunk, Fields, Kind, Value, as_text};
use crate::scan::{Scanner, Worker, holds_value};

pub struct Match<'a> {
    /// Its label, as the JSON of a `tags` field.
    pub tags: &'a [u8],
    pub scanner: Option<&'a Scanner>,
    /// Shell patterns, in which only `*` and `?` are special.
    pub ids: &'a [String],
}

pub struct Matches<'a> {
    /// One scanner with the rules of every match, to rule out most values in one pass.
    pub any: &'a Scanner,
    /// At most 64.
    pub each: Vec<Match<'a>>,
    pub tags_slot: u8,
    /// A record with one of these keys may have aliases beside its id.
    pub alias_keys: &'a [String],
}

impl Chunk {
    /// A copy with the labels, in which the records that only Python can label are not clean.
    pub fn labelled(
        &self,
        data: &[u8],
        first_row: usize,
        layout: &Layout,
        matches: &Matches,
    ) -> Self {
        let (text, mut labelled) = (as_text(data), self.clone());
        let mut finder = Finder::new(matches, text);
        let keys = || (self.keys.iter()).filter_map(|key| Some((key.token.text(text)?, key)));
        if keys()
            .any(|(name, key)| key.is_top && matches.alias_keys.iter().any(|each| *each == name))
        {
            labelled.rows.iter_mut().for_each(|row| row.clean = None);
            return labelled;
        }
        // The values that were listed for scrubbing will do, unless keys matter to a rule.
        let keys_matter = self.values.is_none()
            || keys().any(|(name, key)| finder.key_matters(&name, key.is_context));
        let again = keys_matter.then(|| Self::scan(data, layout, Some(matches.any)));
        let listed = again.as_ref().and_then(Option::as_ref).unwrap_or(self);
        let values = listed.values.as_deref().map_or(&[][..], Vec::as_slice);
        for (position, row) in listed.rows.iter().enumerate() {
            let found = row.clean.and_then(|(_, fields)| {
                (!(keys_matter && fields.has_unsafe_key)).then_some(())?;
                let in_values = finder.in_values(&values[fields.values.range()]);
                Some(in_values | finder.in_id(&fields, first_row + position))
            });
            if found != Some(0) {
                labelled.rows[position].clean = labelled.label(position, found, matches);
            }
        }
        labelled
    }

    fn label(&mut self, at: usize, found: Option<u64>, all: &Matches) -> Option<(Kind, Fields)> {
        let (found, (mut kind, mut fields)) = (found?, self.rows[at].clean?);
        let (Kind::Node { policy_key } | Kind::Derived { policy_key, .. }) = &mut kind else {
            return None;
        };
        self.policy_keys.start_from(*policy_key);
        for (_, each) in (0..).zip(&all.each).filter(|(n, _)| found >> n & 1 == 1) {
            self.policy_keys.field(all.tags_slot).extend(each.tags);
        }
        *policy_key = self.policy_keys.finish();
        fields.is_labelled = true;
        self.matched.push((at, found));
        Some((kind, fields))
    }

    /// The positions of the records that are left to the slow path.
    pub fn unclean(&self) -> Vec<usize> {
        let rows = self.rows.iter().enumerate();
        rows.filter_map(|(at, row)| row.clean.is_none().then_some(at))
            .collect()
    }
}

/// Its results are bit sets, with a bit for each match.
struct Finder<'a> {
    text: &'a str,
    any: Worker<'a>,
    scanners: Vec<(usize, Worker<'a>)>,
    ids: Vec<(usize, &'a str)>,
}

impl<'a> Finder<'a> {
    fn new(matches: &'a Matches, text: &'a str) -> Self {
        let (mut scanners, mut ids) = (Vec::new(), Vec::new());
        for (number, each) in matches.each.iter().enumerate() {
            scanners.extend(each.scanner.map(|own| (number, own.worker(None))));
            ids.extend(each.ids.iter().map(|pattern| (number, pattern.as_str())));
        }
        Self {
            text,
            any: matches.any.worker(None),
            scanners,
            ids,
        }
    }

    fn key_matters(&mut self, key: &str, is_listed: bool) -> bool {
        let is_missed = !is_listed && !self.any.context(key).is_empty();
        is_missed || holds_value(key) || !self.any.is_harmless(key)
    }

    fn in_values(&mut self, values: &[Value]) -> u64 {
        if self.scanners.is_empty() {
            return 0;
        }
        let mut found = 0;
        for value in values {
            let Some(text) = value.text(self.text) else {
                continue;
            };
            let key = value.context.text(self.text).unwrap_or(Cow::Borrowed(""));
            // A key can be context for one match and not for another, so try with and without it.
            let context = self.any.context(&key);
            if self.any.is_harmless(&text)
                && (context.is_empty() || !self.any.finds(context, &text))
            {
                continue;
            }
            for (number, own) in &mut self.scanners {
                let context = own.context(&key);
                found |= u64::from(own.finds(context, &text)) << *number;
            }
        }
        found
    }

    fn in_id(&self, fields: &Fields, row: usize) -> u64 {
        if self.ids.is_empty() {
            return 0;
        }
        let id = fields.id(self.text, row);
        let fitting = self.ids.iter().filter(|(_, pattern)| fits(pattern, &id));
        fitting.fold(0, |found, (number, _)| found | 1 << number)
    }
}

/// On a mismatch only the last `*` takes another character, so the time is at most quadratic.
fn fits(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut last_star = None;
    loop {
        match pattern.next() {
            Some('*') => last_star = Some((pattern.clone(), text.clone())),
            wanted => match (wanted, text.next()) {
                (None, None) => return true,
                (Some(wanted), Some(next)) if wanted == '?' || wanted == next => {}
                _ => {
                    let Some((after, rest)) = &mut last_star else {
                        return false;
                    };
                    if rest.next().is_none() {
                        return false;
                    }
                    (pattern, text) = (after.clone(), rest.clone());
                }
            },
        }
    }
}
