//! Patterns, and the caches in which they build their automata as they run.
//!
//! Nearly every try fails within a few bytes, so what counts is the cost of starting one. The
//! automaton is therefore stepped by hand, which can also read backwards without a copy.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use once_cell::race::OnceBox;
use regex_automata::hybrid::dfa::{self, DFA};
use regex_automata::hybrid::{CacheError, LazyStateID};
use regex_automata::meta::{self, Regex};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, Input};

const CHECKED: &str = "patterns are checked before they reach a kernel";

/// An anchored pattern, compiled at its first use; clones share that work.
#[derive(Clone)]
pub struct Pattern {
    number: usize,
    shared: Arc<Compiled>,
}

/// The cells take no lock, which a fork could leave held.
#[derive(Default)]
struct Compiled {
    source: String,
    automaton: OnceBox<DFA>,
    /// For the groups of a match, which the automaton cannot tell.
    regex: OnceBox<Regex>,
}

struct Cache {
    automaton: dfa::Cache,
    regex: Option<meta::Cache>,
}

/// Makes the patterns of one program. Rules share most of their vetoes, and each is made once.
#[derive(Default)]
pub struct Patterns(HashMap<String, Pattern>);

impl Patterns {
    pub fn get(&mut self, source: String) -> Pattern {
        let number = self.0.len();
        let pattern = self.0.entry(source).or_insert_with_key(|source| Pattern {
            number,
            shared: Arc::new(Compiled {
                source: source.clone(),
                ..Compiled::default()
            }),
        });
        pattern.clone()
    }
}

/// By the pattern's number.
#[derive(Default)]
pub struct Caches(Vec<Option<Box<Cache>>>);

impl Pattern {
    pub(super) fn matches(&self, bytes: impl Iterator<Item = u8>, caches: &mut Caches) -> bool {
        self.run::<true>(bytes, caches).is_some()
    }

    /// How many of the bytes match.
    pub(super) fn end(
        &self,
        bytes: impl Iterator<Item = u8>,
        caches: &mut Caches,
    ) -> Option<usize> {
        self.run::<false>(bytes, caches)
    }

    /// The first group that took part, else the whole match; and the end of the match.
    pub(super) fn value(&self, text: &[u8], caches: &mut Caches) -> Option<(Range<usize>, usize)> {
        let end = self.end(text.iter().copied(), caches)?;
        let source = &self.shared.source;
        let regex = self.shared.regex.get_or_init(|| {
            let config = Regex::config().utf8_empty(false).auto_prefilter(false);
            let mut builder = Regex::builder();
            let builder = builder.syntax(bytewise()).configure(config.hybrid(false));
            Box::new(builder.build(source).expect(CHECKED))
        });
        if regex.captures_len() == 1 {
            return Some((0..end, end));
        }
        let cache = &mut self.ready(caches).1.regex;
        let cache = cache.get_or_insert_with(|| regex.create_cache());
        let mut slots = vec![None; 2 * regex.captures_len()];
        let input = Input::new(text).range(..end).anchored(Anchored::Yes);
        regex.search_slots_with(cache, &input, &mut slots);
        let mut groups = slots[2..].chunks(2);
        let group = groups.find_map(|group| Some(group[0]?.get()..group[1]?.get()));
        Some((group.unwrap_or(0..end), end))
    }

    /// A match shows one step late, in the state after the byte that follows it.
    #[inline]
    fn run<const EARLIEST: bool>(
        &self,
        bytes: impl Iterator<Item = u8>,
        caches: &mut Caches,
    ) -> Option<usize> {
        let (
            automaton,
            Cache {
                automaton: cache, ..
            },
        ) = self.ready(caches);
        let from = start::Config::new().anchored(Anchored::Yes);
        let mut state = automaton.start_state(cache, &from).expect(CHECKED);
        let (mut read, mut end) = (0, None);
        let sure =
            |next: Result<LazyStateID, CacheError>| next.expect("it is never told to give up");
        for byte in bytes {
            state = sure(automaton.next_state(cache, state, byte));
            if state.is_tagged() {
                end = if state.is_match() { Some(read) } else { end };
                if state.is_dead() || (EARLIEST && end.is_some()) {
                    return end;
                }
            }
            read += 1;
        }
        let state = sure(automaton.next_eoi_state(cache, state));
        state.is_match().then_some(read).or(end)
    }

    #[inline]
    fn ready<'a>(&self, caches: &'a mut Caches) -> (&DFA, &'a mut Cache) {
        let automaton = self.shared.automaton.get_or_init(|| self.compile());
        if caches.0.len() <= self.number {
            caches.0.resize_with(self.number + 1, || None);
        }
        let cache = caches.0[self.number].get_or_insert_with(|| {
            let automaton = automaton.create_cache();
            Box::new(Cache {
                automaton,
                regex: None,
            })
        });
        (automaton, cache)
    }

    #[cold]
    fn compile(&self) -> Box<DFA> {
        automaton(&[&self.shared.source], DFA::config())
    }
}

/// Two patterns that are searched for together: what to pass over, and what to find.
pub struct Signs {
    sources: [String; 2],
    automaton: OnceBox<DFA>,
}

pub type SignsCache = Option<dfa::Cache>;

impl Signs {
    pub fn new(sources: [String; 2]) -> Self {
        let automaton = OnceBox::new();
        Self { sources, automaton }
    }

    pub(super) fn occur_in(&self, text: &[u8], cache: &mut SignsCache) -> bool {
        // A search through prose visits more states than the default capacity holds.
        let compile = || automaton(&self.sources, DFA::config().cache_capacity(16 << 20));
        let automaton = self.automaton.get_or_init(compile);
        let cache = cache.get_or_insert_with(|| automaton.create_cache());
        let mut input = Input::new(text);
        while let Some(found) = automaton.try_search_fwd(cache, &input).expect(CHECKED) {
            if found.pattern().as_usize() == 1 {
                return true;
            }
            input.set_start(found.offset());
        }
        false
    }
}

fn automaton(sources: &[impl AsRef<str>], config: dfa::Config) -> Box<DFA> {
    let steps = thompson::Config::new().utf8(false);
    let automaton = DFA::builder()
        .syntax(bytewise())
        .thompson(steps.which_captures(WhichCaptures::None))
        .configure(config.skip_cache_capacity_check(true))
        .build_many(sources);
    Box::new(automaton.expect(CHECKED))
}

fn bytewise() -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false)
}
