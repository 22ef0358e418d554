//! Dropping from a policy key the labels and tenant names that cannot change its verdict, so that
//! records which differ only in those share one decision. Python says which ones matter. A value
//! with an unusual form is left as it is.

use super::policy_key::fields;
use crate::json;

/// In bytes. A longer list might have more than `MAX_LABELS` labels, and must still be refused.
const LONGEST_LIST: usize = 1000;

pub struct Blur {
    /// In these slots, a word matters only if it contains one of `words`, in any case.
    pub word_slots: Vec<u8>,
    pub words: Vec<String>,
    /// In these slots, all names but `own_name` are alike, and become `other_name`, which is JSON.
    pub name_slots: Vec<u8>,
    pub own_name: String,
    pub other_name: String,
}

impl Blur {
    pub fn apply(&self, draft: &[u8], out: &mut Vec<u8>) {
        out.clear();
        if draft.starts_with(b"{") {
            return out.extend_from_slice(draft);
        }
        let mut counts = [0_u32; super::SLOTS as usize];
        fields(draft).for_each(|(slot, _)| counts[usize::from(slot)] += 1);
        for (slot, value) in fields(draft) {
            out.extend_from_slice(&[b'\n', slot]);
            // A slot with several values is left whole, since Python checks that they agree.
            let (start, is_alone) = (out.len(), counts[usize::from(slot)] == 1);
            if is_alone && self.name_slots.contains(&slot) && self.is_other_name(value) {
                out.extend_from_slice(self.other_name.as_bytes());
            } else if !(is_alone && self.word_slots.contains(&slot))
                || self.write_words(value, out).is_none()
            {
                out.truncate(start);
                out.extend_from_slice(value);
            }
        }
    }

    fn is_other_name(&self, value: &[u8]) -> bool {
        let name = match value {
            [b'"', name @ .., b'"'] if !name.contains(&b'\\') => name,
            _ if value.len() < 16 && value.iter().all(u8::is_ascii_digit) => value,
            _ => return false,
        };
        !name.is_empty() && name != self.own_name.as_bytes()
    }

    /// `None` unless `list` has only strings of printable ASCII, with no escapes.
    fn write_words(&self, list: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && *byte != b'\\';
        (list.len() < LONGEST_LIST && list.iter().all(is_plain)).then_some(())?;
        let mut parts = list.strip_prefix(b"[\"")?.split(|&byte| byte == b'"');
        out.push(b'[');
        loop {
            let word = parts.next()?;
            let is_in = |own: &String| {
                let mut windows = word.windows(own.len().max(1));
                windows.any(|part| part.eq_ignore_ascii_case(own.as_bytes()))
            };
            if self.words.iter().any(is_in) {
                out.push(b'"');
                out.extend_from_slice(word);
                out.extend_from_slice(b"\",");
            }
            match parts.next()? {
                b"," | b", " => {}
                b"]" => break,
                _ => return None,
            }
        }
        json::close(out, b']');
        Some(())
    }
}
