//! What is known of short strings. Records repeat their keys and many of their values, and
//! looking one up is quicker than even the first pass over it.

use wide::u8x16;

use super::generated::within;

const SLOTS: usize = 512;

/// What a JSON key means for its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    None,
    /// It speaks against a credential, as `id` does.
    Excuse,
    /// Rules see it before the value.
    Label,
}

#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// With no key above it, it has nothing to scrub.
    pub is_harmless: bool,
    /// Known once it has been met as a key.
    pub role: Option<Role>,
}

/// A string of up to 32 bytes: its length and its two ends, which may overlap.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Word(usize, u128, u128);

impl Word {
    #[inline]
    pub fn new(bytes: &[u8]) -> Option<Self> {
        fn ends<const N: usize>(bytes: &[u8]) -> Option<[[u8; N]; 2]> {
            Some([*bytes.first_chunk()?, *bytes.last_chunk()?])
        }
        let [first, last] = match bytes.len() {
            1..4 => [bytes[0], bytes[bytes.len() - 1]]
                .map(|end| u128::from(u16::from_le_bytes([end, bytes[bytes.len() / 2]]))),
            4..8 => ends(bytes)?.map(|end| u32::from_le_bytes(end).into()),
            8..16 => ends(bytes)?.map(|end| u64::from_le_bytes(end).into()),
            16..=32 => ends(bytes)?.map(u128::from_le_bytes),
            _ => return None,
        };
        Some(Self(bytes.len(), first, last))
    }

    /// The same with 0 for each digit, which is all that triggers see of one.
    #[inline]
    pub fn shape(self) -> Self {
        let blurred = |end: u128| {
            let bytes = u8x16::from_array(end.to_le_bytes());
            let values = within(bytes, b'0', b'9') & bytes & u8x16::splat(0x0f);
            u128::from_le_bytes((bytes ^ values).to_array())
        };
        Self(self.0, blurred(self.1), blurred(self.2))
    }

    #[inline]
    fn slot(&self) -> usize {
        let mixed = self.1 ^ self.2.rotate_left(29);
        let mixed = (mixed >> 64) as u64 ^ mixed as u64;
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
    }
}

/// Each word has one slot, and takes it from whichever word had it.
pub struct Words(Box<[(Word, Facts); SLOTS]>);

impl Default for Words {
    fn default() -> Self {
        Self(Box::new([Default::default(); SLOTS]))
    }
}

impl Words {
    #[inline]
    pub fn get(&self, word: &Word) -> Option<Facts> {
        let (known, facts) = &self.0[word.slot()];
        (known == word).then_some(*facts)
    }

    pub fn set(&mut self, word: Word, facts: Facts) {
        self.0[word.slot()] = (word, facts);
    }

    pub fn set_role(&mut self, word: &Word, role: Role) {
        let (known, facts) = &mut self.0[word.slot()];
        if known == word {
            facts.role = Some(role);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_tells_words_apart() {
        for length in 1..=32 {
            let word = Word::new(&vec![b'a'; length]);
            assert!(word.is_some() && word != Word::new(&vec![b'a'; length + 1]));
            for at in 0..length {
                let mut other = vec![b'a'; length];
                other[at] = b'b';
                assert!(word != Word::new(&other), "{length} {at}");
            }
        }
    }
}
