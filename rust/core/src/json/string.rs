//! JSON strings: finding their end, and escaping and unescaping them.

use std::borrow::Cow;

use wide::u8x16;

/// The offset of the first quote, backslash or control character at or after `from`.
#[inline(always)]
pub fn find_special(bytes: &[u8], mut from: usize) -> Option<usize> {
    while let Some(block) = bytes.get(from..)?.first_chunk::<16>() {
        match specials(block) {
            0 => from += 16,
            mask => return Some(from + mask.trailing_zeros() as usize),
        }
    }
    let is_special = |&byte: &u8| IS_SPECIAL[usize::from(byte)];
    Some(from + bytes[from..].iter().position(is_special)?)
}

const IS_SPECIAL: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 0x80 {
        table[byte as usize] = matches!(byte, b'"' | b'\\' | ..0x20);
        byte += 1;
    }
    table
};

/// Appends `text` in quotes, with the fewest and shortest escapes (RFC 8785, section 3.2.2.2).
pub fn write(out: &mut Vec<u8>, text: &str) {
    let bytes = text.as_bytes();
    let mut copied = 0;
    out.push(b'"');
    while let Some(at) = find_special(bytes, copied) {
        out.extend_from_slice(&bytes[copied..at]);
        match bytes[at] {
            b'"' => out.extend_from_slice(b"\\\""),
            b'\\' => out.extend_from_slice(b"\\\\"),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0c => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            control => out.extend_from_slice(format!("\\u{control:04x}").as_bytes()),
        }
        copied = at + 1;
    }
    out.extend_from_slice(&bytes[copied..]);
    out.push(b'"');
}

/// The character that the escape at the start of `bytes` stands for, and the escape's length.
/// `None` for a malformed escape or a lone surrogate.
pub fn read_escape(bytes: &[u8]) -> Option<(char, usize)> {
    let character = match *bytes.get(1)? {
        plain @ (b'"' | b'\\' | b'/') => char::from(plain),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let unit = code_unit(bytes)?;
            if let Some(character) = char::from_u32(unit.into()) {
                return Some((character, 6));
            }
            let pair = [unit, code_unit(&bytes[6..])?];
            return Some((char::decode_utf16(pair).next()?.ok()?, 12));
        }
    };
    Some((character, 2))
}

fn code_unit(bytes: &[u8]) -> Option<u16> {
    let digits = bytes.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit: u16, &digit| {
        Some(unit << 4 | char::from(digit).to_digit(16)? as u16)
    })
}

/// The offset just past the string that opens at `start`.
#[inline(always)]
pub fn skip(bytes: &[u8], start: usize) -> Option<usize> {
    let near = bytes.get(start + 1..)?.first_chunk().map_or(0, specials);
    let first = start + 1 + near.trailing_zeros() as usize;
    if near != 0 && bytes[first] == b'"' {
        Some(first + 1)
    } else {
        skip_long(bytes, start + 1)
    }
}

/// Prose is full of `\"` and `\n`. Stopping at each would cost a mispredicted branch, so they
/// are passed with bit masks, a block at a time.
fn skip_long(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        while let Some(block) = bytes.get(at..)?.first_chunk::<64>() {
            let [quotes, backslashes, letters] = [b'"', b'\\', b'n']
                .map(|byte| positions(block, |part| part.simd_eq(u8x16::splat(byte))));
            let simple = backslashes & ((quotes | letters) >> 1);
            let stops =
                (quotes & !(simple << 1)) | (backslashes & !simple) | positions(block, controls);
            at += stops.trailing_zeros() as usize;
            if stops != 0 {
                break;
            }
        }
        at = find_special(bytes, at)?;
        if bytes[at] == b'"' {
            return Some(at + 1);
        }
        // Non-Latin text that was saved as ASCII is one escape after another.
        loop {
            (bytes[at] == b'\\').then_some(())?;
            at += read_escape(&bytes[at..])?.1;
            if *bytes.get(at)? != b'\\' {
                break;
            }
        }
    }
}

#[inline(always)]
fn positions(block: &[u8; 64], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let parts = block.as_chunks().0.iter().rev();
    parts.fold(0, |mask, &part| {
        mask << 16 | u64::from(test(u8x16::from_array(part)).to_bitmask())
    })
}

#[inline(always)]
fn controls(part: u8x16) -> u8x16 {
    part.simd_eq(part.min(u8x16::splat(0x1f)))
}

#[inline(always)]
fn specials(part: &[u8; 16]) -> u32 {
    let part = u8x16::from_array(*part);
    let marks = part.simd_eq(u8x16::splat(b'"')) | part.simd_eq(u8x16::splat(b'\\'));
    (marks | controls(part)).to_bitmask()
}

/// The text that `body`, a checked string without its quotes, stands for.
#[inline]
pub fn text_of(body: &str) -> Option<Cow<'_, str>> {
    match find_special(body.as_bytes(), 0) {
        None => Some(body.into()),
        Some(first) => unescape(body, first).map(Cow::Owned),
    }
}

fn unescape(body: &str, mut at: usize) -> Option<String> {
    let (mut text, mut copied) = (String::with_capacity(body.len()), 0);
    while at < body.len() {
        let (character, length) = read_escape(&body.as_bytes()[at..])?;
        text.push_str(&body[copied..at]);
        text.push(character);
        copied = at + length;
        at = find_special(body.as_bytes(), copied).unwrap_or(body.len());
    }
    Some(text + &body[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_reverses_write() {
        let text: String = ('\0'..='\u{ff}').chain(['記', '🙂']).collect();
        let mut written = Vec::new();
        write(&mut written, &text);
        let quoted = String::from_utf8(written).unwrap();
        assert_eq!(skip(quoted.as_bytes(), 0), Some(quoted.len()));
        assert_eq!(text_of(&quoted[1..quoted.len() - 1]).unwrap(), text);
    }

    #[test]
    fn escapes_are_passed_at_every_offset_of_a_block() {
        for before in 0..140 {
            let skipped = |middle: &str| {
                let line = format!("\"{}{middle}\"{}", "n".repeat(before), " \"".repeat(40));
                skip(line.as_bytes(), 0).map(|end| end - before - 2)
            };
            for good in [r#"\""#, r"\\", r#"\\\""#, r"\n\\n", r#"\"\u00e9\n\t"#] {
                assert_eq!(skipped(good), Some(good.len()), "{before} {good}");
            }
            for bad in [r"\x", r#"\"\u12"#, "\n", "\\n\t"] {
                assert_eq!(skipped(bad), None, "{before} {bad}");
            }
        }
    }

    #[test]
    fn surrogates_are_read_only_in_pairs() {
        assert_eq!(read_escape(br"\ud83d\ude42"), Some(('🙂', 12)));
        for bad in [r"\ud83d", r"\ude42\ud83d", r"\ud83d\u0041", r"\u12", r"\x"] {
            assert_eq!(read_escape(bad.as_bytes()), None, "{bad}");
        }
    }
}
