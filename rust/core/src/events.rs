//! Picking out the lines of a log that are worth parsing.
//!
//! Lines are skimmed, not checked. A line with anything unusual is left to the full parse.

use foldhash::{HashMap, HashSet};
use wide::u8x16;

use crate::parallel::{map_slices, threads};
use crate::tree::split;

/// Joins the unauthenticated lines that the log keeps as one. See `docs/reference/formats.md`.
const STRAY_SEPARATOR: u8 = 0x1e;
const BYTES_PER_THREAD: usize = 128 << 10;

/// The positions of quotes, backslashes and control characters, and with `BRACKETS` of brackets.
struct Marks<'a, const BRACKETS: bool> {
    data: &'a [u8],
    block: usize,
    bits: u64,
}

impl<'a, const BRACKETS: bool> Marks<'a, BRACKETS> {
    fn new(data: &'a [u8]) -> Self {
        Self {
            data,
            block: 0,
            bits: Self::in_block(data),
        }
    }

    #[inline(always)]
    fn in_block(rest: &[u8]) -> u64 {
        let mut padded = [b' '; 64];
        let block = rest.first_chunk().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let mut bits = 0;
        for (at, bytes) in block.as_chunks::<16>().0.iter().enumerate() {
            let (bytes, all) = (u8x16::from_array(*bytes), u8x16::splat);
            let mut found = bytes.simd_eq(all(b'"')) | bytes.simd_eq(all(b'\\'));
            found |= (bytes & all(0xe0)).simd_eq(all(0));
            if BRACKETS {
                let curly = bytes | all(0x20);
                found |= curly.simd_eq(all(b'{')) | curly.simd_eq(all(b'}'));
            }
            bits |= u64::from(found.to_bitmask()) << (16 * at);
        }
        bits
    }
}

impl<const BRACKETS: bool> Iterator for Marks<'_, BRACKETS> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.bits == 0 {
            self.block += 64;
            self.bits = Self::in_block(self.data.get(self.block..)?);
        }
        let at = self.block + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(at)
    }
}

impl<const BRACKETS: bool> Marks<'_, BRACKETS> {
    /// Where the string that has just begun ends. `None` for a control character, and for the
    /// escapes `\u` and `\/`, without which a string has only one spelling.
    #[inline(always)]
    fn end_of_string(&mut self) -> Option<usize> {
        loop {
            let at = self.next()?;
            match self.data[at] {
                b'"' => return Some(at),
                b'\\' => match self.data.get(at + 1)? {
                    b'"' | b'\\' => _ = self.next(),
                    b'b' | b'f' | b'n' | b'r' | b't' => {}
                    _ => return None,
                },
                ..0x20 => return None,
                _ => {}
            }
        }
    }
}

/// Strings to look for, as orjson spells them between the quotes.
pub struct Needles {
    spellings: HashSet<Box<[u8]>>,
    /// A prefilter, indexed by `slot`. It rules out most strings without hashing them.
    slots: Box<[bool; 1 << 16]>,
}

impl Default for Needles {
    fn default() -> Self {
        Self {
            spellings: HashSet::default(),
            slots: Box::new([false; _]),
        }
    }
}

impl Needles {
    pub fn add(&mut self, spelling: &[u8]) {
        self.slots[slot(spelling)] = true;
        self.spellings.insert(spelling.into());
    }

    /// How many lines come before the first that may hold a needle, and where that one starts.
    pub fn find(&self, lines: &[u8]) -> (usize, usize) {
        let (mut skipped, mut start) = (0, 0);
        let mut marks = Marks::<false>::new(lines);
        while let Some(at) = marks.next() {
            match lines[at] {
                b'"' => match marks.end_of_string() {
                    Some(end) if !self.has(&lines[at + 1..end]) => {}
                    _ => break,
                },
                b'\n' => (skipped, start) = (skipped + 1, at + 1),
                STRAY_SEPARATOR => break,
                _ => {}
            }
        }
        (skipped, start)
    }

    #[inline(always)]
    fn has(&self, spelling: &[u8]) -> bool {
        self.slots[slot(spelling)] && self.spellings.contains(spelling)
    }
}

#[inline(always)]
fn slot(spelling: &[u8]) -> usize {
    let last = spelling
        .last_chunk()
        .map_or(0, |two| u16::from_le_bytes(*two));
    usize::from(last ^ (spelling.len() as u16).wrapping_mul(0x9e37))
}

/// The keys of an object that matter, each with its place among the values and its own keys.
#[derive(Default)]
struct Fields {
    keys: Vec<(Box<[u8]>, usize, Fields)>,
}

impl Fields {
    /// The tree of these paths, and how many places it has. The first path gets place 0.
    fn of(paths: &[Vec<String>]) -> (Self, usize) {
        let (mut root, mut places) = (Self::default(), 0);
        for path in paths {
            let mut object = &mut root;
            for key in path.iter().map(String::as_bytes) {
                let known = object.keys.iter().position(|each| *each.0 == *key);
                let at = known.unwrap_or_else(|| {
                    object.keys.push((key.into(), places, Self::default()));
                    places += 1;
                    object.keys.len() - 1
                });
                object = &mut object.keys[at].2;
            }
        }
        (root, places)
    }

