//! The sequences of keys that objects have had so far, as a tree.
//!
//! Records in one file mostly share a few shapes. Following a known branch takes one comparison,
//! and needs no search for the key's end, its role or an earlier key like it.

use std::borrow::Cow;

use super::Role;
use super::chunk::Span;

/// Keys that are data, such as ids, never repeat; these bound what they cost.
const MOST_STEPS: usize = 4096;
const MOST_BRANCHES_TRIED: usize = 6;
const MOST_MEMBERS: usize = 256;

/// A place in an object: its start, or the end of one of its keys.
pub type Step = usize;

/// What a key means.
#[derive(Clone, Copy, Default)]
pub struct Meaning {
    pub role: Option<Role>,
    /// The key's first occurrence, if it is context for scrubbing the values under it.
    pub context: Span,
    /// Its place among the layout's `edge_keys`.
    pub edge_key: Option<u8>,
    /// See `Layout::key_bits`.
    pub key_bits: u32,
    pub needs_scrubbing: bool,
    pub holds_name: bool,
    pub holds_value: bool,
}

#[derive(Default)]
struct Key<'a> {
    /// As written, from its opening quote to its colon.
    token: &'a [u8],
    /// A token of up to 16 bytes, and the mask that compares it in one step.
    packed: Option<(u128, u128)>,
    text: Cow<'a, str>,
    meaning: Meaning,
    previous: Option<Step>,
    /// The newest key to follow this one, and the next older alternative to this one.
    next: Option<Step>,
    alternative: Option<Step>,
    /// The start of the objects in this key's value.
    inside: Option<Step>,
}

pub struct Shapes<'a>(Vec<Key<'a>>);

impl<'a> Shapes<'a> {
    pub fn new() -> Self {
        Self(vec![Key::default(), Key::default()])
    }

    /// The step at which a record or an outline starts. This may reset the tree, so steps from
    /// before the call must not be used.
    pub fn root(&mut self, outlines: bool) -> Step {
        if self.0.len() > MOST_STEPS {
            *self = Self::new();
        }
        usize::from(outlines)
    }

    /// The start of an object in the value of the key at `step`.
    #[inline]
    pub fn inside(&mut self, step: Step) -> Step {
        self.0[step].inside.unwrap_or_else(|| {
            self.0.push(Key::default());
            let start = self.0.len() - 1;
            *self.0[step].inside.insert(start)
        })
    }

    #[inline]
    pub fn meaning(&self, step: Step) -> &Meaning {
        &self.0[step].meaning
    }

    pub fn token(&self, step: Step) -> &'a [u8] {
        self.0[step].token
    }

    /// The known key after `step` that `bytes` starts with, and the length of its token.
    #[inline]
    pub fn follow(&self, step: Step, bytes: &[u8]) -> Option<(Step, usize)> {
        let mut branch = self.0[step].next?;
        for _ in 0..MOST_BRANCHES_TRIED {
            let key = &self.0[branch];
            let found = match (key.packed, bytes.first_chunk()) {
                (Some((token, mask)), Some(&head)) => u128::from_le_bytes(head) & mask == token,
                _ => bytes.starts_with(key.token),
            };
            if found {
                return Some((branch, key.token.len()));
            }
            branch = key.alternative?;
        }
        None
    }

    /// Adds a key after `step`. `None` if the object has it already, or is too wide to tell.
    pub fn add(
        &mut self,
        step: Step,
        token: &'a [u8],
        text: Cow<'a, str>,
        meaning: Meaning,
    ) -> Option<Step> {
        (self.0.len() < 8 * MOST_STEPS).then_some(())?;
        let (mut earlier, mut members) = (&self.0[step], 0);
        while let Some(previous) = earlier.previous {
            members += 1;
            (earlier.text != text && members < MOST_MEMBERS).then_some(())?;
            earlier = &self.0[previous];
        }
        let packed = (token.len() <= 16).then(|| {
            let mut bytes = [0; 16];
            bytes[..token.len()].copy_from_slice(token);
            (
                u128::from_le_bytes(bytes),
                u128::MAX >> (128 - 8 * token.len()),
            )
        });
        let added = self.0.len();
        let alternative = self.0[step].next.replace(added);
        self.0.push(Key {
            token,
            packed,
            text,
            meaning,
            previous: Some(step),
            alternative,
            ..Key::default()
        });
        Some(added)
    }
}
