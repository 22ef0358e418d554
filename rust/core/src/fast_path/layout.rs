//! Which key plays which role, and what a clean value for each role looks like.

use foldhash::HashMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Id,
    Text,
    Kind,
    Score,
    Phase,
    Expiry,
    /// Clean only as `null`.
    Null,
    /// Clean only as `false`.
    False,
    /// Copied into the record's policy key, under this slot.
    Policy(u8),
    /// The same, after a number that tells it from the other fields of its slot.
    Numbered(u8, u8),
    /// As `Policy`, for its lineage.
    Lineage(u8),
    /// An object whose keys have the roles of this level.
    Nested(usize),
    /// Copied into an outline with its key. With `inside`, an object is outlined by that level.
    Outlined {
        inside: Option<u32>,
        /// Whether a string, or a list of them, is left empty.
        is_blanked: bool,
    },
    /// The first or second name of an outlined record. The outline has its number instead.
    Name(u8),
}

pub struct Layout {
    /// Roles by folded key, in which `#` stands for any number. Level 0 is the record itself.
    pub levels: Vec<HashMap<String, Role>>,
    /// Exactly as spelled: the keys of an edge's two ends, then those that no plain edge has.
    pub edge_keys: Vec<String>,
    /// Exactly as spelled, and 32 at most: a record with all the keys of one list is not clean.
    pub doubtful_keys: Vec<Vec<String>>,
    /// The level that has the roles for the top of an outlined record.
    pub outline_level: usize,
    /// Exactly as spelled, and 32 at most: a record with all the keys of one list is outlined.
    pub outline_keys: Vec<Vec<String>>,
    pub phases: Vec<String>,
    pub max_line: usize,
}

impl Layout {
    /// A bit for each place that a key has in the flattened `doubtful_keys` or `outline_keys`.
    pub fn key_bits(&self, level: usize, key: &str) -> u32 {
        let lists = match level {
            0 => &self.doubtful_keys,
            _ if level == self.outline_level => &self.outline_keys,
            _ => return 0,
        };
        let places = lists.iter().flatten().zip(0..u32::BITS);
        let own = places.filter(|(each, _)| *each == key);
        own.map(|(_, place)| 1 << place).sum()
    }

    /// `key_bits` is the union over all the keys of a record.
    #[inline]
    pub fn is_doubtful(&self, key_bits: u32) -> bool {
        Self::has_whole_list(&self.doubtful_keys, key_bits)
    }

    pub fn is_outlined(&self, key_bits: u32) -> bool {
        Self::has_whole_list(&self.outline_keys, key_bits)
    }

    #[inline]
    fn has_whole_list(lists: &[Vec<String>], mut key_bits: u32) -> bool {
        lists.iter().any(|keys| {
            let has_all = key_bits.trailing_ones() as usize >= keys.len();
            key_bits >>= keys.len();
            has_all
        })
    }

    pub fn is_phase(&self, value: &str) -> bool {
        self.phases.iter().any(|phase| phase == value)
    }

    /// A subset of RFC 3339 that is surely a real time; the 29th of February is not in it.
    pub fn is_time(value: &str) -> bool {
        let number = |at: usize| value[at..at + 2].parse::<u8>().unwrap_or(u8::MAX);
        let shape: String = value
            .chars()
            .map(|c| if c.is_ascii_digit() { '0' } else { c })
            .collect();
        let Some(rest) = shape.strip_prefix("0000-00-00T00:00:00") else {
            return false;
        };
        let zone = rest
            .strip_prefix(".0")
            .map_or(rest, |fraction| fraction.trim_start_matches('0'));
        let days = match number(5) {
            2 => 28,
            4 | 6 | 9 | 11 => 30,
            1..=12 => 31,
            _ => 0,
        };
        let is_clock = |at| number(at) < 24 && number(at + 3) < 60;
        number(0) > 0
            && (1..=days).contains(&number(8))
            && is_clock(11)
            && number(17) < 60
            && (zone == "Z" || matches!(zone, "+00:00" | "-00:00") && is_clock(value.len() - 5))
    }
}

/// Looks up roles, remembering the keys it has folded.
pub struct Roles<'a> {
    layout: &'a Layout,
    known: Vec<HashMap<String, Option<Role>>>,
}

impl<'a> Roles<'a> {
    /// Bounds the cache, since keys that are data, such as ids, never repeat.
    const MOST_KNOWN: usize = 1024;

    pub fn new(layout: &'a Layout) -> Self {
        let known = vec![HashMap::default(); layout.levels.len()];
        Self { layout, known }
    }

    #[inline]
    pub fn of(&mut self, level: usize, key: &str) -> Option<Role> {
        let known = &mut self.known[level];
        if let Some(&role) = known.get(key) {
            return role;
        }
        let (roles, folded) = (&self.layout.levels[level], fold(key));
        let stem = folded.trim_end_matches(|c: char| c.is_ascii_digit());
        let numbered = || (stem != folded).then(|| roles.get(&format!("{stem}#")))?;
        let role = roles.get(&folded).or_else(numbered).copied();
        if known.len() < Self::MOST_KNOWN {
            known.insert(key.to_owned(), role);
        }
        role
    }
}

/// As `phase_memory.formats.layout.fold`.
fn fold(key: &str) -> String {
    key.chars()
        .filter(|c| c.is_ascii_alphanumeric() || !c.is_ascii())
        .filter(|c| !matches!(c, '\u{a0}' | '\u{200b}' | '\u{feff}'))
        .map(|c| c.to_ascii_lowercase())
        .collect()
}

/// The single-valued roles that one record has filled.
#[derive(Default)]
pub struct Seen(u8);

impl Seen {
    /// `None` if the record states the same field twice.
    #[inline]
    pub fn note(&mut self, role: Role) -> Option<()> {
        let bit = match role {
            Role::Text => 1,
            Role::Id => 2,
            Role::Kind => 4,
            Role::Score => 8,
            Role::Phase => 16,
            Role::Expiry => 32,
            _ => 0,
        };
        (self.0 & bit == 0).then(|| self.0 |= bit)
    }

    pub fn has_text(&self) -> bool {
        self.0 & 1 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_a_key_fold_alike() {
        for key in [
            "trust_zone",
            "trustZone",
            "Trust Zone",
            "\u{feff}TRUST-ZONE",
        ] {
            assert_eq!(fold(key), "trustzone");
        }
        assert_eq!(fold("用户id"), "用户id");
    }

    #[test]
    fn only_real_times_are_clean() {
        assert!(Layout::is_time("2027-01-31T23:59:59Z"));
        assert!(Layout::is_time("2027-04-30T00:00:00.123456-05:30"));
        for time in [
            "2027-04-31T00:00:00Z",
            "2027-13-01T00:00:00Z",
            "2027-01-01T24:00:00Z",
            "2027-01-01T00:00:00+24:00",
            "2027-01-01T00:00:00.Z",
            "2027-01-01T00:00:00",
            "0000-01-01T00:00:00Z",
            "二〇二七",
        ] {
            assert!(!Layout::is_time(time), "{time}");
        }
    }
}
