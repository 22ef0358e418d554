//! Runs that look generated, and what the words around them say.

use std::ops::Range;

use foldhash::HashMap;
use wide::u8x16;

use super::bloom::BloomFilter;
use super::folding::{KEY_END, PLACEHOLDER};
use super::matching::{LOOK_BACK_BYTES, backwards, forwards};
use super::pattern::{Caches, Pattern, Patterns};

const SHORTEST_RUN: usize = 16;
const RUN_SIGHT: usize = 128;
pub const LONGEST_ID: usize = RUN_SIGHT;
const LEAST_SURPRISE: i32 = 6;
pub const ID_SURPRISE: i32 = 12;
pub const CLUE_SIGHT: usize = 128;
const CLUE_REACH: i32 = 4;
const PAUSE: i32 = 2;
/// A telling word makes the ambiguous one after it certain, as in "Stripe key".
const TELLING: i32 = 2;
const AMBIGUOUS: i32 = 5;
const CERTAIN: i32 = 6;
const SHORTEST_COMPOUND: usize = 5;
/// Nothing further than this from the start of a run decides which rules are tried on it.
pub const RUN_REACH: usize = 2 * RUN_SIGHT + CLUE_SIGHT + 1;

/// The patterns for what stands in and around a run.
pub struct Phrases {
    lead: Pattern,
    /// Two questions in one pass: it matches all that is in sight if the run refers back, and
    /// less if the run is named.
    before: Pattern,
    explained: Pattern,
}

impl Phrases {
    pub fn new([lead, named, refers_back, explained]: [String; 4], all: &mut Patterns) -> Self {
        Self {
            lead: all.get(lead),
            before: all.get(format!("(?:{refers_back})(?s:.*)|{named}")),
            explained: all.get(explained),
        }
    }
}

pub struct Vocabulary {
    phrases: Phrases,
    weights: HashMap<Word, i32>,
    endings: Vec<(Word, i32)>,
    /// Up to six last letters of each listed word; and inverted, three of each ending.
    /// Few other words get past this.
    last_letters: BloomFilter,
    pairs: Box<[[i8; 128]; 128]>,
}

/// A run that looks generated, without the plain words at its start.
pub struct Run {
    pub span: Range<usize>,
    pub surprise: i32,
    pub is_id: bool,
}

/// The last 16 letters of a word in lower case, with the last one in the lowest byte.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Word(u128);

impl Word {
    fn new(letters: &[u8]) -> Self {
        let push = |word: u128, letter: &u8| word << 8 | u128::from(letter.to_ascii_lowercase());
        Self(letters.iter().fold(0, push))
    }

    fn bits(self) -> u32 {
        128 - self.0.leading_zeros() / 8 * 8
    }

    fn after(self, first: Self) -> Self {
        Self(first.0.unbounded_shl(self.bits()) | self.0)
    }

    fn last(self, letters: u32) -> u64 {
        self.0 as u64 & u64::MAX >> (64 - 8 * letters)
    }

    fn ends_with(self, end: Self) -> bool {
        (self.0 ^ end.0).trailing_zeros() >= end.bits()
    }
}

