//! Telling the lines that a program wrote from those that a person did.

use std::ops::Range;

use memchr::{memchr3, memrchr3};

use super::folding::KEY_END;
use super::matching::forwards;
use super::pattern::{Caches, Pattern};

const LINE_SIGHT: usize = 4096;
const ESCAPED_BREAK: u8 = 0x0b;

pub struct LogShape {
    pub log_line: Pattern,
    pub speech: Pattern,
}

/// The lines of one text. The last one is remembered, since places are asked about in order.
pub struct Lines<'a> {
    shape: &'a LogShape,
    text: &'a [u8],
    line: Range<usize>,
    is_log: bool,
}

impl<'a> Lines<'a> {
    pub fn new(shape: &'a LogShape, text: &'a [u8]) -> Self {
        Self {
            shape,
            text,
            line: 0..0,
            is_log: false,
        }
    }

    /// Whether `is_log` would answer at once.
    pub fn knows(&self, at: usize) -> bool {
        self.line.contains(&at)
    }

    /// Whether a place lies within sight of the start of a log line.
    pub fn is_log(&mut self, at: usize, caches: &mut Caches) -> bool {
        if !self.knows(at) {
            let first = (at + 1).saturating_sub(LINE_SIGHT);
            let start = match memrchr3(b'\n', ESCAPED_BREAK, KEY_END, &self.text[first..at]) {
                Some(gap) => first + gap + 1,
                None if first == 0 => 0,
                None => {
                    caches.read += LINE_SIGHT;
                    return false;
                }
            };
            let sight = &self.text[start..self.text.len().min(start + LINE_SIGHT - 1)];
            let end = memchr3(b'\n', ESCAPED_BREAK, KEY_END, sight);
            let line = &sight[..end.unwrap_or(sight.len())];
            self.line = start..start + line.len();
            let LogShape { log_line, speech } = self.shape;
            self.is_log = log_line.matches(forwards(line), caches)
                && (speech.value(line, caches)).is_none_or(|(words, _)| words.is_empty());
        }
        // A change anywhere in the line can change the answer.
        caches.read += self.line.len() + 1;
        self.is_log && self.knows(at)
    }
}
