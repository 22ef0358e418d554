//! The ids of records that have a name instead: keyed digests, as `Key.opaque_ids` makes them.

use crate::json::string;

pub const ID_PREFIX: &str = "id:";
const ID_BYTES: usize = 12;

/// What Python read in an outline.
pub struct Named<'a> {
    pub kind: &'a str,
    /// The start of a JSON list that the name completes. If empty, the name stands alone.
    pub path: &'a [u8],
}

pub struct Naming<'a> {
    pub key: [u8; 32],
    /// By policy key.
    pub outlines: Vec<Option<Named<'a>>>,
}

impl Naming<'_> {
    pub(super) fn of(&self, policy_key: u32) -> Option<&Named<'_>> {
        self.outlines.get(policy_key as usize)?.as_ref()
    }

    pub(super) fn id(&self, path: &[u8], name: &str) -> String {
        let digest = if path.is_empty() {
            blake3::keyed_hash(&self.key, name.as_bytes())
        } else {
            let mut list = Vec::with_capacity(path.len() + name.len() + 3);
            list.extend_from_slice(path);
            string::write(&mut list, name);
            list.push(b']');
            blake3::keyed_hash(&self.key, &list)
        };
        let mut id = String::with_capacity(ID_PREFIX.len() + 2 * ID_BYTES);
        id.push_str(ID_PREFIX);
        for byte in &digest.as_bytes()[..ID_BYTES] {
            id.extend(
                [byte >> 4, byte & 15].map(|n| char::from(b"0123456789abcdef"[usize::from(n)])),
            );
        }
        id
    }
}