impl Vocabulary {
    pub fn new(phrases: Phrases, usual_pairs: &str, clues: &[(i32, String)]) -> Self {
        let (mut weights, mut endings) = (HashMap::default(), Vec::new());
        let mut last_letters = BloomFilter::default();
        for (weight, words) in clues {
            for word in words.split_whitespace() {
                let listed = Word::new(word.trim_start_matches('*').as_bytes());
                if word.starts_with('*') {
                    endings.push((listed, *weight));
                    last_letters.insert(!listed.last(3));
                }
                weights.insert(listed, *weight);
                (1..=6).for_each(|letters| last_letters.insert(listed.last(letters)));
            }
        }
        let mut is_usual = [[false; 128]; 128];
        for pair in usual_pairs.split_whitespace().map(str::as_bytes) {
            is_usual[usize::from(pair[0])][usize::from(pair[1])] = true;
        }
        let lower = |byte: u8| usize::from(byte.to_ascii_lowercase());
        let of_pair = |first: u8, second: u8| match (first, second) {
            _ if !second.is_ascii_alphanumeric() => -1,
            _ if !first.is_ascii_alphanumeric() => 0,
            (b'0'..=b'9', b'0'..=b'9') => 0,
            (b'a'..=b'z', b'A'..=b'Z') => 1,
            _ if is_usual[lower(first)][lower(second)] => -1,
            _ => 2,
        };
        let row = |first| std::array::from_fn(|second| of_pair(first as u8, second as u8));
        Self {
            phrases,
            weights,
            endings,
            last_letters,
            pairs: Box::new(std::array::from_fn(row)),
        }
    }

    /// The run at `span`, if it looks generated.
    #[inline]
    pub(super) fn examine(
        &self,
        text: &[u8],
        mut span: Range<usize>,
        caches: &mut Caches,
    ) -> Option<Run> {
        let run = &text[span.start..span.end.min(span.start + RUN_SIGHT)];
        let is_id = is_id(&text[span.clone()]);
        let mut surprise = ID_SURPRISE;
        if !is_id {
            let of = |pair: &[u8]| {
                i32::from(self.pairs[usize::from(pair[0] & 127)][usize::from(pair[1] & 127)])
            };
            // Most runs are names, which fall short wherever their plain words end.
            let most = run
                .windows(2)
                .fold(0, |most, pair| (most + of(pair)).max(0));
            if most < LEAST_SURPRISE {
                return None;
            }
            let lead = self.phrases.lead.end(forwards(run), caches).unwrap_or(0);
            surprise = run[lead..].windows(2).map(of).sum();
            span.start += lead;
        }
        (surprise >= LEAST_SURPRISE).then_some(Run {
            span,
            surprise,
            is_id,
        })
    }

    /// How strongly the words around a run, in a text under `key`, announce a credential.
    pub(super) fn evidence(&self, key: &[u8], text: &[u8], run: &Run, caches: &mut Caches) -> i32 {
        let joined;
        let mut before = &text[..run.span.start];
        if !key.is_empty() && before.len() < CLUE_SIGHT {
            joined = [key, &[KEY_END], before].concat();
            before = &joined;
        }
        let behind = backwards(before, LOOK_BACK_BYTES);
        let (behind_name, farthest) = match self.phrases.before.end(behind, caches) {
            Some(LOOK_BACK_BYTES) => (1, PAUSE),
            Some(_) => (if run.is_id { CLUE_REACH } else { PAUSE }, CLUE_REACH),
            None => (1, CLUE_REACH),
        };
        let evidence = self.weigh_within(before, behind_name, farthest);
        if evidence < 0 || run.span.len() > RUN_SIGHT {
            return evidence;
        }
        let after = &text[run.span.end..text.len().min(run.span.end + CLUE_SIGHT)];
        let Some((words, _)) = self.phrases.explained.value(after, caches) else {
            return evidence;
        };
        match self.weigh_within(&after[words], CLUE_REACH, CLUE_REACH) {
            ..0 if evidence == 0 => -1,
            explained if behind_name > 1 => evidence.max(explained - PAUSE),
            explained => evidence.max(explained),
        }
    }

    /// The evidence in the last words of `text`.
    pub(super) fn weigh(&self, text: &[u8]) -> i32 {
        self.weigh_within(text, 1, CLUE_REACH)
    }

