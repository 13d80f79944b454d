//! Texts in groups, kept so that a search compares a new text with very few of them.
//!
//! A large group's texts are in buckets by length, and again by first character and length, since texts that start alike
//! need fewer matches. A bucket has a bitmap for each bit of a [`Signature`], which rules out hundreds of texts at a time.

use std::collections::BTreeMap;

use weir_expr::jaro_winkler;
use weir_expr::key::Keys;

use super::signature::{BITS, LONGEST_PREFIX, Places, Signature, least_matches, set_bits};

/// A group or a bucket with no more texts than this is simply gone through.
const FEW: usize = 48;
const BLOCK_WORDS: usize = 4;
const BLOCK_TEXTS: usize = 64 * BLOCK_WORDS;
const GROUP_BYTES: usize = size_of::<u32>();

/// A bit for each text of a block.
type Bitmap = [u64; BLOCK_WORDS];

#[derive(Clone, Copy)]
struct Outline {
    signature: Signature,
    /// In characters.
    len: usize,
    prefix: [Option<char>; LONGEST_PREFIX],
}

impl Outline {
    fn of(text: &str) -> Outline {
        let mut characters = text.chars();
        let prefix = std::array::from_fn(|_| characters.next());
        Outline { signature: Signature::of(text), len: text.chars().count(), prefix }
    }
}

#[derive(Default)]
struct Bucket {
    /// In rising order.
    texts: Vec<u32>,
    /// For each block of texts and each bit, the texts whose signatures have it. Empty while the texts are few.
    blocks: Vec<Box<[Bitmap; BITS]>>,
}

#[derive(Default)]
struct Group {
    /// Its texts, while they are few.
    few: Vec<u32>,
    /// By first character, or `None` for any, and by length.
    buckets: BTreeMap<(Option<char>, usize), Bucket>,
}

/// Texts are numbered in the order in which they came.
pub(super) struct TextIndex {
    at_least: f64,
    /// Each text, after the number of its group.
    texts: Keys,
    outlines: Vec<Outline>,
    groups: Vec<Group>,
    /// How many signatures have each bit.
    bit_counts: [u32; BITS],
    block_count: usize,
}

struct Search<'a> {
    index: &'a TextIndex,
    text: &'a str,
    outline: Outline,
    places: Option<Places>,
    earliest: Option<u32>,
}

fn key_of(group: u32, text: &str) -> Vec<u8> {
    [&group.to_le_bytes(), text.as_bytes()].concat()
}

impl TextIndex {
    pub fn new(at_least: f64) -> TextIndex {
        let texts = Keys::default();
        TextIndex { at_least, texts, outlines: Vec::new(), groups: Vec::new(), bit_counts: [0; BITS], block_count: 0 }
    }

    /// About the memory that it holds.
    pub fn size(&self) -> usize {
        self.texts.size()
            + self.outlines.capacity() * (size_of::<Outline>() + 2 * size_of::<u32>())
            + self.groups.capacity() * size_of::<Group>()
            + self.block_count * size_of::<[Bitmap; BITS]>()
    }

    /// A text's group, and the text.
    pub fn get(&self, number: u32) -> (u32, &str) {
        let Some((group, text)) = self.texts.get(number).split_first_chunk::<GROUP_BYTES>() else { return (0, "") };
        (u32::from_le_bytes(*group), str::from_utf8(text).unwrap_or_default())
    }

    pub fn find_equal(&self, group: u32, text: &str) -> Option<u32> {
        self.texts.find(&key_of(group, text))
    }

    /// Adds a text that its group does not have.
    pub fn insert(&mut self, group: u32, text: &str) {
        let (number, _) = self.texts.insert(&key_of(group, text));
        for bit in self.outlines.push_mut(Outline::of(text)).signature.bits() {
            self.bit_counts[bit] += 1;
        }
        if self.groups.len() <= group as usize {
            self.groups.resize_with(group as usize + 1, Group::default);
        }
        let group = &mut self.groups[group as usize];
        group.few.push(number);
        if group.buckets.is_empty() && group.few.len() <= FEW {
            return;
        }
        for number in group.few.drain(..) {
            let Outline { len, prefix: [first, ..], .. } = self.outlines[number as usize];
            for first in std::iter::once(None).chain(first.map(Some)) {
                self.block_count += group.buckets.entry((first, len)).or_default().push(number, &self.outlines);
            }
        }
    }

    /// The earliest text of a group that is similar enough.
    pub fn find_similar(&self, group: u32, text: &str) -> Option<u32> {
        let group = self.groups.get(group as usize)?;
        let outline = Outline::of(text);
        let mut search = Search { index: self, text, outline, places: Places::of(text), earliest: None };
        if group.buckets.is_empty() {
            search.try_each(group.few.iter().copied());
            return search.earliest;
        }
        // Rare bits rule out the most, so they go first.
        let mut bits: Vec<usize> = outline.signature.bits().collect();
        bits.sort_unstable_by_key(|&bit| self.bit_counts[bit]);
        for first in std::iter::once(None).chain(outline.prefix[0].map(Some)) {
            let prefix = if first.is_some() { LONGEST_PREFIX } else { 0 };
            for (&(_, len), bucket) in group.buckets.range((first, 0)..=(first, usize::MAX)) {
                let least = least_matches(self.at_least, [outline.len, len], prefix);
                if least <= outline.len.min(len) {
                    search.try_bucket(bucket, &bits, outline.len - least);
                }
            }
        }
        search.earliest
    }
}

