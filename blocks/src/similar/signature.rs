//! Quick proofs that two texts are not similar enough.
//!
//! The Jaro similarity of texts of `a` and `b` characters, of which `m` match, is at most `(m/a + m/b + 1) / 3`. So a
//! similarity takes a least number of matches, and a character that the other text lacks cannot be one of them.

pub(super) const BITS: usize = 256;
/// Winkler rewards a common prefix of up to this many characters.
pub(super) const LONGEST_PREFIX: usize = 4;
const CLASSES: usize = 42;

/// A bit for each character of a text, by its class and by how many of that class came before it.
#[derive(Clone, Copy, Default)]
pub(super) struct Signature([u64; BITS / 64]);

fn class_of(character: char) -> usize {
    let code = character.to_ascii_lowercase() as usize;
    match character {
        'a'..='z' | 'A'..='Z' => code - 'a' as usize,
        '0'..='9' => 26 + code - '0' as usize,
        ' ' => 36,
        '\0'..='\x7f' => 37 + code % 5,
        _ => code % CLASSES,
    }
}

impl Signature {
    pub fn of(text: &str) -> Signature {
        let mut signature = Signature::default();
        let mut counts = [0; CLASSES];
        for class in text.chars().map(class_of) {
            let bit = (class + CLASSES * counts[class]) % BITS;
            signature.0[bit / 64] |= 1 << (bit % 64);
            counts[class] += 1;
        }
        signature
    }

    pub fn bits(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().enumerate().flat_map(|(at, word)| set_bits(word).map(move |bit| 64 * at + bit))
    }

    /// At least this many of its characters have no match in the other text.
    pub fn unmatched_in(self, other: Signature) -> usize {
        self.0.iter().zip(other.0).map(|(own, other)| (own & !other).count_ones() as usize).sum()
    }
}

pub(super) fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// The fewest matches with which texts of these lengths and this common prefix can be `at_least` similar.
pub(super) fn least_matches(at_least: f64, [a, b]: [usize; 2], prefix: usize) -> usize {
    let boost = 0.1 * prefix as f64;
    let jaro = (at_least - boost) / (1.0 - boost);
    // The margin keeps rounding from ruling out a pair that is just similar enough.
    ((3.0 * jaro - 1.0) * (a * b) as f64 / (a + b).max(1) as f64 - 1e-6).ceil() as usize
}

/// Where each character stands in a short ASCII text, to count Jaro's matches a word at a time.
pub(super) struct Places {
    of_byte: [u64; 128],
    len: usize,
}

impl Places {
    pub fn of(text: &str) -> Option<Places> {
        if text.len() > 64 || !text.is_ascii() {
            return None;
        }
        let mut of_byte = [0; 128];
        for (at, byte) in text.bytes().enumerate() {
            of_byte[usize::from(byte)] |= 1 << at;
        }
        Some(Places { of_byte, len: text.len() })
    }

    /// How many characters match those of another text, which has `len`.
    pub fn matches(&self, other: &str, len: usize) -> usize {
        let reach = (self.len.max(len) / 2).saturating_sub(1);
        let from = |place: usize| if place < 64 { u64::MAX << place } else { 0 };
        let mut matched = 0_u64;
        for (at, character) in other.chars().enumerate() {
            let window = from(at.saturating_sub(reach)) & !from(at + reach + 1);
            let free = self.of_byte.get(character as usize).unwrap_or(&0) & window & !matched;
            matched |= free.isolate_lowest_one();
        }
        matched.count_ones() as usize
    }
}