    /// What stands before the last word is at least `behind_name` away, and at most `farthest`.
    fn weigh_within(&self, text: &[u8], behind_name: i32, farthest: i32) -> i32 {
        let mut behind = &text[text.len().saturating_sub(CLUE_SIGHT)..];
        let (mut distance, mut evidence, mut step) = (0, 0, 0);
        while distance < CLUE_REACH
            && let Some(token) = pop_token(&mut behind)
        {
            let weight = self.weight(token, behind);
            match weight {
                Some(weight) if weight + distance < 0 => {
                    return if evidence > 0 { evidence } else { -1 };
                }
                Some(AMBIGUOUS) if distance == 0 && self.is_telling(behind) => evidence = CERTAIN,
                Some(weight) => evidence = evidence.max(weight - distance),
                None => {}
            }
            step = match token.length {
                1 if token.word == Token::PAUSE.word && step != PAUSE => PAUSE,
                2.. if weight != Some(0) => 1,
                _ => continue,
            };
            distance = (distance + step).max(behind_name).min(farthest);
        }
        evidence
    }

    /// Whether the last word of `text` speaks of a credential or names a service.
    fn is_telling(&self, mut text: &[u8]) -> bool {
        pop_token(&mut text).and_then(|token| self.weight(token, text)) >= Some(TELLING)
    }

    #[inline(always)]
    fn weight(&self, token: Token, behind: &[u8]) -> Option<i32> {
        let (word, filter) = (token.word, &self.last_letters);
        let may_have_ending = filter.may_hold(!word.last(3));
        (may_have_ending | filter.may_hold(word.last(6))).then_some(())?;
        self.look_up(token, behind, may_have_ending)
    }

    fn look_up(&self, token: Token, mut behind: &[u8], may_have_ending: bool) -> Option<i32> {
        // Capitals may end a name, as in OpenAI. Other short words would spell one by chance.
        let (word, is_short) = (token.word, token.length <= 2);
        let own = self.weights.get(&word);
        if own == Some(&0) || is_short && !token.is_capitals {
            return own.copied();
        }
        let first = pop_token(&mut behind)
            .filter(|first| !is_short || first.length + token.length >= SHORTEST_COMPOUND);
        let both = first.map(|first| word.after(first.word));
        let ending = || self.endings.iter().find(|each| word.ends_with(each.0));
        let weight = both.and_then(|both| self.weights.get(&both)).or(own);
        weight
            .or_else(|| Some(&may_have_ending.then(ending)??.1))
            .copied()
    }
}

/// A word, a number or a pause.
#[derive(Clone, Copy)]
struct Token {
    word: Word,
    length: usize,
    is_capitals: bool,
}

impl Token {
    const PAUSE: Self = Self::new(Word(b',' as u128), 1);
    const NUMBER: Self = Self::new(Word(u16::from_be_bytes(*b"0 ") as u128), 2);

    const fn new(word: Word, length: usize) -> Self {
        Self {
            word,
            length,
            is_capitals: false,
        }
    }
}

/// Takes the last token off a text. A placeholder ends the search.
#[inline(always)]
fn pop_token(text: &mut &[u8]) -> Option<Token> {
    let is_small = |byte: &u8| matches!(byte, b'a'..=b'z' | 0x80..0xf0);
    let is_capitals = loop {
        let (last, rest) = text.split_last()?;
        if is_small(last) || last.is_ascii_uppercase() {
            break last.is_ascii_uppercase();
        }
        *text = rest;
        match (rest.last(), *last) {
            (_, PLACEHOLDER) => return None,
            (_, b'\n' | 0x0b | b',' | b';') | (Some(b'.'), b' ') => return Some(Token::PAUSE),
            (Some(b'0'..=b'9'), b' ') => return Some(Token::NUMBER),
            _ => {}
        }
    };
    // A loop over the letters would be guessed wrong at the end of every word.
    let tail = text.last_chunk().copied().unwrap_or_else(|| {
        let mut tail = [0; 16];
        tail[16 - text.len()..].copy_from_slice(text);
        tail
    });
    let bytes = u8x16::from_array(tail);
    let capitals = within(bytes, b'A', b'Z');
    let letters = match is_capitals {
        true => capitals,
        false => within(bytes, b'a', b'z') | within(bytes, 0x80, 0xef),
    };
    let mut length = (letters.to_bitmask() as u16).leading_ones() as usize;
    let before = |length| text.iter().rev().skip(length);
    if length == tail.len() {
        let goes_on = |byte: &&u8| match is_capitals {
            true => byte.is_ascii_uppercase(),
            false => is_small(byte),
        };
        length += before(length).take_while(goes_on).count();
    }
    length += usize::from(before(length).next().is_some_and(u8::is_ascii_uppercase));
    *text = &text[..text.len() - length];
    let lower = u128::from_be_bytes((bytes | capitals & u8x16::splat(0x20)).to_array());
    Some(Token {
        word: Word(lower & u128::MAX >> (128 - 8 * length.min(16))),
        length,
        is_capitals,
    })
}

