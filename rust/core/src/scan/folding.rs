//! The text as rules see it: one spelling for each character, and a way back to the original.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use wide::u8x16;

use super::Program;

pub const PLACEHOLDER: u8 = 0xfa;
pub const KEY_END: u8 = 0xff;
/// The quotes of JSON inside a string, one and two levels down.
pub const INNER_QUOTE: u8 = 0xfe;
pub const INNERMOST_QUOTE: u8 = 0xfd;

/// A byte of each escape, and the first letter of a placeholder.
const ASCII_SIGNS: [u8; 3] = *br"\%R";

pub struct Folds {
    characters: HashMap<char, Vec<u8>>,
    kinds: HashSet<String>,
    /// The bytes that foldable characters start with.
    leads: Vec<u8x16>,
    /// Those, and the ASCII signs.
    is_sign: [bool; 256],
}

pub struct Folded<'a> {
    pub original: &'a str,
    pub text: Cow<'a, [u8]>,
    /// An offset in `text`, and the same place in `original`.
    marks: Vec<(usize, usize)>,
}

impl Folded<'_> {
    pub fn unfold(&self, offset: usize) -> usize {
        let before = &self.marks[..self.marks.partition_point(|mark| mark.0 <= offset)];
        let (folded, original) = before.last().unwrap_or(&(0, 0));
        original + offset - folded
    }
}

impl Folds {
    pub fn new(program: &Program) -> Self {
        let first_byte = |(character, _): &(char, _)| character.to_string().as_bytes()[0];
        let mut is_sign = [false; 256];
        for sign in program.folds.iter().map(first_byte).chain(ASCII_SIGNS) {
            is_sign[usize::from(sign)] = true;
        }
        let leads = (0x80..=u8::MAX).filter(|&byte| is_sign[usize::from(byte)]);
        Self {
            characters: program.folds.iter().cloned().collect(),
            kinds: program.rules.iter().map(|rule| rule.kind.clone()).collect(),
            leads: leads.map(u8x16::splat).collect(),
            is_sign,
        }
    }

    /// The first offset, at or after `from`, at which something foldable may start.
    #[inline]
    fn next_place(&self, text: &[u8], mut from: usize) -> Option<usize> {
        loop {
            let at = self.next_sign(text, from)?;
            match text[at] {
                b'R' if at > from && text[at - 1] == b'[' => return Some(at - 1),
                b'R' => from = at + 1,
                _ => return Some(at),
            }
        }
    }

    #[inline]
    fn next_sign(&self, text: &[u8], mut from: usize) -> Option<usize> {
        let Some(last) = text.last_chunk::<16>() else {
            let is_sign = |&byte: &u8| self.is_sign[usize::from(byte)];
            return Some(from + text[from..].iter().position(is_sign)?);
        };
        while let Some(block) = text[from..].first_chunk::<16>() {
            match self.signs(block) {
                0 => from += 16,
                mask => return Some(from + mask.trailing_zeros() as usize),
            }
        }
        let mask = self.signs(last) >> (from + 16 - text.len());
        (mask != 0).then(|| from + mask.trailing_zeros() as usize)
    }

    #[inline]
    fn signs(&self, block: &[u8; 16]) -> u32 {
        let block = u8x16::from_array(*block);
        let any = |found: u8x16, &sign: &u8x16| found | block.simd_eq(sign);
        let mut found = (ASCII_SIGNS.map(u8x16::splat).iter()).fold(u8x16::splat(0), any);
        if block.to_bitmask() != 0 {
            found = self.leads.iter().fold(found, any);
        }
        found.to_bitmask()
    }

    #[inline]
    pub fn fold<'a>(&self, original: &'a str) -> Folded<'a> {
        let (mut text, mut marks) = (Vec::new(), Vec::new());
        let (mut copied, mut read) = (0, 0);
        let mut spare = [0; 4];
        while let Some(at) = self.next_place(original.as_bytes(), read) {
            let (length, plain) = self.plain(&original[at..], &mut spare);
            read = at + length;
            if let Some(plain) = plain {
                if marks.is_empty() {
                    text.reserve(original.len());
                    marks.reserve(16);
                }
                text.extend_from_slice(&original.as_bytes()[copied..at]);
                text.extend_from_slice(plain);
                copied = read;
                marks.push((text.len(), copied));
            }
        }
        let text = if marks.is_empty() {
            Cow::Borrowed(original.as_bytes())
        } else {
            text.extend_from_slice(&original.as_bytes()[copied..]);
            Cow::Owned(text)
        };
        Folded {
            original,
            text,
            marks,
        }
    }

    /// The length of what `rest` starts with, and what it folds to.
    fn plain<'a>(&'a self, rest: &str, spare: &'a mut [u8; 4]) -> (usize, Option<&'a [u8]>) {
        match rest.chars().next().unwrap_or_default() {
            '\\' => self.escape(rest, spare),
            '%' if rest.starts_with("%40") => (3, Some(b"@")),
            '[' => match self.placeholder_length(rest) {
                Some(length) => (length, Some(&[PLACEHOLDER])),
                None => (1, None),
            },
            other => (
                other.len_utf8(),
                self.characters.get(&other).map(Vec::as_slice),
            ),
        }
    }

    fn escape<'a>(&'a self, rest: &str, spare: &'a mut [u8; 4]) -> (usize, Option<&'a [u8]>) {
        let slashes = rest.bytes().take_while(|&byte| byte == b'\\').count();
        let plain: &[u8] = match rest.as_bytes().get(slashes) {
            Some(b'n' | b'r') => b"\x0b",
            Some(b't') => b"\t",
            Some(b'b' | b'f') => b"\x08",
            Some(b'/') => b"/",
            Some(b'"') if slashes % 4 == 1 => &[INNER_QUOTE],
            Some(b'"') if slashes % 8 == 3 => &[INNERMOST_QUOTE],
            Some(b'"') if slashes % 8 == 7 => b"\xfc",
            Some(b'u') => {
                let Some(character) = coded_character(&rest.as_bytes()[slashes + 1..]) else {
                    return (slashes, None);
                };
                let plain = match self.characters.get(&character) {
                    Some(plain) => plain,
                    None if character == '"' => &[INNER_QUOTE][..],
                    None => character.encode_utf8(spare).as_bytes(),
                };
                return (slashes + 5, Some(plain));
            }
            _ => return (slashes, None),
        };
        (slashes + 1, Some(plain))
    }

    fn placeholder_length(&self, rest: &str) -> Option<usize> {
        const LONGEST: usize = "[REDACTED::]".len() + 32 + 12;
        rest.strip_prefix("[REDACTED")?;
        let end = rest.bytes().take(LONGEST).position(|byte| byte == b']')?;
        let is_pseudonym = |hex: &str| {
            hex.len() == 12
                && hex
                    .bytes()
                    .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let mut parts = rest[..end].splitn(3, ':');
        (parts.next() == Some("[REDACTED")
            && parts.next().is_none_or(|kind| self.kinds.contains(kind))
            && parts.next().is_none_or(is_pseudonym))
        .then_some(end + 1)
    }
}

fn coded_character(hex: &[u8]) -> Option<char> {
    let mut digits = hex
        .get(..4)?
        .iter()
        .map(|&byte| char::from(byte).to_digit(16));
    let code = digits.try_fold(0, |code, digit| Some(code << 4 | digit?))?;
    Some(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
}
