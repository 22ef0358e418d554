//! A Bloom filter with one hash. It says no several times sooner than a hash map does.

const HASH_BITS: u32 = 16;

pub struct BloomFilter(Box<[u64; (1 << HASH_BITS) / 64]>);

impl Default for BloomFilter {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}

impl BloomFilter {
    pub fn insert(&mut self, key: u64) {
        let hash = hash(key);
        self.0[hash / 64] |= 1 << (hash % 64);
    }

    #[inline]
    pub fn may_hold(&self, key: u64) -> bool {
        let hash = hash(key);
        self.0[hash / 64] & 1 << (hash % 64) != 0
    }
}

fn hash(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - HASH_BITS)) as usize
}
