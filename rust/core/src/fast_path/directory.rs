//! The nodes of a whole input by id, and the grouping of what refers to them.
//!
//! Python gives each node a mark, which is one bit that stands for its verdict. Edges and derived
//! nodes whose references have the same marks form a group. Python decides the group's first
//! record, and the others share that verdict.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use hashbrown::HashTable;

use super::chunk::{Chunk, Fields, Kind, Span, as_text};
use super::emit::{KEEP, SLOW_PATH, scrubbed};
use super::naming::{ID_PREFIX, Naming};
use super::parse::Parser;
use super::{Layout, PolicyKeys};
use crate::json::string;
use crate::scan::{Scanner, Tally, Worker};

/// A mark is one of the lower bits. An id with several is in doubt.
const ABSENT: u8 = 0x80;
const DOUBT: u8 = u8::MAX;
const NO_NODE: u32 = u32::MAX;

struct Entry {
    id: Span,
    marks: u8,
    last: u32,
}

struct Node {
    policy_key: u32,
    lineage: Span,
    /// The one before it that has the same id.
    previous: u32,
}

#[derive(Default)]
pub struct Directory {
    /// The ids and the lineages, end to end.
    joined: Vec<u8>,
    entries: HashTable<Entry>,
    nodes: Vec<Node>,
    policy_keys: PolicyKeys,
    hasher: RandomState,
    has_digests: bool,
}

/// What Python knows of a chunk's policy keys, and how its records are read and scrubbed.
pub struct Known<'a> {
    pub actions: &'a [u8],
    pub naming: &'a Naming<'a>,
    pub scanner: Option<&'a Scanner>,
}

impl Directory {
    pub fn size(&self) -> usize {
        let entries = self.entries.capacity() * size_of::<Entry>();
        self.joined.len() + self.policy_keys.size() + entries + self.nodes.len() * size_of::<Node>()
    }

    /// `marks` is indexed by action. Returns the positions of the records that Python must read.
    pub fn add(
        &mut self,
        (chunk, data, layout): (&Chunk, &[u8], &Layout),
        first_row: usize,
        marks: &[u8],
        known: &Known,
    ) -> Vec<usize> {
        let text = as_text(data);
        let mut suspects = known.scanner.map(|s| Suspects::new(text, layout, s));
        let drafts = chunk.policy_keys.drafts();
        let numbers: Vec<_> = drafts.map(|draft| self.policy_keys.number(draft)).collect();
        let mut edge_keys = HashSet::default();
        let mut add = |position: usize| {
            let row = &chunk.rows[position];
            let (kind, fields) = row.clean?;
            let (policy_key, lineage) = match kind {
                Kind::Edge { policy_key, .. } => {
                    return (!edge_keys.insert(policy_key)).then_some(());
                }
                Kind::Node { policy_key } | Kind::Outlined { policy_key } => (policy_key, None),
                Kind::Derived {
                    policy_key,
                    lineage,
                } => (policy_key, Some(chunk.others.draft_of(lineage))),
            };
            let action = *known.actions.get(policy_key as usize)?;
            let mark = *marks.get(usize::from(action))?;
            (action != SLOW_PATH).then_some(())?;
            let name = fields.id(text, first_row + position);
            let sources = lineage.map_or(Some(Vec::new()), sources)?;
            if let Some(suspects) = suspects.as_mut().filter(|_| action == KEEP) {
                suspects.rule_out(row.line, &name, &sources)?;
            }
            let id = match kind {
                Kind::Outlined { .. } => {
                    (known.naming.id(known.naming.of(policy_key)?.path, &name)).into()
                }
                _ => name,
            };
            let node = self.nodes.len() as u32;
            let entry = self.entry(&id);
            entry.marks |= if lineage.is_some() { DOUBT } else { mark };
            let previous = std::mem::replace(&mut entry.last, node);
            let lineage = append(&mut self.joined, lineage.unwrap_or_default());
            self.nodes.push(Node {
                policy_key: numbers[policy_key as usize],
                lineage,
                previous,
            });
            Some(())
        };
        let positions = 0..chunk.rows.len();
        positions.filter(|&at| add(at).is_none()).collect()
    }

    /// Records that refer to this id will be decided one by one, and not in groups.
    pub fn doubt(&mut self, id: &str) {
        self.entry(id).marks = DOUBT;
    }

