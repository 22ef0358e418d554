//! Writing placeholders over what was found.

use super::folding::{Folded, INNER_QUOTE, INNERMOST_QUOTE};
use super::matching::{LOOK_BACK_BYTES, backwards, forwards};
use super::pattern::Caches;
use super::{Finding, Program, Rule, Tally};

pub fn replace(
    program: &Program,
    folded: &Folded,
    findings: &[Finding],
    tally: &mut Tally,
    caches: &mut Caches,
) -> String {
    let mut out = String::with_capacity(folded.original.len() + 32);
    let mut copied = 0;
    for finding in findings {
        let rule = &program.rules[finding.rule];
        let quote = json_quote(program, &folded.text, finding, caches).unwrap_or("");
        let kept = &folded.original[copied..folded.unfold(finding.start)];
        out.extend([kept, quote, "[REDACTED:", &rule.kind]);
        if rule.pseudonym {
            let hash = pseudonym(&program.key, rule, &folded.text[finding.start..finding.end]);
            out.extend([":", &hash.to_hex()[..12]]);
        }
        out.extend(["]", quote]);
        copied = folded.unfold(finding.end);
        tally.add(finding.rule, 1);
    }
    out + &folded.original[copied..]
}

fn pseudonym(key: &[u8; 32], rule: &Rule, value: &[u8]) -> blake3::Hash {
    let mut value = value.to_vec();
    if !rule.credential {
        value.make_ascii_lowercase();
        if !value.contains(&b'@') {
            value.retain(|byte| !b" -()".contains(byte));
        }
    }
    blake3::keyed_hash(key, &[rule.kind.as_bytes(), b":", &value].concat())
}

/// The quote that keeps JSON valid where a placeholder takes the place of a number.
fn json_quote(
    program: &Program,
    text: &[u8],
    finding: &Finding,
    caches: &mut Caches,
) -> Option<&'static str> {
    let mut value = text[finding.start..finding.end].iter();
    let is_number =
        value.all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'+' | b'-' | b'e' | b'E'));
    if !is_number
        || !program
            .json_after
            .matches(forwards(&text[finding.end..]), caches)
    {
        return None;
    }
    let before: Vec<_> = backwards(&text[..finding.start], LOOK_BACK_BYTES).collect();
    Some(
        match before[program.json_before.value(&before, caches)?.0] {
            [INNER_QUOTE] => r#"\""#,
            [INNERMOST_QUOTE] => r#"\\\""#,
            _ => "\"",
        },
    )
}
