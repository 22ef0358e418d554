//! Skipping JSON's whitespace, keywords and numbers. Each function returns the offset after them.

/// Longer runs of digits, and exponents of three digits, are not read alike by all parsers.
const MAX_DIGITS: usize = 64;

/// The next byte that is not a space, and its offset. In JSON Lines, a newline ends the record.
#[inline(always)]
pub fn peek(bytes: &[u8], mut at: usize) -> Option<(u8, usize)> {
    loop {
        match *bytes.get(at)? {
            byte @ b'!'.. => return Some((byte, at)),
            b' ' | b'\t' | b'\r' => at += 1,
            _ => return None,
        }
    }
}

#[inline(always)]
pub fn word(bytes: &[u8], at: usize, word: &[u8]) -> Option<usize> {
    bytes
        .get(at..)?
        .starts_with(word)
        .then_some(at + word.len())
}

#[inline(always)]
pub fn natural(bytes: &[u8], at: usize) -> Option<usize> {
    word(bytes, at, b"0").or_else(|| digits(bytes, at))
}

#[inline(always)]
pub fn number(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = natural(bytes, word(bytes, start, b"-").unwrap_or(start))?;
    if bytes.get(at) == Some(&b'.') {
        at = digits(bytes, at + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(at) {
        let exponent = at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-')));
        at = digits(bytes, exponent).filter(|end| end - exponent <= 2)?;
    }
    Some(at)
}

#[inline(always)]
fn digits(bytes: &[u8], at: usize) -> Option<usize> {
    let rest = bytes.get(at..)?;
    // Eight at a time: a branch on each digit is mispredicted at the end of every number.
    let count = match rest.first_chunk().copied().map(leading_digits) {
        Some(count @ ..8) => count,
        _ => rest.iter().take_while(|byte| byte.is_ascii_digit()).count(),
    };
    (1..=MAX_DIGITS).contains(&count).then_some(at + count)
}

#[inline(always)]
fn leading_digits(block: [u8; 8]) -> usize {
    const EACH: u64 = u64::MAX / 255;
    let values = u64::from_le_bytes(block) ^ (EACH * 0x30);
    // A carry can only spoil the bytes after the first non-digit.
    let others = (values | values.wrapping_add(EACH * (0x80 - 10))) & (EACH * 0x80);
    others.trailing_zeros() as usize / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_end_at_any_other_byte() {
        for length in 1..12 {
            for stop in (0..=u8::MAX).filter(|byte| !byte.is_ascii_digit()) {
                let bytes = [&b"90817263549"[..length], &[stop], b"12345678"].concat();
                assert_eq!(digits(&bytes, 0), Some(length));
            }
        }
    }
}