impl Bucket {
    /// Returns how many blocks it has gained.
    fn push(&mut self, number: u32, outlines: &[Outline]) -> usize {
        self.texts.push(number);
        if self.texts.len() <= FEW {
            return 0;
        }
        let blocks_before = self.blocks.len();
        self.blocks.resize_with(self.texts.len().div_ceil(BLOCK_TEXTS), || Box::new([Bitmap::default(); BITS]));
        let first_unmarked = if blocks_before == 0 { 0 } else { self.texts.len() - 1 };
        for (at, &number) in self.texts.iter().enumerate().skip(first_unmarked) {
            for bit in outlines[number as usize].signature.bits() {
                self.blocks[at / BLOCK_TEXTS][bit][at % BLOCK_TEXTS / 64] |= 1 << (at % 64);
            }
        }
        self.blocks.len() - blocks_before
    }
}

/// The texts of a block that lack no more than `most` of `bits`. It must be less than 2 to the power of `DIGITS`.
fn lacking_few<const DIGITS: usize>(block: &[Bitmap; BITS], bits: &[usize], most: usize) -> Bitmap {
    // Each text has a binary counter, one digit to a bitmap, which starts so that it overflows just past `most`.
    let start = (1 << DIGITS) - 1 - most;
    let mut digits: [Bitmap; DIGITS] =
        std::array::from_fn(|digit| [if (start >> digit) & 1 == 1 { u64::MAX } else { 0 }; BLOCK_WORDS]);
    let mut left = [u64::MAX; BLOCK_WORDS];
    for some in bits.chunks(4) {
        for &bit in some {
            for word in 0..BLOCK_WORDS {
                let mut carry = !block[bit % BITS][word];
                for digit in &mut digits {
                    digit[word] ^= carry;
                    carry &= !digit[word];
                }
                left[word] &= !carry;
            }
        }
        if left == Bitmap::default() {
            break;
        }
    }
    left
}

impl Search<'_> {
    fn try_bucket(&mut self, bucket: &Bucket, bits: &[usize], most_unmatched: usize) {
        if bucket.blocks.is_empty() || most_unmatched >= bits.len() {
            self.try_each(bucket.texts.iter().copied());
            return;
        }
        for (block, texts) in bucket.blocks.iter().zip(bucket.texts.chunks(BLOCK_TEXTS)) {
            let left = match most_unmatched {
                0..2 => lacking_few::<1>(block, bits, most_unmatched),
                2..4 => lacking_few::<2>(block, bits, most_unmatched),
                4..16 => lacking_few::<4>(block, bits, most_unmatched),
                _ => lacking_few::<8>(block, bits, most_unmatched),
            };
            for (word, texts) in left.into_iter().zip(texts.chunks(64)) {
                if word != 0 && !self.try_each(set_bits(word).filter_map(|at| texts.get(at).copied())) {
                    return;
                }
            }
        }
    }

    /// Tries texts in rising order. Returns whether a later one could still be the earliest that is similar.
    fn try_each(&mut self, texts: impl Iterator<Item = u32>) -> bool {
        for number in texts {
            if self.earliest.is_some_and(|earliest| earliest <= number) {
                return false;
            }
            if self.is_similar(number) {
                self.earliest = Some(number);
                return false;
            }
        }
        true
    }

    fn is_similar(&self, number: u32) -> bool {
        let own = &self.outline;
        let other = &self.index.outlines[number as usize];
        let prefix = own.prefix.iter().zip(other.prefix).take_while(|(own, other)| **own == *other).count();
        let least = least_matches(self.index.at_least, [own.len, other.len], prefix);
        if least + other.signature.unmatched_in(own.signature) > other.len
            || least + own.signature.unmatched_in(other.signature) > own.len
        {
            return false;
        }
        let (_, text) = self.index.get(number);
        self.places.as_ref().is_none_or(|places| places.matches(text, other.len) >= least)
            && jaro_winkler(text, self.text) >= self.index.at_least
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_comparing_every_pair_finds() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut found = 0;
        for (at_least, lengths) in [(0.9, 7..9), (0.8, 0..6), (0.95, 12..13), (0.5, 3..5), (1.0, 1..4), (0.9, 63..67)] {
            let alphabet: Vec<char> = "abcdeAB 12-é".chars().collect();
            let mut index = TextIndex::new(at_least);
            let mut texts: Vec<Vec<char>> = Vec::new();
            for _ in 0..if lengths.start > 20 { 120 } else { 700 } {
                let len = random.usize(lengths.clone());
                let mut text: Vec<char> = (0..len).map(|_| *random.choice(&alphabet).unwrap()).collect();
                if let Some(earlier) = random.choice(&texts).filter(|earlier| earlier.len() > 2 && random.bool()) {
                    text = earlier.clone();
                    text.swap(random.usize(..earlier.len()), random.usize(..earlier.len()));
                    text[random.usize(..earlier.len())] = *random.choice(&alphabet).unwrap();
                }
                let own: String = text.iter().collect();
                if index.find_equal(0, &own).is_none() {
                    let expected = (0..texts.len() as u32).find(|&at| jaro_winkler(index.get(at).1, &own) >= at_least);
                    assert_eq!(index.find_similar(0, &own), expected, "{own:?} at {at_least}");
                    found += usize::from(expected.is_some());
                    index.insert(0, &own);
                    texts.push(text);
                }
            }
        }
        assert!(found > 500, "{found}");
    }
}
