//! Checks that a line is strict JSON in clean form, and notes where its fields are.
//!
//! Each method takes the offset at which a value starts, and returns the offset after it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;

use super::chunk::{Fields, Key, Kind, Span, Value};
use super::shapes::{Meaning, Shapes, Step};
use super::{Layout, PolicyKeys, Role, Roles, Seen};
use crate::json::scalar::{natural, number, peek, word};
use crate::json::{self, string};
use crate::scan::{Worker, holds_name, holds_value};

/// Well inside what the Python reader accepts.
const MAX_DEPTH: usize = 64;

/// Where a value stands.
#[derive(Clone, Copy)]
struct Under {
    key: Step,
    /// The string that names the value, such as `password`. It is empty unless a rule looks for
    /// that name, or the value is an object.
    context: Span,
}

/// What the present record has of the layout's `edge_keys`.
#[derive(Default)]
struct Edge {
    ends: [Option<Span>; 2],
    has_target: bool,
    /// Whether it has a key that no plain edge has.
    is_spoiled: bool,
}

pub struct Parser<'a> {
    text: &'a str,
    layout: &'a Layout,
    roles: Roles<'a>,
    shapes: Shapes<'a>,
    seen: Seen,
    key_bits: u32,
    fields: Fields,
    edge: Edge,
    /// Whether the last clean record was outlined, in which case the next is likely to be.
    outlines: bool,
    pub policy_keys: PolicyKeys,
    pub others: PolicyKeys,
    /// With a scanner, the parser also lists the values that will have to be scanned.
    scanner: Option<Worker<'a>>,
    pub values: Vec<Value>,
    pub keys: Vec<Key>,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, layout: &'a Layout, scanner: Option<Worker<'a>>) -> Self {
        Self {
            text,
            layout,
            roles: Roles::new(layout),
            shapes: Shapes::new(),
            seen: Seen::default(),
            key_bits: 0,
            fields: Fields::default(),
            edge: Edge::default(),
            outlines: false,
            policy_keys: PolicyKeys::default(),
            others: PolicyKeys::default(),
            scanner,
            values: Vec::new(),
            keys: Vec::new(),
        }
    }

    /// The record on `line`, if it is clean.
    pub fn record(&mut self, line: Span) -> Option<(Kind, Fields)> {
        let first = self.read(line, self.outlines);
        if first.is_some() || self.layout.outline_keys.is_empty() {
            return first;
        }
        let second = self.read(line, !self.outlines)?;
        self.outlines = !self.outlines;
        Some(second)
    }

    fn read(&mut self, line: Span, outlines: bool) -> Option<(Kind, Fields)> {
        (self.seen, self.key_bits) = Default::default();
        self.fields = Fields::default();
        self.edge = Edge::default();
        self.policy_keys.start();
        self.others.start();
        let (line, first_value) = (line.range(), self.values.len());
        let root = Under {
            key: self.shapes.root(outlines),
            context: Span::default(),
        };
        let bytes = self.text.as_bytes();
        let end = match outlines {
            true => self.outline(bytes, line.start, root, self.layout.outline_level, 1)?,
            false => self.object(bytes, line.start, root, Some(0), 1)?,
        };
        (end == line.end && line.len() <= self.layout.max_line).then_some(())?;
        self.fields.values = Span::new(first_value..self.values.len());
        let kind = if outlines {
            self.outlined()
        } else {
            self.kind()
        };
        Some((kind?, self.fields))
    }

    fn outlined(&mut self) -> Option<Kind> {
        self.layout.is_outlined(self.key_bits).then_some(())?;
        let first = self.edge.ends[0]?;
        Some(match self.edge.ends[1] {
            Some(second) => Kind::Edge {
                policy_key: self.others.finish_from(&self.policy_keys),
                ends: [first, second],
            },
            None => {
                self.fields.id = first;
                let policy_key = self.policy_keys.finish();
                Kind::Outlined { policy_key }
            }
        })
    }

    /// Parses an object, and copies the members that have roles into the record's outline.
    fn outline(
        &mut self,
        bytes: &[u8],
        start: usize,
        under: Under,
        level: usize,
        depth: usize,
    ) -> Option<usize> {
        self.policy_keys.outline().push(b'{');
        let end = self.object(bytes, start, under, Some(level), depth)?;
        json::close(self.policy_keys.outline(), b'}');
        Some(end)
    }

    fn member(
        &mut self,
        bytes: &[u8],
        at: usize,
        role: Role,
        under: Under,
        depth: usize,
    ) -> Option<usize> {
        let key = self.shapes.token(under.key);
        self.policy_keys.outline().extend_from_slice(key);
        let (end, written): (_, &[u8]) = match (role, bytes[at]) {
            (Role::Name(place), _) => {
                let end = quoted(bytes, at).filter(|&end| end > at + 2)?;
                let earlier = self.edge.ends[usize::from(place)].replace(Span::new(at..end));
                earlier.is_none().then_some(())?;
                (end, if place == 0 { b"\"0\"" } else { b"\"1\"" })
            }
            (
                Role::Outlined {
                    inside: Some(level),
                    ..
                },
                b'{',
            ) => (
                self.outline(bytes, at, under, level as usize, depth + 1)?,
                b"",
            ),
            (
                Role::Outlined {
                    is_blanked: true, ..
                },
                b'"',
            ) => (quoted(bytes, at)?, b"\"\""),
            (
                Role::Outlined {
                    is_blanked: true, ..
                },
                b'[',
            ) => (self.list::<true>(bytes, at, under, depth + 1)?, b"[]"),
            _ => {
                let end = self.value(bytes, at, under, depth)?;
                (end, &bytes[at..end])
            }
        };
        self.policy_keys.outline().extend_from_slice(written);
        self.policy_keys.outline().push(b',');
        Some(end)
    }

    fn kind(&mut self) -> Option<Kind> {
        (!self.layout.is_doubtful(self.key_bits)).then_some(())?;
        let (edge, is_derived) = (&self.edge, self.others.says_something());
        if !self.seen.has_text() {
            let ends = [edge.ends[0]?, edge.ends[1]?];
            (!edge.is_spoiled && !is_derived).then_some(())?;
            let policy_key = self.others.finish_from(&self.policy_keys);
            return Some(Kind::Edge { policy_key, ends });
        }
        (!edge.has_target).then_some(())?;
        let policy_key = self.policy_keys.finish();
        Some(match is_derived.then(|| self.others.finish()) {
            Some(lineage) => Kind::Derived {
                policy_key,
                lineage,
            },
            None => Kind::Node { policy_key },
        })
    }

    /// `level` is the layout's, if its keys can have roles.
    fn object(
        &mut self,
        bytes: &[u8],
        start: usize,
        under: Under,
        level: Option<usize>,
        depth: usize,
    ) -> Option<usize> {
        let (mut step, mut name) = (self.shapes.inside(under.key), under.context);
        let (first, mut at) = peek(bytes, word(bytes, start, b"{")?)?;
        if first == b'}' {
            return Some(at + 1);
        }
        loop {
            (step, at) = match self.shapes.follow(step, &bytes[at..]) {
                Some((known, length)) => (known, at + length),
                None => self.new_key(at, step, level)?,
            };
            let (first, value) = peek(bytes, at)?;
            let meaning = *self.shapes.meaning(step);
            // In `{"name": "password", "value": …}` the name is the value's context. Few names
            // are followed by a value, so the scanner is asked about one only then.
            let context = match (meaning.holds_value, first) {
                (true, b'{') => name,
                (true, _) => self.context(name),
                (false, _) => meaning.context,
            };
            let under = Under { key: step, context };
            let end = match meaning.role {
                Some(role @ (Role::Outlined { .. } | Role::Name(_))) => {
                    self.member(bytes, value, role, under, depth)?
                }
                Some(role) if first != b'n' => self.field(bytes, value, role, under, depth)?,
                _ => self.value(bytes, value, under, depth)?,
            };
            self.key_bits |= meaning.key_bits;
            match meaning.edge_key {
                Some(place @ (0 | 1)) => {
                    let named = name_at(bytes, value).filter(|&stop| stop == end);
                    self.edge.ends[usize::from(place)] = named.map(|_| Span::new(value..end));
                    self.edge.has_target |= place == 1 && first != b'n';
                }
                other => self.edge.is_spoiled |= other.is_some(),
            }
            if self.scanner.is_some() {
                self.list_value(first, value..end, context);
                self.fields.has_unsafe_key |= meaning.needs_scrubbing;
                if meaning.holds_name && first == b'"' {
                    name = Span::new(value..end);
                }
            }
            match after_item(bytes, end, b'}')? {
                Continue(next) => at = next,
                Break(end) => return Some(end),
            }
        }
    }

    #[cold]
    fn new_key(
        &mut self,
        start: usize,
        after: Step,
        level: Option<usize>,
    ) -> Option<(Step, usize)> {
        let bytes = self.text.as_bytes();
        let end = quoted(bytes, start)?;
        let text = string::text_of(&self.text[start + 1..end - 1])?;
        let context = self.context(Span::new(start..end));
        self.keys.push(Key {
            token: Span::new(start..end),
            is_top: level == Some(0),
            is_context: !context.range().is_empty(),
        });
        let end = word(bytes, peek(bytes, end)?.1, b":")?;
        let edge_keys = self.layout.edge_keys.iter().filter(|_| level == Some(0));
        let edge_key = edge_keys
            .zip(0..)
            .find_map(|(key, place)| (*key == text).then_some(place));
        let role = level.and_then(|level| self.roles.of(level, &text));
        let meaning = Meaning {
            role: role.filter(|_| edge_key.is_none()),
            edge_key,
            key_bits: level.map_or(0, |level| self.layout.key_bits(level, &text)),
            context,
            needs_scrubbing: (self.scanner.as_mut()).is_some_and(|s| !s.is_harmless(&text)),
            holds_name: holds_name(&text),
            holds_value: holds_value(&text),
        };
        Some((
            self.shapes.add(after, &bytes[start..end], text, meaning)?,
            end,
        ))
    }

    /// The string at `span`, if it could mean something to a rule as the name of a value.
    fn context(&mut self, span: Span) -> Span {
        let scanner = self.scanner.as_mut();
        let name = scanner.and_then(|scanner| Some((span.text(self.text)?, scanner)));
        let is_context = name.is_some_and(|(name, scanner)| !scanner.context(&name).is_empty());
        if is_context { span } else { Span::default() }
    }

    /// Strings are scanned, and so are numbers unless they are short.
    #[inline(always)]
    fn list_value(&mut self, first: u8, token: Range<usize>, context: Span) {
        if first == b'"' || (matches!(first, b'-' | b'0'..=b'9') && token.len() >= 3) {
            let token = Span::new(token);
            self.values.push(Value { token, context });
        }
    }

    #[inline(always)]
    fn field(
        &mut self,
        bytes: &[u8],
        at: usize,
        role: Role,
        under: Under,
        depth: usize,
    ) -> Option<usize> {
        self.seen.note(role)?;
        let keep = |span: &mut Span, end: usize| {
            *span = Span::new(at..end);
            Some(end)
        };
        let body = |end: &usize| &self.text[at + 1..end - 1];
        match role {
            Role::Text => keep(&mut self.fields.text, quoted(bytes, at)?),
            Role::Id => keep(&mut self.fields.id, name_at(bytes, at)?),
            Role::Kind => keep(&mut self.fields.kind, quoted(bytes, at)?),
            Role::Score => keep(&mut self.fields.score, number(bytes, at)?),
            Role::Phase => quoted(bytes, at).filter(|end| self.layout.is_phase(body(end))),
            Role::Expiry => {
                let end = quoted(bytes, at).filter(|end| Layout::is_time(body(end)))?;
                keep(&mut self.fields.expiry, end)
            }
            Role::Null | Role::Outlined { .. } | Role::Name(_) => None,
            Role::False => word(bytes, at, b"false"),
            Role::Lineage(slot) => {
                let end = self.value(bytes, at, under, depth)?;
                self.others.field(slot).extend(&bytes[at..end]);
                Some(end)
            }
            Role::Policy(slot) => {
                let end = self.value(bytes, at, under, depth)?;
                self.policy_keys
                    .field(slot)
                    .extend_from_slice(&bytes[at..end]);
                Some(end)
            }
            Role::Numbered(slot, number) => {
                let end = self.value(bytes, at, under, depth)?;
                let draft = self.policy_keys.numbered_field(slot, number);
                draft.extend_from_slice(&bytes[at..end]);
                Some(end)
            }
            Role::Nested(level) => self.object(bytes, at, under, Some(level), depth + 1),
        }
    }

    #[inline(always)]
    fn value(&mut self, bytes: &[u8], at: usize, under: Under, depth: usize) -> Option<usize> {
        if bytes[at] == b'"' {
            return quoted(bytes, at);
        }
        match bytes[at] {
            b'{' | b'[' if depth >= MAX_DEPTH => None,
            b'{' => self.object(bytes, at, under, None, depth + 1),
            b'[' => self.list::<false>(bytes, at, under, depth + 1),
            b't' => word(bytes, at, b"true"),
            b'f' => word(bytes, at, b"false"),
            b'n' => word(bytes, at, b"null"),
            _ => number(bytes, at),
        }
    }

    fn list<const ONLY_STRINGS: bool>(
        &mut self,
        bytes: &[u8],
        start: usize,
        under: Under,
        depth: usize,
    ) -> Option<usize> {
        let (first, mut at) = peek(bytes, start + 1)?;
        if first == b']' {
            return Some(at + 1);
        }
        loop {
            (!ONLY_STRINGS || bytes[at] == b'"').then_some(())?;
            let end = self.value(bytes, at, under, depth)?;
            if self.scanner.is_some() {
                self.list_value(bytes[at], at..end, under.context);
            }
            match after_item(bytes, end, b']')? {
                Continue(next) => at = next,
                Break(end) => return Some(end),
            }
        }
    }
}

/// Continues at the start of the next item, or breaks with the offset after the `closing` bracket.
#[inline(always)]
fn after_item(bytes: &[u8], end: usize, closing: u8) -> Option<ControlFlow<usize, usize>> {
    match peek(bytes, end)? {
        (b',', comma) => Some(Continue(peek(bytes, comma + 1)?.1)),
        (byte, at) => (byte == closing).then_some(Break(at + 1)),
    }
}

#[inline(always)]
fn quoted(bytes: &[u8], at: usize) -> Option<usize> {
    word(bytes, at, b"\"")?;
    string::skip(bytes, at)
}

/// A string that is not empty, or a natural number.
#[inline(always)]
fn name_at(bytes: &[u8], at: usize) -> Option<usize> {
    let named = quoted(bytes, at).filter(|&end| end > at + 2);
    named.or_else(|| natural(bytes, at))
}
