//! BLAKE3 of many short messages at once.
//!
//! `blake3::hash` fills its SIMD lanes from one long message, so a short one runs in a single
//! lane. Here each lane takes a message of its own. The lanes are reached through
//! `blake3::platform`, which is outside that crate's stable API: its version is therefore pinned,
//! and the test below compares every length with `blake3::hash`.

use blake3::platform::{Platform, le_bytes_from_words_32, words_from_le_bytes_32};
use blake3::{BLOCK_LEN, Hash, IncrementCounter};

// Constants of the BLAKE3 specification, which the crate keeps private.
const IV: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];
const CHUNK_START: u8 = 1;
const CHUNK_END: u8 = 2;
const ROOT: u8 = 8;

/// The hash of each message, in order.
pub fn hash_each(messages: &[&[u8]]) -> Vec<Hash> {
    // Lanes move in step, so messages are grouped by the blocks that precede their last one.
    let mut groups: [Vec<usize>; 16] = Default::default();
    let mut hashes = vec![Hash::from([0; 32]); messages.len()];
    for (index, message) in messages.iter().enumerate() {
        match message.len().saturating_sub(1) / BLOCK_LEN {
            blocks @ 1..16 => groups[blocks].push(index),
            _ => hashes[index] = blake3::hash(message),
        }
    }
    macro_rules! hash_groups {
        ($($blocks:literal)*) => {
            $(hash_group::<{ $blocks * BLOCK_LEN }>(messages, &groups[$blocks], &mut hashes);)*
        };
    }
    hash_groups!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    hashes
}

/// Hashes the messages that `group` indexes: each has `HEAD` bytes, and then one last block.
fn hash_group<const HEAD: usize>(messages: &[&[u8]], group: &[usize], hashes: &mut [Hash]) {
    let platform = Platform::detect();
    let head = |&index: &usize| messages[index].first_chunk().expect("grouped by length");
    let heads: Vec<&[u8; HEAD]> = group.iter().map(head).collect();
    let mut states = vec![[0; 32]; group.len()];
    let out = states.as_flattened_mut();
    platform.hash_many(&heads, &IV, 0, IncrementCounter::No, 0, CHUNK_START, 0, out);
    for (&index, state) in group.iter().zip(&states) {
        let (tail, mut block) = (&messages[index][HEAD..], [0; BLOCK_LEN]);
        block[..tail.len()].copy_from_slice(tail);
        let mut state = words_from_le_bytes_32(state);
        platform.compress_in_place(&mut state, &block, tail.len() as u8, 0, CHUNK_END | ROOT);
        hashes[index] = le_bytes_from_words_32(&state).into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_hashes_as_it_does_alone() {
        let bytes: Vec<u8> = (0..5000).map(|n| (n % 251) as u8).collect();
        // The steps leave groups that fill the lanes exactly, partly and not at all.
        for step in [1, 3, 7, 64, 500] {
            let lengths = (0..2200).step_by(step);
            let messages: Vec<_> = lengths.map(|n| &bytes[n..2 * n]).collect();
            let expected: Vec<_> = messages.iter().map(|bytes| blake3::hash(bytes)).collect();
            assert_eq!(hash_each(&messages), expected);
        }
    }
}
