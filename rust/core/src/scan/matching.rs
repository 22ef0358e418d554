//! Trying one rule at one place.

use std::ops::Range;

use super::folding::PLACEHOLDER;
use super::pattern::{Caches, Pattern};
use super::{Checksum, Program};

pub const LOOK_BACK_BYTES: usize = 128;
const LONG_VALUE_BYTES: usize = 512;
const PAYLOAD_MARGIN: usize = 120;
const PAYLOAD_REACH: usize = 512;

pub fn forwards(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().copied()
}

/// Exactly `reach` bytes: the text from its end, and then line feeds.
#[inline]
pub fn backwards(text: &[u8], reach: usize) -> impl Iterator<Item = u8> {
    (1..reach + 1).map(|steps| *text.get(text.len().wrapping_sub(steps)).unwrap_or(&b'\n'))
}

pub struct Rule {
    pub kind: String,
    pub triggers: Vec<Vec<u8>>,
    pub pattern: Pattern,
    pub not_behind: Vec<u8>,
    pub back: Option<Pattern>,
    pub reach: usize,
    pub not_after: Option<Pattern>,
    pub only_after: Option<Pattern>,
    pub but_not: Option<Pattern>,
    pub not_before: Option<Pattern>,
    /// These end with `\z`.
    pub unless: Vec<Pattern>,
    pub checksums: Vec<Checksum>,
    pub keyed: bool,
    pub credential: bool,
    pub pseudonym: bool,
    pub in_payload: Option<Pattern>,
    pub in_ids: bool,
    pub generated: Option<(i32, i32)>,
    pub tail: Option<Pattern>,
    pub not_in_logs: Option<Pattern>,
}

/// Whether a place lies deep inside base64, where random bytes could have spelled a trigger.
pub fn in_payload(program: &Program, text: &[u8], at: usize, caches: &mut Caches) -> bool {
    if at < PAYLOAD_MARGIN || at + PAYLOAD_MARGIN > text.len() {
        return false;
    }
    let behind = backwards(&text[..at], PAYLOAD_REACH);
    let Some(length) = program.payload_back.end(behind, caches) else {
        return false;
    };
    program
        .payload
        .matches(forwards(&text[at - length..]), caches)
}

impl Rule {
    /// Whether `text` starts with what chance never spells.
    pub(super) fn is_telling(&self, text: &[u8], caches: &mut Caches) -> bool {
        vetoes(&self.in_payload, forwards(text), caches)
    }

    /// Whether `text` starts with what is too little for this rule in a log line.
    pub(super) fn is_loose(&self, text: &[u8], caches: &mut Caches) -> bool {
        vetoes(&self.not_in_logs, forwards(text), caches)
    }

    /// The span of the value that this rule finds from its trigger at `at`.
    pub(super) fn try_at(
        &self,
        text: &[u8],
        mut at: usize,
        caches: &mut Caches,
    ) -> Option<Range<usize>> {
        if let Some(back) = &self.back {
            at = at.saturating_sub(back.end(backwards(&text[..at], self.reach), caches)?);
        }
        let behind = || backwards(&text[..at], LOOK_BACK_BYTES);
        if (self.only_after.as_ref()).is_some_and(|wanted| !wanted.matches(behind(), caches))
            || vetoes(&self.not_after, behind(), caches)
            || vetoes(&self.but_not, forwards(&text[at..]), caches)
        {
            return None;
        }
        let (span, matched) = self.pattern.value(&text[at..], caches)?;
        let (mut start, mut end) = (at + span.start, at + span.end);
        let value = &text[start..end];
        if value.len() <= LONG_VALUE_BYTES
            && (value.iter().all(|&byte| byte == PLACEHOLDER)
                || vetoes(&self.not_before, forwards(&text[at + matched..]), caches)
                || !self.checksums.iter().all(|checksum| checksum.holds(value))
                || self
                    .unless
                    .iter()
                    .any(|veto| veto.matches(forwards(value), caches)))
        {
            return None;
        }
        if let Some(tail) = &self.tail {
            end += tail.end(forwards(&text[end..]), caches).unwrap_or(0);
        }
        let inside_character = |at: usize| matches!(text.get(at), Some(0x80..0xc0));
        while inside_character(start) {
            start -= 1;
        }
        while inside_character(end) {
            end += 1;
        }
        Some(start..end)
    }
}

fn vetoes(veto: &Option<Pattern>, bytes: impl Iterator<Item = u8>, caches: &mut Caches) -> bool {
    veto.as_ref()
        .is_some_and(|veto| veto.matches(bytes, caches))
}
