//! Canonical JSON (RFC 8785), in two steps.
//!
//! Values are first copied onto a [`Tape`] as they come. Sorting, escaping and printing numbers
//! are left for [`Tape::write`], so that the step that needs the GIL is as short as it can be.

use std::cmp::Ordering;

use super::{close, string};

/// Past this, two integers can share one double.
pub const MAX_EXACT_INTEGER: u64 = (1 << 53) - 1;

/// JSON values, one after another. The caller keeps it under 4 GiB.
#[derive(Clone)]
pub struct Tape {
    tokens: Vec<Token>,
    text: String,
}

/// The offsets of strings are into the tape's text. A container is followed by its items, or by
/// its keys and values in turn, up to the token at `end`. Numbers are kept as bytes, which need
/// no alignment: tokens cross between cores, so their size counts.
#[derive(Clone, Copy)]
enum Token {
    String { start: u32, end: u32 },
    Verbatim { start: u32, end: u32 },
    Integer([u8; 8]),
    Float([u8; 8]),
    Array { end: u32 },
    Object { end: u32 },
}

/// A place on the tape.
pub struct Mark {
    token: usize,
    text: usize,
}

impl Default for Tape {
    /// With room for a typical action or node.
    fn default() -> Self {
        Self {
            tokens: Vec::with_capacity(40),
            text: String::with_capacity(1000),
        }
    }
}

impl Tape {
    /// The memory in use, in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.text.len() + size_of_val(&*self.tokens)
    }

    /// Moves the values out, for another thread.
    ///
    /// They are copied, so that this tape's memory stays in this core's cache. Filling memory that
    /// another core has read, a few bytes at a time, can halve the speed of a batch.
    pub fn take(&mut self) -> Self {
        let copy = self.clone();
        self.rewind(Mark { token: 0, text: 0 });
        copy
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark {
            token: self.tokens.len(),
            text: self.text.len(),
        }
    }

    pub fn rewind(&mut self, to: Mark) {
        self.tokens.truncate(to.token);
        self.text.truncate(to.text);
    }

    #[inline]
    pub fn string(&mut self, text: &str) {
        let (start, end) = self.keep(text);
        self.tokens.push(Token::String { start, end });
    }

    /// A value that is in its final form already.
    #[inline]
    pub fn verbatim(&mut self, form: &str) {
        let (start, end) = self.keep(form);
        self.tokens.push(Token::Verbatim { start, end });
    }

    /// `number` must be within [`MAX_EXACT_INTEGER`].
    #[inline]
    pub fn integer(&mut self, number: i64) {
        self.tokens.push(Token::Integer(number.to_ne_bytes()));
    }

    /// `number` must be finite.
    #[inline]
    pub fn float(&mut self, number: f64) {
        self.tokens.push(Token::Float(number.to_ne_bytes()));
    }

    /// Starts an array or an object. Closing it says which.
    #[inline]
    pub fn open(&mut self) -> Mark {
        let mark = self.mark();
        self.tokens.push(Token::Array { end: 0 });
        mark
    }

    #[inline]
    pub fn close_array(&mut self, opened: Mark) {
        self.tokens[opened.token] = Token::Array {
            end: offset(self.tokens.len()),
        };
    }

    /// The keys must be strings, and differ from each other.
    #[inline]
    pub fn close_object(&mut self, opened: Mark) {
        self.tokens[opened.token] = Token::Object {
            end: offset(self.tokens.len()),
        };
    }

    /// Appends the canonical form of each value, and tells `ended` where in `out` it ends.
    pub fn write(&self, out: &mut Vec<u8>, mut ended: impl FnMut(usize)) {
        out.reserve(self.text.len() + 4 * self.tokens.len());
        let mut writer = Writer {
            tape: self,
            out,
            members: Vec::with_capacity(16),
            needs_escapes: string::find_special(self.text.as_bytes(), 0).is_some(),
        };
        let mut at = 0;
        while at < self.tokens.len() {
            writer.value(at);
            ended(writer.out.len());
            at = self.after(at);
        }
    }

    /// Where the value that starts at `at` ends.
    fn after(&self, at: usize) -> usize {
        match self.tokens[at] {
            Token::Array { end } | Token::Object { end } => end as usize,
            _ => at + 1,
        }
    }

    #[inline]
    fn text(&self, start: u32, end: u32) -> &str {
        &self.text[start as usize..end as usize]
    }

    #[inline]
    fn keep(&mut self, text: &str) -> (u32, u32) {
        let start = self.text.len();
        self.text.push_str(text);
        (offset(start), offset(self.text.len()))
    }
}

