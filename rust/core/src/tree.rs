//! The RFC 6962 tree over the lines of a log.

use sha2::{Digest, Sha256};

use crate::parallel::{map_slices, threads};

pub type Hash = [u8; 32];

/// Less than this is hashed before another thread would have started.
const BYTES_PER_THREAD: usize = 128 << 10;

/// Adds each line that ends in LF to a tree of `size` leaves, and returns the hashes that this
/// completes. `frontier` has the roots of the tree's full subtrees, one for each bit of `size`.
pub fn extend(size: &mut u64, frontier: &mut Vec<Hash>, lines: &[u8]) -> Vec<Hash> {
    let parts = threads().min(lines.len() / BYTES_PER_THREAD).max(1);
    let leaves = map_slices(&split(lines, parts), parts, |runs| {
        runs.iter().flat_map(|run| leaves(run)).collect::<Vec<_>>()
    });
    let mut completed = Vec::with_capacity(2 * leaves.iter().map(Vec::len).sum::<usize>());
    for mut hash in leaves.into_iter().flatten() {
        completed.push(hash);
        for _ in 0..size.trailing_ones() {
            let left = frontier.pop().expect("one root for each bit of the size");
            hash = digest(1, [left, hash].as_flattened());
            completed.push(hash);
        }
        frontier.push(hash);
        *size += 1;
    }
    completed
}

/// `parts` runs of whole lines, of about equal length.
pub(crate) fn split(mut lines: &[u8], parts: usize) -> Vec<&[u8]> {
    let mut runs = Vec::with_capacity(parts);
    for left in (1..=parts).rev() {
        let end = memchr::memrchr(b'\n', &lines[..lines.len() / left]).map_or(0, |at| at + 1);
        runs.push(&lines[..end]);
        lines = &lines[end..];
    }
    runs
}

fn leaves(lines: &[u8]) -> impl Iterator<Item = Hash> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', lines).map(move |end| {
        let line = &lines[start..end];
        start = end + 1;
        digest(0, line)
    })
}

fn digest(prefix: u8, bytes: &[u8]) -> Hash {
    let hasher = Sha256::new_with_prefix([prefix]);
    hasher.chain_update(bytes).finalize().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_keeps_every_whole_line_and_cuts_none() {
        let lines = b"a\n\nlonger than the others\nb\nc\ntorn";
        for parts in 1..12 {
            let runs = split(lines, parts);
            assert_eq!(runs.concat(), lines[..lines.len() - 4]);
            assert!(runs.iter().all(|r| r.is_empty() || r.ends_with(b"\n")));
        }
    }

    #[test]
    fn a_parent_follows_its_right_child() {
        let (mut size, mut frontier) = (0, Vec::new());
        let [a, b, c] = [b"a", b"b", b"c"].map(|line| digest(0, line));
        let ab = digest(1, &[a, b].concat());
        let completed = extend(&mut size, &mut frontier, b"a\nb\nc\n");
        assert_eq!(completed, [a, b, ab, c]);
        assert_eq!((size, frontier), (3, vec![ab, c]));
    }
}
