//! Where a changed text has to be searched again.
//!
//! The Python twin searches all of it. But a try that failed can only succeed once a byte that it
//! read has changed, so the same values are found by repeating those tries alone. Offsets count
//! in the folded text with its key before it.

use std::ops::Range;

use super::Finding;
use super::folding::PLACEHOLDER;
use super::generated::LONGEST_ID;

/// A try that reads no further than this from its place is repeated only beside a change.
/// It is more than the length of a trigger.
const NEAR: usize = 24;
/// A value's ends move to those of its characters, which no pattern has read.
const CHARACTER_BYTES: usize = 4;

/// The places of tries that read further than `NEAR`, and how far.
#[derive(Default)]
pub struct LongTries(Vec<(usize, usize)>);

impl LongTries {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn note(&mut self, at: usize, read: usize) {
        let reach = read.saturating_add(CHARACTER_BYTES);
        if reach > NEAR {
            self.0.push((at, reach));
        }
    }
}

/// Ranges in order, which do not touch.
pub struct Scope(Vec<Range<usize>>);

impl Scope {
    /// What to search in `new`, which is `old` with its findings replaced, and starts at `skip`.
    /// The tries that this leaves out move to their new places. `None` is all of it.
    pub(super) fn after(
        old: &[u8],
        findings: &[Finding],
        new: &[u8],
        skip: usize,
        tries: &mut LongTries,
    ) -> Option<Self> {
        let changes = placeholders(old, findings, new)?;
        let beside = changes.iter().map(|change| {
            let change = with_ids(new, change);
            (skip + change.start).saturating_sub(NEAR)..skip + change.end + NEAR
        });
        let mut ranges: Vec<_> = beside.collect();

        tries.0.sort();
        let mut passed = 0;
        tries.0.retain_mut(|(at, reach)| {
            while findings.get(passed).is_some_and(|it| skip + it.end <= *at) {
                passed += 1;
            }
            let before = passed.checked_sub(1).map(|last| &findings[last]);
            let behind = before.map(|it| *at - skip - it.end);
            let ahead = findings.get(passed).map(|it| skip + it.start);
            if ahead.is_some_and(|start| start <= *at) {
                return false;
            }
            let nearest = ahead.map(|start| start - *at).into_iter().chain(behind);
            let is_stale = nearest.min() <= Some(*reach);
            if let Some(behind) = behind {
                *at = skip + changes[passed - 1].end + behind;
            }
            ranges.extend(is_stale.then_some(*at..*at + 1));
            !is_stale
        });
        tries.0.dedup();

        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, merged| {
            let touches = next.start <= merged.end;
            if touches {
                merged.end = merged.end.max(next.end);
            }
            touches
        });
        Some(Self(ranges))
    }

    /// Its parts inside `range`.
    pub fn within(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = self.0.partition_point(|each| each.end <= range.start);
        let parts = self.0[first..].iter();
        parts
            .take_while(move |each| each.start < range.end)
            .map(move |each| each.start.max(range.start)..each.end.min(range.end))
    }

    pub fn is_near(&self, at: usize, reach: usize) -> bool {
        let mut parts = self.within(at.saturating_sub(reach)..at + reach);
        parts.next().is_some()
    }
}

/// Where each finding's placeholder lies in `new`, unless one changed how its neighbours fold.
fn placeholders(old: &[u8], findings: &[Finding], new: &[u8]) -> Option<Vec<Range<usize>>> {
    let (mut changes, mut copied, mut rest) = (Vec::with_capacity(findings.len()), 0, new);
    for finding in findings {
        rest = rest.strip_prefix(&old[copied..finding.start])?;
        let start = new.len() - rest.len();
        let ([PLACEHOLDER, after @ ..] | [_, PLACEHOLDER, _, after @ ..]) = rest else {
            return None;
        };
        (copied, rest) = (finding.end, after);
        changes.push(start..new.len() - rest.len());
    }
    (rest == &old[copied..]).then_some(changes)
}

/// No triggers are looked for in an id, and a change can make or unmake one beside it.
fn with_ids(text: &[u8], change: &Range<usize>) -> Range<usize> {
    let in_id = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-');
    let behind = text[..change.start].iter().rev().take(LONGEST_ID);
    let ahead = text[change.end..].iter().take(LONGEST_ID);
    change.start - behind.take_while(in_id).count()..change.end + ahead.take_while(in_id).count()
}
