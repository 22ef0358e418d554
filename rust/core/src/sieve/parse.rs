//! Checks that a line is strict JSON in clean form, and notes where its fields are.

use std::borrow::Cow;

use super::chunk::{Fields, Span};
use super::{Layout, Projections, Role, Roles, Seen};
use crate::json::string;

// All well inside what the Python reader accepts.
const MAX_DEPTH: usize = 64;
const MAX_NUMBER_LENGTH: usize = 64;
/// Repeated keys are found by comparing all pairs.
const MAX_MEMBERS: usize = 256;

pub struct Parser<'a> {
    text: &'a str,
    at: usize,
    layout: &'a Layout,
    roles: Roles<'a>,
    /// The keys so far of every object that is open.
    keys: Vec<Cow<'a, str>>,
    seen: Seen,
    fields: Fields,
    pub projections: Projections,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, layout: &'a Layout) -> Self {
        Self {
            text,
            at: 0,
            layout,
            roles: Roles::new(layout),
            keys: Vec::new(),
            seen: Seen::default(),
            fields: Fields::default(),
            projections: Projections::default(),
        }
    }

    /// The fields of the record on `line`, if it is clean.
    pub fn record(&mut self, line: Span) -> Option<Fields> {
        self.at = line.range().start;
        self.keys.clear();
        self.seen = Seen::default();
        self.fields = Fields::default();
        self.projections.start();
        self.object(Some(0), 1)?;
        let fits = line.range().len() <= self.layout.max_line;
        (fits && self.at == line.range().end && self.seen.has_text()).then(|| Fields {
            projection: self.projections.finish(),
            ..self.fields
        })
    }

    /// `level` is that of the layout, or `None` inside a value that plays no role.
    fn object(&mut self, level: Option<usize>, depth: usize) -> Option<()> {
        let first_key = self.keys.len();
        self.expect(b'{')?;
        let mut more = self.expect(b'}').is_none();
        while more {
            let key = self.key()?;
            let siblings = &self.keys[first_key..];
            if siblings.len() == MAX_MEMBERS || siblings.contains(&key) {
                return None;
            }
            let role = level.and_then(|level| self.roles.of(level, &key));
            self.keys.push(key);
            self.expect(b':')?;
            match role {
                Some(role) if self.peek()? != b'n' => self.field(role, depth)?,
                _ => self.value(depth)?,
            }
            more = self.separator(b'}')?;
        }
        self.keys.truncate(first_key);
        Some(())
    }

    #[inline]
    fn field(&mut self, role: Role, depth: usize) -> Option<()> {
        if let Role::Nested(level) = role {
            return self.object(Some(level), depth + 1);
        }
        self.seen.note(role)?;
        let start = self.at;
        self.value(depth)?;
        let span = Span::new(start..self.at);
        let token = &self.text.as_bytes()[span.range()];
        let is_string = token[0] == b'"';
        let body = || &self.text[start + 1..self.at - 1];
        let clean = match role {
            Role::Id if is_string => token.len() > 2,
            Role::Id => token.iter().all(u8::is_ascii_digit),
            Role::Text | Role::Kind => is_string,
            Role::Score => matches!(token[0], b'-' | b'0'..=b'9'),
            Role::Phase => is_string && self.layout.is_phase(body()),
            Role::Expiry => is_string && Layout::is_time(body()),
            Role::False => token == b"false",
            Role::EmptyList => token == b"[]",
            Role::Policy(_) | Role::Nested(_) => true,
        };
        match role {
            Role::Id => self.fields.id = span,
            Role::Kind => self.fields.kind = span,
            Role::Score => self.fields.score = span,
            Role::Expiry => self.fields.expiry = span,
            Role::Policy(slot) => self.projections.field(slot).extend_from_slice(token),
            _ => {}
        }
        clean.then_some(())
    }

    #[inline]
    fn value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'"' => self.string().map(drop),
            b'{' | b'[' if depth >= MAX_DEPTH => None,
            b'{' => self.object(None, depth + 1),
            b'[' => self.list(depth + 1),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ => self.number(),
        }
    }

    fn list(&mut self, depth: usize) -> Option<()> {
        self.at += 1;
        let mut more = self.expect(b']').is_none();
        while more {
            self.value(depth)?;
            more = self.separator(b']')?;
        }
        Some(())
    }

    #[inline]
    fn key(&mut self) -> Option<Cow<'a, str>> {
        (self.peek()? == b'"').then_some(())?;
        let start = self.at;
        let escaped = self.string()?;
        let body = &self.text[start + 1..self.at - 1];
        if escaped {
            string::text_of(body)
        } else {
            Some(Cow::Borrowed(body))
        }
    }

    /// Passes a string, and says whether it holds an escape.
    #[inline]
    fn string(&mut self) -> Option<bool> {
        let (end, escaped) = string::skip(self.text.as_bytes(), self.at)?;
        self.at = end;
        Some(escaped)
    }

    fn number(&mut self) -> Option<()> {
        let start = self.at;
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        if self.eat(b".") {
            self.digits()?;
        }
        if self.eat(b"eE") {
            self.eat(b"+-");
            // A longer exponent could overflow.
            self.digits().filter(|&count| count <= 2)?;
        }
        (self.at - start <= MAX_NUMBER_LENGTH).then_some(())
    }

    fn digits(&mut self) -> Option<usize> {
        let rest = &self.text.as_bytes()[self.at..];
        let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        (count > 0).then_some(count)
    }

    #[inline]
    fn word(&mut self, word: &[u8]) -> Option<()> {
        let found = self.text.as_bytes()[self.at..].starts_with(word);
        found.then(|| self.at += word.len())
    }

    #[inline]
    fn eat(&mut self, any_of: &[u8]) -> bool {
        let next = self.text.as_bytes().get(self.at);
        let found = next.is_some_and(|byte| any_of.iter().any(|wanted| wanted == byte));
        self.at += usize::from(found);
        found
    }

    /// Passes a comma or the closing bracket, and says whether more follows.
    #[inline]
    fn separator(&mut self, closing: u8) -> Option<bool> {
        let byte = self.peek()?;
        self.at += 1;
        (byte == b',' || byte == closing).then_some(byte == b',')
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// The next byte that is not a space. A newline is none, so no record runs past its line.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }
}
