//! An index of a run of JSON lines. It holds offsets; its methods take the same bytes again.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::parse::Parser;
use super::{Layout, PolicyKeys};
use crate::json::string;
use crate::scan::{Scanner, number_digits};

/// Byte offsets into a chunk, which is never near 4 GiB. Empty for a field that is absent.
#[derive(Clone, Copy, Default)]
pub(super) struct Span(u32, u32);

impl Span {
    pub fn new(range: Range<usize>) -> Self {
        Self(range.start as u32, range.end as u32)
    }

    pub fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }

    /// The text of the checked string or number here.
    #[inline]
    pub fn text(self, data: &str) -> Option<Cow<'_, str>> {
        let token = &data[self.range()];
        match token.as_bytes() {
            [] => None,
            [b'"', .., b'"'] => string::text_of(&token[1..token.len() - 1]),
            _ => Some(token.into()),
        }
    }
}

/// A string or a number to scan, and the string that names it.
pub(super) struct Value {
    pub token: Span,
    pub context: Span,
}

impl Value {
    /// The text to scan. `None` for a number that is too short to be sensitive.
    #[inline]
    pub fn text<'a>(&self, data: &'a str) -> Option<Cow<'a, str>> {
        match &data[self.token.range()] {
            quoted if quoted.starts_with('"') => {
                Some(self.token.text(data).expect("it was parsed"))
            }
            number => number_digits(number),
        }
    }
}

#[derive(Clone)]
pub(super) struct Key {
    pub token: Span,
    /// Whether it is a key of a record itself.
    pub is_top: bool,
    /// Whether the values under it were listed with it.
    pub is_context: bool,
}

/// What decides a clean record. The numbers are of the chunk's policy keys and `others`.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Node {
        policy_key: u32,
    },
    Derived {
        policy_key: u32,
        lineage: u32,
    },
    Edge {
        policy_key: u32,
        ends: [Span; 2],
    },
    /// Its `id` field is its name.
    Outlined {
        policy_key: u32,
    },
}

#[derive(Clone, Copy, Default)]
pub(super) struct Fields {
    pub id: Span,
    pub text: Span,
    pub kind: Span,
    pub score: Span,
    pub expiry: Span,
    /// Its part of the chunk's values.
    pub values: Span,
    pub has_unsafe_key: bool,
    pub is_labelled: bool,
}

impl Fields {
    pub fn id<'a>(&self, data: &'a str, row: usize) -> Cow<'a, str> {
        self.id.text(data).unwrap_or_else(|| row.to_string().into())
    }
}

#[derive(Clone)]
pub(super) struct Row {
    pub lines_before: u32,
    pub line: Span,
    /// `None` for a record that is left to the slow path.
    pub clean: Option<(Kind, Fields)>,
    /// The position of an earlier record whose verdict it shares.
    pub leader: Option<u32>,
}

/// What selection needs to know of a clean record.
#[derive(Default)]
pub struct Entry<'a> {
    pub policy_key: u32,
    pub id: Cow<'a, str>,
    pub kind: Option<Cow<'a, str>>,
    pub score: f64,
    pub expiry: Option<Cow<'a, str>>,
}

#[derive(Clone)]
pub struct Chunk {
    pub(super) rows: Vec<Row>,
    /// `None` unless it was scanned for scrubbing.
    pub(super) values: Option<Arc<Vec<Value>>>,
    /// The keys of all objects. One may be listed more than once.
    pub(super) keys: Vec<Key>,
    /// The position of each record that was labelled, and a bit for each of its matches.
    pub matched: Vec<(usize, u64)>,
    pub newlines: usize,
    pub policy_keys: PolicyKeys,
    /// Lineages and the policy keys of edges. They are apart because they describe no node's class.
    pub others: PolicyKeys,
}

impl Chunk {
    /// `None` if `data` is too long for a chunk.
    pub fn scan(data: &[u8], layout: &Layout, scanner: Option<&Scanner>) -> Option<Self> {
        u32::try_from(data.len()).ok()?;
        // Bad UTF-8 stops the operation, so finding its line can be left to Python.
        let text = simdutf8::basic::from_utf8(data).ok();
        let mut parser =
            text.map(|text| Parser::new(text, layout, scanner.map(|s| s.worker(None))));
        let (mut rows, mut start, mut lines_before) = (Vec::new(), 0, 0);
        for end in memchr::memchr_iter(b'\n', data).chain([data.len()]) {
            if let Some(line) = trim(data, start..end) {
                let clean = parser.as_mut().and_then(|parser| parser.record(line));
                rows.push(Row {
                    lines_before,
                    line,
                    clean,
                    leader: None,
                });
            }
            start = end + 1;
            lines_before += 1;
        }
        let (policy_keys, others, values, keys) = parser
            .map(|parser| {
                (
                    parser.policy_keys,
                    parser.others,
                    parser.values,
                    parser.keys,
                )
            })
            .unwrap_or_default();
        Some(Self {
            rows,
            values: scanner.map(|_| Arc::new(values)),
            keys,
            matched: Vec::new(),
            newlines: lines_before as usize - 1,
            policy_keys,
            others,
        })
    }

    /// For each derived record: its position, and the numbers of its policy key and lineage.
    pub fn derived(&self) -> impl Iterator<Item = (usize, u32, u32)> {
        self.kinds().filter_map(|(at, kind)| match kind {
            Kind::Derived {
                policy_key,
                lineage,
            } => Some((at, policy_key, lineage)),
            _ => None,
        })
    }