/// A UUID, or from 32 to `LONGEST_ID` characters of hex, in lower case.
#[inline]
pub fn is_id(run: &[u8]) -> bool {
    const HEX: u32 = 0xffff;
    let (32..=LONGEST_ID, Some(last)) = (run.len(), run.last_chunk()) else {
        return false;
    };
    let hex = |block: &[u8; 16]| {
        let block = u8x16::from_array(*block);
        (within(block, b'0', b'9') | within(block, b'a', b'f')).to_bitmask()
    };
    let (blocks, _) = run.as_chunks();
    if run.len() == 36 && [8, 13, 18, 23].iter().all(|&at| run[at] == b'-') {
        let dashes = 1 << 8 | 1 << 13 | 1 << 18 | 1 << 23;
        return hex(&blocks[0]) | hex(&blocks[1]) << 16 == !dashes && hex(last) >> 12 == 0xf;
    }
    hex(last) == HEX && blocks.iter().all(|block| hex(block) == HEX)
}

/// The spans of the long runs of letters, digits and `_+/-`.
pub struct LongRuns<'a> {
    text: &'a [u8],
    read: usize,
    start: usize,
}

impl<'a> LongRuns<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            read: 0,
            start: 0,
        }
    }
}

impl Iterator for LongRuns<'_> {
    type Item = Range<usize>;

    /// A run that is as long as a block cannot lie inside one, so only their edges matter.
    #[inline(always)]
    fn next(&mut self) -> Option<Range<usize>> {
        let last = self.text.last_chunk::<SHORTEST_RUN>()?;
        let mut run_at = |at: usize, gaps: u32| {
            let run = self.start..at + gaps.trailing_zeros() as usize;
            self.start = at + gaps.checked_ilog2()? as usize + 1;
            (run.end - run.start >= SHORTEST_RUN).then_some(run)
        };
        for block in self.text.get(self.read..)?.as_chunks().0 {
            self.read += SHORTEST_RUN;
            if let Some(run) = run_at(self.read - SHORTEST_RUN, gaps(block)) {
                return Some(run);
            }
        }
        let rest = self.text.len() - self.read;
        self.read += SHORTEST_RUN;
        let gaps = (gaps(last) | 1 << SHORTEST_RUN) >> (SHORTEST_RUN - rest);
        run_at(self.read - SHORTEST_RUN, gaps)
    }
}

/// A bit for each byte that cannot be part of a run.
#[inline]
fn gaps(block: &[u8; 16]) -> u32 {
    let (block, all) = (u8x16::from_array(*block), u8x16::splat);
    let signs = block.simd_eq(all(b'_')) | block.simd_eq(all(b'-')) | block.simd_eq(all(b'+'));
    let inside = within(block | all(0x20), b'a', b'z') | within(block, b'/', b'9') | signs;
    inside.to_bitmask() ^ 0xffff
}

#[inline(always)]
pub fn within(bytes: u8x16, first: u8, last: u8) -> u8x16 {
    let offsets = bytes - u8x16::splat(first);
    offsets.min(u8x16::splat(last - first)).simd_eq(offsets)
}
