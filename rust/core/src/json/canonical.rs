//! The numbers and the key order of canonical JSON (RFC 8785). Strings are in [`super::string`].

use std::cmp::Ordering;

/// Past this, two integers can share one double.
pub const MAX_EXACT_INTEGER: u64 = (1 << 53) - 1;

pub fn write_integer(out: &mut Vec<u8>, number: i64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Appends a finite `number` as ECMAScript prints it.
pub fn write_float(out: &mut Vec<u8>, number: f64) {
    out.extend_from_slice(ryu_js::Buffer::new().format_finite(number).as_bytes());
}

/// Orders keys by their UTF-16 code units.
pub fn key_order(left: &str, right: &str) -> Ordering {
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
}