#[inline]
fn offset(length: usize) -> u32 {
    u32::try_from(length).expect("a tape holds under 4 GiB")
}

struct Writer<'a> {
    tape: &'a Tape,
    out: &'a mut Vec<u8>,
    /// The keys of all open objects, innermost last, with the places of their values.
    members: Vec<(&'a str, usize)>,
    /// One scan of the whole tape is quicker than one for each short string.
    needs_escapes: bool,
}

impl Writer<'_> {
    fn value(&mut self, at: usize) {
        match self.tape.tokens[at] {
            Token::String { start, end } => self.string(self.tape.text(start, end)),
            Token::Verbatim { start, end } => self.put(self.tape.text(start, end)),
            Token::Integer(bytes) => {
                self.put(itoa::Buffer::new().format(i64::from_ne_bytes(bytes)))
            }
            Token::Float(bytes) => {
                self.put(ryu_js::Buffer::new().format(f64::from_ne_bytes(bytes)))
            }
            Token::Array { end } => self.array(at + 1, end as usize),
            Token::Object { end } => self.object(at + 1, end as usize),
        }
    }

    fn array(&mut self, mut at: usize, stop: usize) {
        self.put("[");
        while at < stop {
            self.value(at);
            self.put(",");
            at = self.tape.after(at);
        }
        close(self.out, b']');
    }

    fn object(&mut self, mut at: usize, stop: usize) {
        let first = self.members.len();
        while at < stop
            && let Token::String { start, end } = self.tape.tokens[at]
        {
            self.members.push((self.tape.text(start, end), at + 1));
            at = self.tape.after(at + 1);
        }
        self.members[first..].sort_unstable_by(|a, b| key_order(a.0, b.0));
        self.put("{");
        for index in first..self.members.len() {
            let (key, value) = self.members[index];
            self.string(key);
            self.put(":");
            self.value(value);
            self.put(",");
        }
        close(self.out, b'}');
        self.members.truncate(first);
    }

    #[inline]
    fn string(&mut self, text: &str) {
        if self.needs_escapes {
            return string::write(self.out, text);
        }
        self.put("\"");
        self.put(text);
        self.put("\"");
    }

    #[inline]
    fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }
}

/// Orders keys by their UTF-16 code units.
fn key_order(left: &str, right: &str) -> Ordering {
    // UTF-8 sorts the same way, except that U+E000 to U+FFFF (first byte EE or EF) belong
    // after the characters that take a surrogate pair (F0 to F4).
    let rank = |byte: u8| match byte {
        0xee | 0xef => byte + 0x10,
        _ => byte,
    };
    match left.bytes().zip(right.bytes()).find(|(a, b)| a != b) {
        Some((a, b)) => rank(a).cmp(&rank(b)),
        None => left.len().cmp(&right.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_as_utf16_does() {
        let edges =
            "\0a\u{7f}\u{80}\u{7ff}\u{800}\u{d7ff}\u{e000}\u{f000}\u{ffff}\u{10000}\u{10ffff}";
        let pairs = edges
            .chars()
            .flat_map(|a| edges.chars().map(move |b| format!("{a}{b}")));
        let keys: Vec<String> = pairs.chain(edges.chars().map(String::from)).collect();
        for left in &keys {
            for right in &keys {
                let expected = left.encode_utf16().cmp(right.encode_utf16());
                assert_eq!(key_order(left, right), expected, "{left:?} {right:?}");
            }
        }
    }

    #[test]
    fn members_are_sorted_at_every_level() {
        let mut tape = Tape::default();
        let outer = tape.open();
        tape.string("b");
        let inner = tape.open();
        for (key, number) in [("z", 1.0), ("\n", 1e21)] {
            tape.string(key);
            tape.float(number);
        }
        tape.close_object(inner);
        tape.string("a");
        let array = tape.open();
        tape.integer(-7);
        tape.verbatim("null");
        tape.close_array(array);
        tape.close_object(outer);
        let mut out = Vec::new();
        tape.write(&mut out, |_| ());
        assert_eq!(out, br#"{"a":[-7,null],"b":{"\n":1e+21,"z":1}}"#);
    }
}
