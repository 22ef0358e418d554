//! A projection is some fields of one record, copied: a line for each slot, on which stand the
//! values of that slot as JSON, with commas between them. Records with equal projections agree
//! in those fields, whatever the fields mean.

use foldhash::HashMap;

pub const SLOTS: u8 = 7;

/// Numbers the distinct projections of a batch.
#[derive(Default)]
pub struct Projections {
    numbers: HashMap<Box<[u8]>, u32>,
    /// The fields as they came: a line feed, the slot and the value for each.
    draft: Vec<u8>,
}

impl Projections {
    pub fn start(&mut self) {
        self.draft.clear();
    }

    /// Adds a field to the present record's projection; the caller appends its value's JSON.
    #[inline]
    pub fn field(&mut self, slot: u8) -> &mut Vec<u8> {
        self.draft.extend_from_slice(&[b'\n', slot]);
        &mut self.draft
    }

    /// Whether the present record has any field that is not an empty list.
    #[inline]
    pub fn says_something(&self) -> bool {
        fields(&self.draft).any(|(_, value)| value != b"[]")
    }

    pub fn finish(&mut self) -> u32 {
        if let Some(&number) = self.numbers.get(self.draft.as_slice()) {
            return number;
        }
        let number = self.numbers.len() as u32;
        self.numbers.insert(self.draft.as_slice().into(), number);
        number
    }

    /// The projections, by number.
    pub fn into_list(self) -> Vec<Box<[u8]>> {
        let mut list = vec![Box::default(); self.numbers.len()];
        let (mut sorted, mut lines) = (Vec::new(), Vec::new());
        for (draft, &number) in &self.numbers {
            sorted.extend(fields(draft));
            sorted.sort_by_key(|&(slot, _)| slot);
            lines.clear();
            let mut line = 0;
            for (slot, value) in sorted.drain(..) {
                match slot - line {
                    0 if !lines.is_empty() => lines.push(b','),
                    skipped => lines.resize(lines.len() + usize::from(skipped), b'\n'),
                }
                lines.extend_from_slice(value);
                line = slot;
            }
            lines.resize(lines.len() + usize::from(SLOTS - 1 - line), b'\n');
            list[number as usize] = lines.as_slice().into();
        }
        list
    }
}

fn fields(draft: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let pieces = draft.split(|&byte| byte == b'\n');
    pieces.filter_map(|piece| Some((*piece.first()?, &piece[1..])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slot_has_its_line() {
        let mut projections = Projections::default();
        for (slot, value) in [(3, "1"), (0, "[]"), (3, "\"a\"")] {
            projections.field(slot).extend(value.bytes());
        }
        projections.finish();
        assert_eq!(&*projections.into_list()[0], b"[]\n\n\n1,\"a\"\n\n\n");
    }
}
