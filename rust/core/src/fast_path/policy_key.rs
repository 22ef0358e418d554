//! A policy key is a copy of some fields of one record. It has a line for each slot, which holds
//! that slot's values as JSON, with commas between them. Records with equal policy keys agree
//! in those fields, whatever the fields mean.
//!
//! An outline is a policy key too: its record as one line of JSON, without the fields that cannot
//! change a verdict.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::json;

/// Ten at most: slot 10 would be the byte of a line feed, which separates a draft's fields.
pub const SLOTS: u8 = 10;

/// Numbers the distinct policy keys of a batch. It keeps them as drafts, which have the fields as
/// they came: a line feed, the slot and the value for each.
#[derive(Clone, Default)]
pub struct PolicyKeys {
    draft: Vec<u8>,
    /// The distinct drafts end to end, and the place of each.
    joined: Vec<u8>,
    places: Vec<Range<usize>>,
    numbers: HashTable<u32>,
    hasher: RandomState,
}

impl PolicyKeys {
    pub fn start(&mut self) {
        self.draft.clear();
    }

    /// Starts with the fields of an earlier policy key.
    pub fn start_from(&mut self, number: u32) {
        self.start();
        let place = self.places[number as usize].clone();
        self.draft.extend_from_slice(&self.joined[place]);
    }

    pub fn draft_of(&self, number: u32) -> &[u8] {
        &self.joined[self.places[number as usize].clone()]
    }

    /// The present record's outline, for the caller to write.
    #[inline]
    pub fn outline(&mut self) -> &mut Vec<u8> {
        &mut self.draft
    }

    /// Adds a field to the present record's policy key; the caller appends its value's JSON.
    #[inline]
    pub fn field(&mut self, slot: u8) -> &mut Vec<u8> {
        self.draft.extend_from_slice(&[b'\n', slot]);
        &mut self.draft
    }

    /// As `field`, in a slot that several fields share: the field's number precedes its value.
    pub fn numbered_field(&mut self, slot: u8, number: u8) -> &mut Vec<u8> {
        let draft = self.field(slot);
        draft.extend_from_slice(number.to_string().as_bytes());
        draft.push(b',');
        draft
    }

    /// Whether the present record has any field that is not an empty list.
    #[inline]
    pub fn says_something(&self) -> bool {
        fields(&self.draft).any(|(_, value)| value != b"[]")
    }

    pub fn finish(&mut self) -> u32 {
        let draft = |&number: &u32| &self.joined[self.places[number as usize].clone()];
        let hash = |draft: &[u8]| self.hasher.hash_one(draft);
        // An empty vector has a dangling pointer, on which AVX-512 `memcmp` takes 100 ns.
        let is_same = |n: &u32| match draft(n) {
            [] => self.draft.is_empty(),
            other => other == self.draft,
        };
        let new = self.places.len() as u32;
        let entry = (self.numbers).entry(hash(&self.draft), is_same, |n| hash(draft(n)));
        let number = *entry.or_insert(new).get();
        if number == new {
            let start = self.joined.len();
            self.joined.extend_from_slice(&self.draft);
            self.places.push(start..self.joined.len());
        }
        number
    }

    pub fn number(&mut self, draft: &[u8]) -> u32 {
        self.start();
        self.draft.extend_from_slice(draft);
        self.finish()
    }

    pub fn size(&self) -> usize {
        self.joined.len() + self.places.len() * (size_of::<Range<usize>>() + size_of::<u64>())
    }

    /// Numbers the present policy key of `other` among these.
    pub fn finish_from(&mut self, other: &Self) -> u32 {
        self.number(&other.draft)
    }

    /// By number.
    pub fn drafts(&self) -> impl Iterator<Item = &[u8]> {
        self.places.iter().map(|place| &self.joined[place.clone()])
    }

    /// The policy key that a draft stands for.
    pub fn spell(draft: &[u8]) -> Vec<u8> {
        if draft.starts_with(b"{") {
            return draft.to_vec();
        }
        let mut lines = Vec::with_capacity(draft.len() + usize::from(SLOTS));
        let fields: Vec<_> = fields(draft).collect();
        for line in 0..SLOTS {
            for (_, value) in fields.iter().filter(|(slot, _)| *slot == line) {
                lines.extend_from_slice(value);
                lines.push(b',');
            }
            json::close(&mut lines, b'\n');
        }
        lines.pop();
        lines
    }
}

pub(super) fn fields(draft: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let pieces = draft.split(|&byte| byte == b'\n');
    pieces.filter_map(|piece| Some((*piece.first()?, &piece[1..])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slot_has_its_line() {
        let mut policy_keys = PolicyKeys::default();
        for (slot, value) in [(3, "1"), (0, "[]"), (3, "\"a\"")] {
            policy_keys.field(slot).extend(value.bytes());
        }
        policy_keys.numbered_field(9, 12).extend(b"true");
        policy_keys.finish();
        assert_eq!(
            PolicyKeys::spell(policy_keys.drafts().next().unwrap()),
            b"[]\n\n\n1,\"a\"\n\n\n\n\n\n12,true"
        );
    }
}
