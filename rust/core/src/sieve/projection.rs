//! A projection is the policy fields of one record, as the JSON list `[slot, value, ...]`.
//! Records with equal projections are of one class, whatever the fields mean.

use foldhash::HashMap;

/// Numbers the distinct projections of a batch.
#[derive(Default)]
pub struct Projections {
    numbers: HashMap<Box<[u8]>, u32>,
    draft: Vec<u8>,
}

impl Projections {
    pub fn start(&mut self) {
        self.draft.clear();
        self.draft.push(b'[');
    }

    /// Adds a field to the present record's projection; the caller appends its value's JSON.
    #[inline]
    pub fn field(&mut self, slot: u8) -> &mut Vec<u8> {
        if self.draft.len() > 1 {
            self.draft.push(b',');
        }
        self.draft.extend_from_slice(&[b'0' + slot, b',']);
        &mut self.draft
    }

    pub fn finish(&mut self) -> u32 {
        self.draft.push(b']');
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
        for (projection, number) in self.numbers {
            list[number as usize] = projection;
        }
        list
    }
}
