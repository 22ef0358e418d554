//! Patterns, and the caches in which they build their automata as they run.
//!
//! Nearly every try fails within a few bytes, so what counts is the cost of starting one. The
//! automaton is therefore stepped by hand, which can also read backwards without a copy.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use once_cell::race::OnceBox;
use regex_automata::Input;
use regex_automata::hybrid::dfa::{self, DFA};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::syntax;

use super::automaton::Automaton;

const CHECKED: &str = "patterns are checked before they reach a kernel";

/// An anchored pattern, compiled at its first use; clones share that work.
#[derive(Clone)]
pub struct Pattern {
    number: usize,
    shared: Arc<Compiled>,
}

/// The cell takes no lock, which a fork could leave held.
#[derive(Default)]
struct Compiled {
    source: String,
    nfa: OnceBox<NFA>,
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

#[derive(Default)]
pub struct Caches {
    /// By the pattern's number.
    automata: Vec<Option<Box<Automaton>>>,
    /// How many bytes patterns have looked at, since their caller last reset it.
    pub read: usize,
}

impl Pattern {
    pub(super) fn matches(&self, bytes: impl Iterator<Item = u8>, caches: &mut Caches) -> bool {
        let automaton = self.ready(&mut caches.automata);
        automaton.run::<true>(bytes, &mut caches.read).is_some()
    }

    /// How many of the bytes match.
    pub(super) fn end(
        &self,
        bytes: impl Iterator<Item = u8>,
        caches: &mut Caches,
    ) -> Option<usize> {
        let automaton = self.ready(&mut caches.automata);
        automaton.run::<false>(bytes, &mut caches.read)
    }

    /// The first group that took part, else the whole match; and the end of the match.
    pub(super) fn value(&self, text: &[u8], caches: &mut Caches) -> Option<(Range<usize>, usize)> {
        let automaton = self.ready(&mut caches.automata);
        let end = automaton.run::<false>(text.iter().copied(), &mut caches.read)?;
        let (start, stop) = automaton.group(text, end).unwrap_or((0, end));
        Some((start..stop, end))
    }

    #[inline(always)]
    fn ready<'a>(&self, automata: &'a mut Vec<Option<Box<Automaton>>>) -> &'a mut Automaton {
        if automata.len() <= self.number {
            automata.resize_with(self.number + 1, || None);
        }
        automata[self.number].get_or_insert_with(|| self.compile())
    }

    #[cold]
    fn compile(&self) -> Box<Automaton> {
        let nfa = self.shared.nfa.get_or_init(|| {
            let mut compiler = NFA::compiler();
            let compiler = compiler
                .syntax(bytewise())
                .configure(NFA::config().utf8(false));
            Box::new(compiler.build(&self.shared.source).expect(CHECKED))
        });
        Box::new(Automaton::new(nfa.clone()))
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
        let compile = || {
            let steps = thompson::Config::new().utf8(false);
            let automaton = DFA::builder()
                .syntax(bytewise())
                .thompson(steps.which_captures(WhichCaptures::None))
                .configure(DFA::config().cache_capacity(16 << 20))
                .build_many(&self.sources);
            Box::new(automaton.expect(CHECKED))
        };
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

fn bytewise() -> syntax::Config {
    syntax::Config::new().unicode(false).utf8(false)
}
