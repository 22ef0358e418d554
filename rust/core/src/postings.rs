//! An inverted index of texts by position, and BM25 over those that a reader is shown.

use foldhash::{HashMap, HashSet};
use memchr::memmem;

const NOWHERE: u32 = u32::MAX;

/// Each text gets a new number, so a replaced one just stops counting, and lists only grow.
#[derive(Default)]
pub struct Postings {
    /// The ranges of scripts that are written without spaces, such as Chinese.
    unspaced: Vec<(char, char)>,
    /// If there are any, a term that begins with another character is left out.
    initials: HashSet<char>,
    /// By term: the texts that have it, and how often.
    lists: HashMap<Box<str>, Vec<(u32, u32)>>,
    /// Every word, each after a space.
    words: String,
    /// By a text's number: its position, or `NOWHERE` once it is replaced.
    positions: Vec<u32>,
    /// By position: the number of its text, and that text's length.
    texts: Vec<(u32, u32)>,
}

/// The parameters of BM25.
#[derive(Clone, Copy)]
pub struct Weights {
    pub saturation: f64,
    pub length: f64,
}

impl Postings {
    pub fn new(unspaced: Vec<(char, char)>, initials: &str) -> Self {
        Self {
            unspaced,
            initials: initials.chars().collect(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, position: usize, text: &str) {
        self.forget(position);
        if self.texts.len() <= position {
            self.texts.resize(position + 1, (NOWHERE, 0));
        }
        self.texts[position] = (self.positions.len() as u32, text.chars().count() as u32);
        self.positions.push(position as u32);

        let (mut word, mut previous) = (0, None);
        for (at, character) in text.char_indices() {
            let end = at + character.len_utf8();
            let is_unspaced = !character.is_ascii() && self.is_unspaced(character);
            if is_unspaced || (character.is_ascii() && !character.is_ascii_alphanumeric()) {
                self.count(&text[word..at], true);
                word = end;
            }
            if is_unspaced {
                self.count(&text[at..end], false);
                self.count(&text[previous.unwrap_or(end)..end], false);
            }
            previous = is_unspaced.then_some(at);
        }
        self.count(&text[word..], true);
    }

    pub fn forget(&mut self, position: usize) {
        if self.has(position) {
            self.positions[self.texts[position].0 as usize] = NOWHERE;
            self.texts[position] = (NOWHERE, 0);
        }
    }

    pub fn has(&self, position: usize) -> bool {
        self.texts.get(position).is_some_and(|t| t.0 != NOWHERE)
    }

    pub fn words(&self, start: &str) -> Vec<&str> {
        let needle = format!(" {start}");
        let found = memmem::find_iter(self.words.as_bytes(), needle.as_bytes());
        found
            .filter_map(|at| self.words[at + 1..].split(' ').next())
            .collect()
    }

    /// Each matching position with its relevance. A term is a list of forms that count as one.
    pub fn bm25(
        &self,
        terms: &[Vec<String>],
        is_shown: impl Fn(usize) -> bool,
        weights: Weights,
    ) -> Vec<(usize, f64)> {
        let (mut shown, mut characters) = (0u64, 0u64);
        for (position, &(text, length)) in self.texts.iter().enumerate() {
            let counts = u64::from((text != NOWHERE) & is_shown(position));
            shown += counts;
            characters += counts * u64::from(length);
        }
        let mean_length = characters as f64 / shown as f64;
        let base = weights.saturation * (1.0 - weights.length);
        let per_character = weights.saturation * weights.length / mean_length;

        let mut relevances = vec![0.0; self.texts.len()];
        let mut counts = vec![0; self.texts.len()];
        let (mut matching, mut holding) = (Vec::new(), Vec::new());
        for forms in terms {
            let lists = forms.iter().filter_map(|form| self.lists.get(&**form));
            for &(text, times) in lists.flatten() {
                let position = self.positions[text as usize];
                if position != NOWHERE && is_shown(position as usize) {
                    let count = &mut counts[position as usize];
                    holding.extend((*count == 0).then_some(position as usize));
                    *count += times;
                }
            }
            let others = (shown - holding.len() as u64) as f64;
            let rarity = (1.0 + (others + 0.5) / (holding.len() as f64 + 0.5)).ln();
            for position in holding.drain(..) {
                let times = f64::from(std::mem::take(&mut counts[position]));
                let length = f64::from(self.texts[position].1);
                matching.extend((relevances[position] == 0.0).then_some(position));
                relevances[position] += rarity * times / (times + base + per_character * length);
            }
        }
        matching.into_iter().map(|p| (p, relevances[p])).collect()
    }

    fn is_unspaced(&self, character: char) -> bool {
        let mut ranges = self.unspaced.iter();
        ranges.any(|&(first, last)| (first..=last).contains(&character))
    }

    #[inline]
    fn count(&mut self, term: &str, is_word: bool) {
        let is_kept = |initial| self.initials.is_empty() || self.initials.contains(&initial);
        if term.chars().next().is_some_and(is_kept) {
            self.keep(term, is_word);
        }
    }

    fn keep(&mut self, term: &str, is_word: bool) {
        let text = self.positions.len() as u32 - 1;
        let Some(list) = self.lists.get_mut(term) else {
            self.lists.insert(term.into(), vec![(text, 1)]);
            if is_word {
                self.words.extend([" ", term]);
            }
            return;
        };
        match list.last_mut() {
            Some((last, times)) if *last == text => *times += 1,
            _ => list.push((text, 1)),
        }
    }
}

/// Adds the `weak` relevances, each so small that it counts for less than any of the `strong`.
pub fn with_weak(mut strong: Vec<(usize, f64)>, weak: Vec<(usize, f64)>) -> Vec<(usize, f64)> {
    if weak.is_empty() {
        return strong;
    }
    let least = strong.iter().map(|each| each.1).reduce(f64::min);
    let mut sums: HashMap<_, _> = strong.drain(..).collect();
    for (position, relevance) in weak {
        *sums.entry(position).or_default() += least.unwrap_or(1.0) * relevance / (1.0 + relevance);
    }
    sums.into_iter().collect()
}