    /// The policy key and the lineage, which may be empty, of each node that has this id.
    pub fn find(&self, id: &str) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        let node = |number: u32| self.nodes.get(number as usize);
        let last = self.get(id).and_then(|entry| node(entry.last));
        std::iter::successors(last, move |each| node(each.previous)).map(|each| {
            let policy_key = PolicyKeys::spell(self.policy_keys.draft_of(each.policy_key));
            match &self.joined[each.lineage.range()] {
                [] => (policy_key, Vec::new()),
                draft => (policy_key, PolicyKeys::spell(draft)),
            }
        })
    }

    /// A copy of the chunk with its groups. A record whose id is made from its name alone stays
    /// clean only if no other record has that id.
    pub fn grouped(&self, chunk: &Chunk, data: &[u8], known: &Known) -> Chunk {
        let (text, mut grouped) = (as_text(data), chunk.clone());
        let mut scanner = known.scanner.map(|scanner| scanner.worker(None));
        let mut mark = |name: &str| {
            let is_safe = scanner.as_mut().is_none_or(|s| s.is_harmless(name));
            self.mark(name).filter(|_| is_safe)
        };
        let digest_mark = |name: &str| match self.has_digests {
            true => self.mark(&known.naming.id(b"", name)),
            false => Some(ABSENT),
        };
        let mut leaders = HashMap::default();
        for (row, position) in grouped.rows.iter_mut().zip(0..) {
            let Some((kind, fields)) = row.clean else {
                continue;
            };
            let mut group = || match kind {
                Kind::Edge { policy_key, ends } => {
                    let (source, target) = (ends[0].text(text)?, ends[1].text(text)?);
                    let digests = [digest_mark(&source)?, digest_mark(&target)?];
                    Some((Some(policy_key), [mark(&source)?, mark(&target)?], digests))
                }
                Kind::Derived {
                    policy_key,
                    lineage,
                } => {
                    let action = *known.actions.get(policy_key as usize)?;
                    let sources = sources(chunk.others.draft_of(lineage))?;
                    let marks = sources
                        .iter()
                        .try_fold(0, |all, id| Some(all | mark(id)?))?;
                    (action != SLOW_PATH).then_some((None, [action, marks], [0; 2]))
                }
                _ => None,
            };
            if let Some(group) = group() {
                let leader = *leaders.entry(group).or_insert(position);
                row.leader = (leader != position).then_some(leader);
            } else if self.may_repeat(kind, &fields, text, known.naming) {
                row.clean = None;
            }
        }
        grouped
    }

    fn may_repeat(&self, kind: Kind, fields: &Fields, text: &str, naming: &Naming) -> bool {
        let Kind::Outlined { policy_key } = kind else {
            return false;
        };
        let is_alone = |entry: &Entry| {
            entry.marks != DOUBT && self.nodes[entry.last as usize].previous == NO_NODE
        };
        naming.of(policy_key).is_some_and(|it| it.path.is_empty())
            && !(self.get(&naming.id(b"", &fields.id(text, 0)))).is_some_and(is_alone)
    }

    /// `None` if it is in doubt.
    fn mark(&self, id: &str) -> Option<u8> {
        let marks = self.get(id).map_or(ABSENT, |entry| entry.marks);
        marks.is_power_of_two().then_some(marks)
    }

    fn get(&self, id: &str) -> Option<&Entry> {
        let is_same = |entry: &Entry| &self.joined[entry.id.range()] == id.as_bytes();
        (self.entries).find(self.hasher.hash_one(id.as_bytes()), is_same)
    }

    fn entry(&mut self, id: &str) -> &mut Entry {
        self.has_digests |= id.starts_with(ID_PREFIX);
        let (id, hash) = (id.as_bytes(), |id: &[u8]| self.hasher.hash_one(id));
        let own = |entry: &Entry| &self.joined[entry.id.range()];
        let entry = (self.entries).entry(hash(id), |e| own(e) == id, |e| hash(own(e)));
        let new = || Entry {
            id: append(&mut self.joined, id),
            marks: 0,
            last: NO_NODE,
        };
        entry.or_insert_with(new).into_mut()
    }
}

fn append(joined: &mut Vec<u8>, bytes: &[u8]) -> Span {
    joined.extend_from_slice(bytes);
    Span::new(joined.len() - bytes.len()..joined.len())
}

/// The ids in a lineage. `None` unless it is just a list of non-empty strings.
pub(super) fn sources(draft: &[u8]) -> Option<Vec<Cow<'_, str>>> {
    let mut rest = str::from_utf8(draft.strip_prefix(b"\n\0[")?).ok()?;
    let mut ids = Vec::new();
    loop {
        rest.starts_with('"').then_some(())?;
        let end = string::skip(rest.as_bytes(), 0).filter(|&end| end > 2)?;
        ids.push(string::text_of(&rest[1..end - 1])?);
        match &rest[end..] {
            "]" => return Some(ids),
            more => rest = more.strip_prefix(',')?.trim_start_matches(' '),
        }
    }
}

/// Finds the nodes that have something to scrub and an id that may be a hash of it. Such an id
/// would give the value away, so Python must read the node.
struct Suspects<'a> {
    text: &'a str,
    parser: Parser<'a>,
    scanner: Worker<'a>,
    handles: Vec<u8>,
}

impl<'a> Suspects<'a> {
    fn new(text: &'a str, layout: &'a Layout, scanner: &'a Scanner) -> Self {
        Self {
            text,
            parser: Parser::new(text, layout, Some(scanner.worker(None))),
            scanner: scanner.worker(None),
            handles: Vec::new(),
        }
    }

    /// `None` if the node is a suspect.
    fn rule_out(&mut self, line: Span, name: &str, sources: &[Cow<str>]) -> Option<()> {
        self.handles.clear();
        self.handles.push(b'[');
        string::write(&mut self.handles, name);
        for id in sources {
            self.handles.push(b',');
            string::write(&mut self.handles, id);
        }
        self.handles.push(b']');
        if !self.scanner.may_hold_derived(&self.handles) {
            return Some(());
        }
        let (_, fields) = self.parser.record(line)?;
        (!fields.has_unsafe_key && line.range().len() < super::emit::LONG_LINE_BYTES)
            .then_some(())?;
        let mut values = self.parser.values[fields.values.range()].iter();
        let mut tally = Tally::default();
        values
            .all(|value| scrubbed(&mut self.scanner, self.text, value, &mut tally).is_none())
            .then_some(())
    }
}