    /// For each edge: its position, the number of its policy key among `others`, and its ends.
    pub fn edges<'a>(&self, data: &'a [u8]) -> Vec<(usize, u32, [Cow<'a, str>; 2])> {
        let mut text = None;
        let edges = self.kinds().filter_map(|(at, kind)| {
            let Kind::Edge { policy_key, ends } = kind else {
                return None;
            };
            let text = *text.get_or_insert_with(|| as_text(data));
            Some((
                at,
                policy_key,
                ends.map(|end| end.text(text).expect("it was parsed")),
            ))
        });
        edges.collect()
    }

    fn kinds(&self) -> impl Iterator<Item = (usize, Kind)> {
        let rows = self.rows.iter().enumerate();
        let leaders = rows.filter(|(_, row)| row.leader.is_none());
        leaders.filter_map(|(at, row)| Some((at, row.clean?.0)))
    }

    pub fn has_references(&self) -> bool {
        self.others.drafts().next().is_some()
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    /// How many lines come before a record, and its text.
    pub fn line<'a>(&self, data: &'a [u8], position: usize) -> Option<(u32, &'a [u8])> {
        let row = self.rows.get(position)?;
        Some((row.lines_before, &data[row.line.range()]))
    }

    /// For each record its entry, or `None` unless it is a clean node.
    pub fn entries<'a>(
        &'a self,
        data: &'a [u8],
        first_row: usize,
    ) -> impl Iterator<Item = Option<Entry<'a>>> {
        let data = as_text(data);
        self.rows.iter().zip(first_row..).map(move |(row, number)| {
            let (Kind::Node { policy_key } | Kind::Derived { policy_key, .. }, fields) =
                row.clean?
            else {
                return None;
            };
            let score = fields.score.text(data);
            Some(Entry {
                policy_key,
                id: fields.id(data, number),
                kind: fields.kind.text(data),
                score: score.map_or(Ok(0.0), |score| score.parse()).ok()?,
                expiry: fields.expiry.text(data),
            })
        })
    }
}

/// Empty if `data` is not UTF-8. No row is clean then, so no offset points into it.
pub(super) fn as_text(data: &[u8]) -> &str {
    simdutf8::basic::from_utf8(data).unwrap_or_default()
}

/// The line without the spaces around it, unless it is blank.
fn trim(data: &[u8], line: Range<usize>) -> Option<Span> {
    let is_content = |byte: &u8| !matches!(byte, b' ' | b'\t' | b'\r');
    let first = data[line.clone()].iter().position(is_content)?;
    let last = data[line.clone()].iter().rposition(is_content)?;
    Some(Span::new(line.start + first..line.start + last + 1))
}

#[cfg(test)]
mod tests {
    use super::super::Role;
    use super::*;

    fn scan(data: &str) -> Chunk {
        let labels = ("labels".to_owned(), Role::Policy(0));
        let top = [
            ("id".to_owned(), Role::Id),
            ("text".to_owned(), Role::Text),
            ("metadata".to_owned(), Role::Nested(1)),
            labels.clone(),
        ];
        let layout = Layout {
            levels: vec![top.into_iter().collect(), [labels].into_iter().collect()],
            edge_keys: Vec::new(),
            doubtful_keys: vec![vec!["p".into(), "q".into()], vec!["r".into()]],
            outline_level: 0,
            outline_keys: Vec::new(),
            phases: Vec::new(),
            max_line: 1000,
        };
        Chunk::scan(data.as_bytes(), &layout, None).unwrap()
    }

    #[test]
    fn equal_policy_fields_share_a_policy_key_wherever_they_stand() {
        let data = concat!(
            "{\"text\":\"a\",\"labels\":[\"x\"]}\r\n\n",
            "{\"id\":7,\"text\":\"b\",\"Metadata\":{\"\\u004cabels\":[\"x\"]}}"
        );
        let chunk = scan(data);
        assert_eq!(chunk.policy_keys.drafts().count(), 1);
        let ids: Vec<_> = chunk.entries(data.as_bytes(), 1).flatten().collect();
        assert_eq!([&ids[0].id, &ids[1].id], ["1", "7"]);
        assert_eq!(chunk.line(data.as_bytes(), 1).unwrap().0, 2);
    }

    #[test]
    fn anything_doubtful_is_slow_path() {
        let deep = format!(r#"{{"text":"a","x":{}{}}}"#, "[".repeat(70), "]".repeat(70));
        for line in [
            r#"{"text":"a","x":{"k":1,"\u006b":2}}"#,
            r#"{"text":"a","Text":"b"}"#,
            r#"{"text":"\ud800"}"#,
            r#"{"text":"a","metadata":"{}"}"#,
            r#"{"text":"a","x":01}"#,
            r#"{"text":"a",}"#,
            r#"{"text":"a"} x"#,
            "{\"text\":\n\"a\"}",
            r#"{"id":"a"}"#,
            r#"{"q":null,"text":"a","p":1}"#,
            r#"{"text":"a","r":1}"#,
            &deep,
        ] {
            assert!(scan(line).rows[0].clean.is_none(), "{line}");
        }
    }

    #[test]
    fn no_cut_off_record_is_clean() {
        let line =
            r#"{"q":{"r":1},"id":"é","text":"a\n\ud83d\ude42","labels":[-1.5e3,true,null,{}]}"#;
        assert!(scan(line).rows[0].clean.is_some());
        for (end, _) in line.char_indices().skip(1) {
            assert!(scan(&line[..end]).rows[0].clean.is_none());
        }
    }
}
