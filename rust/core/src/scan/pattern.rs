//! Patterns, and the caches in which they build their automata as they run.
//!
//! A regex can keep caches of its own, but takes a lock on every search from any thread but
//! its first. Here a worker takes one lock, for the caches of all patterns.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;
use once_cell::race::OnceBox;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

/// An anchored pattern, compiled at its first use; clones share that work. The cell takes no
/// lock, which a fork could leave held.
#[derive(Clone)]
pub struct Pattern {
    number: usize,
    shared: Arc<(String, OnceBox<Regex>)>,
}

/// Makes the patterns of one program. Rules share most of their vetoes, and each is made once.
#[derive(Default)]
pub struct Patterns(HashMap<String, Pattern>);

impl Patterns {
    pub fn get(&mut self, source: String) -> Pattern {
        let number = self.0.len();
        let pattern = self.0.entry(source).or_insert_with_key(|source| Pattern {
            number,
            shared: Arc::new((source.clone(), OnceBox::new())),
        });
        pattern.clone()
    }
}

/// By the pattern's number.
#[derive(Default)]
pub struct Caches(Vec<Option<Box<Cache>>>);

/// Caches that stay warm between calls, in a chain as long as the most workers seen at once.
/// Nobody waits for a link, so one that a fork leaves locked is only passed over.
#[derive(Default)]
pub struct Shelf {
    caches: Mutex<Caches>,
    next: OnceBox<Shelf>,
}

impl Shelf {
    pub fn take(&self) -> MutexGuard<'_, Caches> {
        let free = self.caches.try_lock();
        free.unwrap_or_else(|_| self.next.get_or_init(Box::default).take())
    }
}

impl Pattern {
    fn ready<'a>(&self, caches: &'a mut Caches) -> (&Regex, &'a mut Cache) {
        let (source, compiled) = &*self.shared;
        let regex = compiled.get_or_init(|| {
            let regex = Regex::builder()
                .syntax(syntax::Config::new().unicode(false).utf8(false))
                .configure(Regex::config().utf8_empty(false).auto_prefilter(false))
                .build(source);
            Box::new(regex.expect("patterns are checked before they reach a kernel"))
        });
        if caches.0.len() <= self.number {
            caches.0.resize(self.number + 1, None);
        }
        let cache = caches.0[self.number].get_or_insert_with(|| Box::new(regex.create_cache()));
        (regex, cache)
    }

    pub(super) fn matches(&self, text: &[u8], caches: &mut Caches) -> bool {
        let (regex, cache) = self.ready(caches);
        let input = Input::new(text).anchored(Anchored::Yes).earliest(true);
        regex.search_half_with(cache, &input).is_some()
    }

    pub(super) fn end(&self, text: &[u8], caches: &mut Caches) -> Option<usize> {
        let (regex, cache) = self.ready(caches);
        let input = Input::new(text).anchored(Anchored::Yes);
        Some(regex.search_half_with(cache, &input)?.offset())
    }

    /// The first group that took part, else the whole match; and the end of the match.
    pub(super) fn value(&self, text: &[u8], caches: &mut Caches) -> Option<(Range<usize>, usize)> {
        let end = self.end(text, caches)?;
        let (regex, cache) = self.ready(caches);
        if regex.captures_len() == 1 {
            return Some((0..end, end));
        }
        let mut slots = vec![None; 2 * regex.captures_len()];
        let input = Input::new(text).range(..end).anchored(Anchored::Yes);
        regex.search_slots_with(cache, &input, &mut slots);
        let mut groups = slots[2..].chunks(2);
        let group = groups.find_map(|group| Some(group[0]?.get()..group[1]?.get()));
        Some((group.unwrap_or(0..end), end))
    }
}
