//! A Bloom filter whose bits for a key lie in one word, so that a test costs one load.

/// About 1 in 100 absent keys then passes.
pub(super) const BITS_A_KEY: usize = 12;

pub(super) struct BloomFilter(Vec<u64>);

impl BloomFilter {
    pub fn new(bytes: usize) -> BloomFilter {
        BloomFilter(vec![0; bytes / 8 + 1])
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }

    /// The hash's high half picks the word, so keys that come in the order of a run fill the filter from start to end.
    #[inline]
    fn word(&self, hash: u64) -> usize {
        (((hash >> 32) * self.0.len() as u64) >> 32) as usize
    }

    #[inline]
    pub fn insert(&mut self, hash: u64) {
        let at = self.word(hash);
        self.0[at] |= bits(hash);
    }

    #[inline]
    pub fn may_have(&self, hash: u64) -> bool {
        self.0[self.word(hash)] & bits(hash) == bits(hash)
    }
}

#[inline]
fn bits(hash: u64) -> u64 {
    (0..5).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63))
}