    /// Reads an object to its end. A string's value is its text with the opening quote; any
    /// other's is its first byte, which tells true, false and null apart.
    fn read<'a>(&self, marks: &mut Marks<'a, true>, values: &mut [&'a [u8]]) -> Option<usize> {
        let (line, mut depth) = (marks.data, 0);
        loop {
            let at = marks.next()?;
            match line[at] {
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 0 => return Some(at),
                b'}' | b']' => depth -= 1,
                b'"' if depth > 0 => _ = marks.end_of_string()?,
                b'"' => {
                    let end = marks.end_of_string()?;
                    let key = &line[at + 1..end];
                    let Some((_, place, inner)) = self.keys.iter().find(|each| *each.0 == *key)
                    else {
                        continue;
                    };
                    let start = end + 2;
                    let stop = match line.get(end + 1..=start)? {
                        [b' ', _] | [b':', b' '] => return None,
                        [b':', b'"'] => marks.next().and_then(|_| marks.end_of_string())?,
                        [b':', b'{'] => marks
                            .next()
                            .and_then(|_| inner.read(marks, values))
                            .map(|_| start + 1)?,
                        [b':', _] => start + 1,
                        _ => continue,
                    };
                    let earlier = std::mem::replace(&mut values[*place], &line[start..stop]);
                    if !earlier.is_empty() {
                        return None;
                    }
                }
                _ => return None,
            }
        }
    }
}

/// Lines that are alike, each by its position among the lines.
pub struct Group {
    /// Stands for their values. Empty for a line whose values are in doubt.
    pub key: Vec<u8>,
    pub earliest: u32,
    pub latest: u32,
    pub lines: Vec<u32>,
}

/// Returns the offsets of the lines' starts and of the last one's end, and the lines grouped by
/// their values at `paths`.
///
/// The first path leads to a time in UTC. Lines are grouped by that time's format and not by its
/// value, so that the times within a group sort as text.
pub fn group(lines: &[u8], paths: &[Vec<String>]) -> (Vec<u64>, Vec<Group>) {
    let (fields, places) = Fields::of(paths);
    let parts = threads().min(lines.len() / BYTES_PER_THREAD).max(1);
    let grouped = map_slices(&split(lines, parts), parts, |runs| {
        runs.iter()
            .map(|run| group_run(run, &fields, places))
            .collect::<Vec<_>>()
    });
    let (mut starts, mut groups) = (vec![0], Vec::new());
    for (ends, own) in grouped.into_iter().flatten() {
        let (before, offset) = (starts.len() as u32 - 1, starts[starts.len() - 1]);
        starts.extend(ends.iter().map(|end| offset + end));
        for mut group in own {
            let positions = [&mut group.earliest, &mut group.latest];
            positions
                .into_iter()
                .chain(&mut group.lines)
                .for_each(|at| *at += before);
            groups.push(group);
        }
    }
    (starts, groups)
}

/// A group, with the times of its earliest line and its latest.
type Timed<'a> = (Group, &'a [u8], &'a [u8]);

fn group_run(run: &[u8], fields: &Fields, places: usize) -> (Vec<u64>, Vec<Group>) {
    let mut alike: HashMap<Vec<u8>, Timed> = HashMap::default();
    let (mut ends, mut groups, mut key) = (Vec::new(), Vec::new(), Vec::new());
    let (mut values, mut start) = (vec![&run[..0]; places], 0);
    for end in memchr::memchr_iter(b'\n', run) {
        let (line, at) = (&run[start..end], ends.len() as u32);
        start = end + 1;
        ends.push(start as u64);
        let alone = || Group {
            key: Vec::new(),
            earliest: at,
            latest: at,
            lines: vec![at],
        };
        values.fill(&[]);
        let mut marks = Marks::new(line);
        marks.next();
        let is_plain = line.starts_with(b"{\"")
            && fields.read(&mut marks, &mut values) == Some(line.len() - 1);
        let time = values[0];
        if !is_plain || !time.ends_with(b"Z") {
            groups.push(alone());
            continue;
        }
        key.clear();
        key.extend(
            time.iter()
                .map(|&byte| if byte.is_ascii_digit() { b'0' } else { byte }),
        );
        for value in &values[1..] {
            key.push(b'\n');
            key.extend_from_slice(value);
        }
        let Some((group, earliest, latest)) = alike.get_mut(&key) else {
            alike.insert(key.clone(), (alone(), time, time));
            continue;
        };
        group.lines.push(at);
        if time > *latest {
            (group.latest, *latest) = (at, time);
        } else if time < *earliest {
            (group.earliest, *earliest) = (at, time);
        }
    }
    groups.extend(
        alike
            .into_iter()
            .map(|(key, (group, ..))| Group { key, ..group }),
    );
    (ends, groups)
}
