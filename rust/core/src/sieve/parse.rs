//! Checks that a line is strict JSON in clean form, and notes where its fields are.

use super::chunk::{Fields, Span};
use super::shapes::{Shapes, Step};
use super::{Layout, Projections, Role, Roles, Seen};
use crate::json::string;

// All well inside what the Python reader accepts.
const MAX_DEPTH: usize = 64;
const MAX_NUMBER_LENGTH: usize = 64;

pub struct Parser<'a> {
    text: &'a str,
    at: usize,
    layout: &'a Layout,
    roles: Roles<'a>,
    shapes: Shapes<'a>,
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
            shapes: Shapes::new(),
            seen: Seen::default(),
            fields: Fields::default(),
            projections: Projections::default(),
        }
    }

    /// The fields of the record on `line`, if it is clean.
    pub fn record(&mut self, line: Span) -> Option<Fields> {
        self.at = line.range().start;
        self.seen = Seen::default();
        self.fields = Fields::default();
        self.projections.start();
        let root = self.shapes.root();
        self.object(root, Some(0), 1)?;
        let fits = line.range().len() <= self.layout.max_line;
        (fits && self.at == line.range().end && self.seen.has_text()).then(|| Fields {
            projection: self.projections.finish(),
            ..self.fields
        })
    }

    /// An object in the value of `key`. `level` is the layout's, if its keys can have roles.
    fn object(&mut self, key: Step, level: Option<usize>, depth: usize) -> Option<()> {
        let mut step = self.shapes.inside(key);
        self.expect(b'{')?;
        let mut more = self.expect(b'}').is_none();
        while more {
            self.peek()?;
            step = match self.shapes.follow(step, &self.text.as_bytes()[self.at..]) {
                Some((known, length)) => {
                    self.at += length;
                    known
                }
                None => self.new_key(step, level)?,
            };
            let first = self.peek()?;
            match self.shapes.role(step) {
                Some(role) if first != b'n' => self.field(role, step, depth)?,
                _ => self.value(step, depth)?,
            }
            more = self.separator(b'}')?;
        }
        Some(())
    }

    #[cold]
    fn new_key(&mut self, after: Step, level: Option<usize>) -> Option<Step> {
        let start = self.at;
        let text = string::text_of(self.string()?)?;
        self.expect(b':')?;
        let role = level.and_then(|level| self.roles.of(level, &text));
        let token = &self.text.as_bytes()[start..self.at];
        self.shapes.add(after, token, text, role)
    }

    #[inline(always)]
    fn field(&mut self, role: Role, key: Step, depth: usize) -> Option<()> {
        self.seen.note(role)?;
        let start = self.at;
        match role {
            Role::Text => self.string().map(drop)?,
            Role::Id => {
                let is_named = match self.peek()? {
                    b'"' => !self.string()?.is_empty(),
                    _ => self.natural().is_some() && self.at - start <= MAX_NUMBER_LENGTH,
                };
                self.fields.id = is_named.then(|| Span::new(start..self.at))?;
            }
            Role::Kind => self.fields.kind = self.string().map(|_| Span::new(start..self.at))?,
            Role::Score => self.fields.score = self.number().map(|_| Span::new(start..self.at))?,
            Role::Phase => self.layout.is_phase(self.string()?).then_some(())?,
            Role::Expiry => {
                let is_time = Layout::is_time(self.string()?);
                self.fields.expiry = is_time.then(|| Span::new(start..self.at))?;
            }
            Role::Trace => self.fields.has_trace = self.value(key, depth).map(|()| true)?,
            Role::Null => return None,
            Role::False => self.word(b"false")?,
            Role::EmptyList => self.word(b"[]")?,
            Role::Policy(slot) => {
                self.value(key, depth)?;
                let token = &self.text.as_bytes()[start..self.at];
                self.projections.field(slot).extend_from_slice(token);
            }
            Role::Nested(level) => self.object(key, Some(level), depth + 1)?,
        }
        Some(())
    }

    #[inline(always)]
    fn value(&mut self, key: Step, depth: usize) -> Option<()> {
        match self.peek()? {
            b'"' => self.string().map(drop),
            b'{' | b'[' if depth >= MAX_DEPTH => None,
            b'{' => self.object(key, None, depth + 1),
            b'[' => self.list(key, depth + 1),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ => self.number(),
        }
    }

    fn list(&mut self, key: Step, depth: usize) -> Option<()> {
        self.at += 1;
        let mut more = self.expect(b']').is_none();
        while more {
            self.value(key, depth)?;
            more = self.separator(b']')?;
        }
        Some(())
    }

    /// Passes a string, and returns what stands between its quotes.
    #[inline(always)]
    fn string(&mut self) -> Option<&'a str> {
        let start = self.at;
        self.eat(b"\"").then_some(())?;
        (self.at, _) = string::skip(self.text.as_bytes(), start)?;
        self.text.get(start + 1..self.at - 1)
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        let start = self.at;
        self.eat(b"-");
        self.natural()?;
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

    #[inline(always)]
    fn natural(&mut self) -> Option<()> {
        if self.eat(b"0") {
            Some(())
        } else {
            self.digits().map(drop)
        }
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<usize> {
        let rest = &self.text.as_bytes()[self.at..];
        let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        (count > 0).then_some(count)
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8]) -> Option<()> {
        let found = self.text.as_bytes()[self.at..].starts_with(word);
        found.then(|| self.at += word.len())
    }

    #[inline(always)]
    fn eat(&mut self, any_of: &[u8]) -> bool {
        let next = self.text.as_bytes().get(self.at);
        let found = next.is_some_and(|byte| any_of.iter().any(|wanted| wanted == byte));
        self.at += usize::from(found);
        found
    }

    /// Passes a comma or the closing bracket, and says whether more follows.
    #[inline(always)]
    fn separator(&mut self, closing: u8) -> Option<bool> {
        let byte = self.peek()?;
        self.at += 1;
        (byte == b',' || byte == closing).then_some(byte == b',')
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// The next byte that is not a space. A newline is none, so no record runs past its line.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }
}
