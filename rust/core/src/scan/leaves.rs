//! Which parts of a JSON value are scanned, and under which name.

use std::borrow::Cow;

/// These two keys make a pair, as in `{"name": "DB_PASSWORD", "value": "..."}`.
pub fn holds_name(key: &str) -> bool {
    matches!(key, "name" | "Name" | "key" | "Key")
}

pub fn holds_value(key: &str) -> bool {
    matches!(key, "value" | "Value")
}

/// The digits of a whole number that is long enough to be scanned.
pub fn number_digits(token: &str) -> Option<Cow<'_, str>> {
    let digits = token.trim_start_matches('-');
    let whole = digits.bytes().take_while(u8::is_ascii_digit).count();
    if whole == digits.len() {
        return (whole >= 4).then_some(token.into());
    }
    let may_be_long = whole >= 8 || digits.bytes().any(|byte| matches!(byte, b'e' | b'E'));
    float_digits(may_be_long.then(|| token.parse().ok())??).map(Cow::Owned)
}

pub fn float_digits(float: f64) -> Option<String> {
    let is_long = float.fract() == 0.0 && (1e8..1e18).contains(&float.abs());
    is_long.then(|| (float as i64).to_string())
}
