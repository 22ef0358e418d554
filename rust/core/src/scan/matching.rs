//! Trying one rule at one place.

use std::ops::Range;

use super::Checksum;
use super::folding::PLACEHOLDER;
use super::pattern::{Caches, Pattern};

const LOOK_BACK_BYTES: usize = 128;
const LONG_VALUE_BYTES: usize = 512;

/// The text before `at`, last byte first.
pub fn backwards(text: &[u8], at: usize) -> [u8; LOOK_BACK_BYTES] {
    let mut behind = [b'\n'; LOOK_BACK_BYTES];
    fill_backwards(&mut behind, &text[..at]);
    behind
}

fn fill_backwards<'a>(behind: &'a mut [u8], text: &[u8]) -> &'a [u8] {
    let pairs = behind.iter_mut().zip(text.iter().rev());
    pairs.for_each(|(place, &byte)| *place = byte);
    behind
}

pub struct Rule {
    pub kind: String,
    pub triggers: Vec<Vec<u8>>,
    pub pattern: Pattern,
    pub not_behind: Vec<u8>,
    pub back: Option<Pattern>,
    pub reach: usize,
    pub not_after: Option<Pattern>,
    pub not_before: Option<Pattern>,
    /// These end with `\z`.
    pub unless: Vec<Pattern>,
    pub checksums: Vec<Checksum>,
    pub keyed: bool,
    pub credential: bool,
    pub pseudonym: bool,
}

impl Rule {
    /// The span of the value that this rule finds from its trigger at `at`.
    pub(super) fn try_at(
        &self,
        text: &[u8],
        mut at: usize,
        caches: &mut Caches,
    ) -> Option<Range<usize>> {
        if let Some(back) = &self.back {
            let length = match self.reach {
                LOOK_BACK_BYTES => back.end(&backwards(text, at), caches),
                reach => back.end(fill_backwards(&mut vec![b'\n'; reach], &text[..at]), caches),
            };
            at = at.saturating_sub(length?);
        }
        if (self.not_after.as_ref()).is_some_and(|veto| veto.matches(&backwards(text, at), caches))
        {
            return None;
        }
        let (span, matched) = self.pattern.value(&text[at..], caches)?;
        let (mut start, mut end) = (at + span.start, at + span.end);
        let value = &text[start..end];
        if value.len() <= LONG_VALUE_BYTES
            && (value.iter().all(|&byte| byte == PLACEHOLDER)
                || (self.not_before.as_ref())
                    .is_some_and(|veto| veto.matches(&text[at + matched..], caches))
                || !self.checksums.iter().all(|checksum| checksum.holds(value))
                || self.unless.iter().any(|veto| veto.matches(value, caches)))
        {
            return None;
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
