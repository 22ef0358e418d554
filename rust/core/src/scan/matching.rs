//! Trying one rule at one place.

use std::ops::Range;
use std::sync::Arc;

use once_cell::race::OnceBox;
use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

use super::Checksum;
use super::folding::PLACEHOLDER;

const LOOK_BACK_BYTES: usize = 128;
const LONG_VALUE_BYTES: usize = 512;
const MAX_GROUPS: usize = 48;

/// An anchored pattern, compiled at its first use; clones share that work. The cell takes no
/// lock, which a fork could leave held.
#[derive(Clone)]
pub struct Pattern(Arc<(String, OnceBox<Regex>)>);

impl Pattern {
    pub fn new(source: String) -> Self {
        Self(Arc::new((source, OnceBox::new())))
    }

    fn regex(&self) -> &Regex {
        let (source, compiled) = &*self.0;
        compiled.get_or_init(|| {
            let regex = Regex::builder()
                .syntax(syntax::Config::new().unicode(false).utf8(false))
                .configure(Regex::config().utf8_empty(false).auto_prefilter(false))
                .build(source);
            Box::new(regex.expect("patterns are checked before they reach a kernel"))
        })
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        self.regex()
            .is_match(Input::new(text).anchored(Anchored::Yes))
    }

    fn end(&self, text: &[u8]) -> Option<usize> {
        let input = Input::new(text).anchored(Anchored::Yes);
        Some(self.regex().search_half(&input)?.offset())
    }

    /// The first group that took part, else the whole match; and the end of the match.
    pub fn value(&self, text: &[u8]) -> Option<(Range<usize>, usize)> {
        let end = self.end(text)?;
        let regex = self.regex();
        let mut slots = [None; 2 * MAX_GROUPS];
        let slots = &mut slots[..2 * regex.captures_len()];
        if slots.len() > 2 {
            regex.search_slots(
                &Input::new(text).range(..end).anchored(Anchored::Yes),
                slots,
            );
        }
        let mut groups = slots[2..].chunks(2);
        let group = groups.find_map(|group| Some(group[0]?.get()..group[1]?.get()));
        Some((group.unwrap_or(0..end), end))
    }
}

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
    pub(super) fn try_at(&self, text: &[u8], mut at: usize) -> Option<Range<usize>> {
        if let Some(back) = &self.back {
            let length = match self.reach {
                LOOK_BACK_BYTES => back.end(&backwards(text, at)),
                reach => back.end(fill_backwards(&mut vec![b'\n'; reach], &text[..at])),
            };
            at = at.saturating_sub(length?);
        }
        if (self.not_after.as_ref()).is_some_and(|veto| veto.matches(&backwards(text, at))) {
            return None;
        }
        let (span, matched) = self.pattern.value(&text[at..])?;
        let (mut start, mut end) = (at + span.start, at + span.end);
        let value = &text[start..end];
        if value.len() <= LONG_VALUE_BYTES
            && (value.iter().all(|&byte| byte == PLACEHOLDER)
                || (self.not_before.as_ref())
                    .is_some_and(|veto| veto.matches(&text[at + matched..]))
                || !self.checksums.iter().all(|checksum| checksum.holds(value))
                || self.unless.iter().any(|veto| veto.matches(value)))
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
