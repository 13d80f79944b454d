//! Finds the fields of CSV, 64 bytes at a time, with a bit for each byte.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use super::Dialect;

/// Where the fields and lines of some CSV are.
#[derive(Default, PartialEq)]
pub(super) struct Scan {
    /// 0, then the place after each delimiter or line end outside quotes. A CRLF leaves an empty line between its two.
    pub starts: Vec<u32>,
    /// For each line end outside quotes: its entry in `starts`, and how many quote characters come before it.
    pub line_ends: Vec<(u32, u32)>,
    /// A bit for each byte that keeps a field from being written bare: a quoted separator, or a quote that is text.
    awkward: Vec<u64>,
    /// Line ends, quoted or not.
    pub lines: u64,
    pub ends_in_quotes: bool,
    /// Whether a quote stands inside an unquoted field, or there are loose ones.
    pub has_stray_quotes: bool,
    /// Whether spaces come before an opening quote, or anything but a separator follows a closing one.
    pub has_loose_quotes: bool,
}

/// Which of 64 bytes are delimiters, quotes, CRs and LFs.
type Masks = [u64; 4];

impl Scan {
    pub fn of(bytes: &[u8], dialect: Dialect) -> Scan {
        let wanted = [dialect.delimiter, dialect.quote_byte(), b'\r', b'\n'];
        #[cfg(target_arch = "x86_64")]
        if let Some(scan) = x86::scans(bytes, wanted).next() {
            return scan;
        }
        Scan::portable(bytes, wanted)
    }

    fn portable(bytes: &[u8], wanted: [u8; 4]) -> Scan {
        const LOW: u64 = u64::MAX / 255 * 0x7f;
        let mask = |block: &[u8; 64], byte: u8| {
            block.as_chunks().0.iter().rev().fold(0, |mask, word| {
                let differs = u64::from_le_bytes(*word) ^ u64::from_le_bytes([byte; 8]);
                let same = !(((differs & LOW) + LOW) | differs | LOW);
                mask << 8 | (same >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
            })
        };
        Scan::with(bytes, wanted, |block| wanted.map(|byte| mask(block, byte)), push_places)
    }

    #[inline(always)]
    fn with(
        bytes: &[u8],
        wanted: [u8; 4],
        classify: impl Fn(&[u8; 64]) -> Masks,
        push_places: impl Fn(&mut Vec<u32>, u64, u32),
    ) -> Scan {
        let (blocks, tail) = bytes.as_chunks();
        // Padded with a byte that is neither ASCII nor the stand-in for no quote.
        let mut last = [0x80; 64];
        last[..tail.len()].copy_from_slice(tail);
        let mut starts = Vec::with_capacity(bytes.len() / 6 + 64);
        let mut line_ends = Vec::with_capacity(bytes.len() / 48 + 8);
        starts.push(0);
        let mut awkward = vec![0; blocks.len() + 2];
        // Carried from block to block. `inside` is all ones or none; the others are the bit for the block's first byte.
        let mut inside = 0u64;
        let mut after_separator = 1;
        let mut after_closing = 0;
        let mut after_cr = 0;
        let mut lines = 0;
        let mut quotes_before = 0;
        let mut strays = 0;
        let mut loose = 0;
        for (number, awkward) in awkward[..=blocks.len()].iter_mut().enumerate() {
            let [delimiters, all_quotes, crs, lfs] = classify(blocks.get(number).unwrap_or(&last));
            lines += u64::from((crs | (lfs & !(crs << 1 | after_cr))).count_ones());
            after_cr = crs >> 63;
            let mut separators = delimiters | crs | lfs;
            let mut newlines = crs | lfs;
            if all_quotes | inside | after_closing != 0 {
                let mut quotes = all_quotes;
                let mut after_spaces = 0;
                let (quoted, closing) = loop {
                    let quoted = prefix_xor(quotes) ^ inside;
                    let closing = quotes & !quoted;
                    // A quote opens only at a field's start, or as the second of a pair. Any other is text.
                    let strays = quotes & quoted & !((separators | closing) << 1 | after_separator | after_closing);
                    let strays = strays & !after_spaces;
                    if strays == 0 {
                        break (quoted, closing);
                    }
                    let first = strays.trailing_zeros();
                    if opens_after_spaces(bytes, number * 64 + first as usize, wanted[0]) {
                        after_spaces |= 1 << first;
                    } else {
                        quotes ^= 1 << first;
                    }
                };
                let goes_on = (closing << 1 | after_closing) & !separators;
                *awkward = (separators & quoted) | (all_quotes ^ quotes) | goes_on | after_spaces;
                strays |= all_quotes ^ quotes;
                loose |= (goes_on & !all_quotes) | after_spaces;
                separators &= !quoted;
                newlines &= !quoted;
                inside = ((quoted as i64) >> 63) as u64;
                after_closing = closing >> 63;
            }
            after_separator = separators >> 63;
            let entry = starts.len() as u32;
            push_each::<_, 2>(&mut line_ends, newlines, |bits| {
                let before = bits.wrapping_sub(1) & !bits;
                (entry + (separators & before).count_ones(), quotes_before + (all_quotes & before).count_ones())
            });
            push_places(&mut starts, separators, number as u32 * 64 + 1);
            quotes_before += all_quotes.count_ones();
        }
        Scan {
            starts,
            line_ends,
            awkward,
            lines,
            ends_in_quotes: inside != 0,
            has_stray_quotes: strays | loose != 0,
            has_loose_quotes: loose != 0,
        }
    }

    /// Notes a quote that was hidden from the scan.
    pub fn add_loose_quote(&mut self, at: usize) {
        self.awkward[at / 64] |= 1 << (at % 64);
        self.has_stray_quotes = true;
        self.has_loose_quotes = true;
    }

    /// For each line outside quotes, the entries in `starts` of its fields.
    pub fn records(&self) -> impl Iterator<Item = Range<usize>> {
        let ends = self.line_ends.iter().map(|&(entry, _)| entry as usize);
        ends.scan(0, |first, end| Some(std::mem::replace(first, end)..end))
    }

    /// The bytes of some neighbouring fields, by their entries in `starts`.
    pub fn bytes_of(&self, entries: Range<usize>) -> Range<usize> {
        self.starts[entries.start] as usize..self.starts[entries.end] as usize - 1
    }

    /// Whether a field has a byte that keeps it from being written bare.
    #[inline]
    pub fn is_awkward(&self, field: Range<usize>) -> bool {
        let first = field.start / 64;
        let last = field.end / 64;
        if field.len() < 64 {
            let bits =
                (u128::from(self.awkward[first + 1]) << 64 | u128::from(self.awkward[first])) >> (field.start % 64);
            return bits as u64 & !(u64::MAX << field.len()) != 0;
        }
        let from = u64::MAX << (field.start % 64);
        let until = !(u64::MAX << (field.end % 64));

        (self.awkward[first] & from) | (self.awkward[last] & until) != 0
            || self.awkward[first + 1..last].iter().any(|&bits| bits != 0)
    }
}

#[cold]
fn opens_after_spaces(bytes: &[u8], quote_at: usize, delimiter: u8) -> bool {
    Dialect { delimiter, quote: None }.starts_field(bytes, quote_at)
}

/// Pushes `entry(bits)` for each set bit, lowest first. `N` go at a time and the surplus is cut, to spare branches.
#[inline(always)]
fn push_each<T: Copy, const N: usize>(out: &mut Vec<T>, mut bits: u64, entry: impl Fn(u64) -> T) {
    let len = out.len() + bits.count_ones() as usize;
    loop {
        let mut batch = [entry(bits); N];
        for slot in &mut batch {
            *slot = entry(bits);
            bits &= bits.wrapping_sub(1);
        }
        out.extend_from_slice(&batch);
        if bits == 0 {
            return out.truncate(len);
        }
    }
}

/// Pushes `first` plus the place of each set bit.
#[inline(always)]
fn push_places(out: &mut Vec<u32>, bits: u64, first: u32) {
    push_each::<_, 10>(out, bits, |bits| first + bits.trailing_zeros());
}

/// Each bit becomes the parity of the bits up to it.
#[inline(always)]
fn prefix_xor(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

/// The line ends in `bytes`: LF, CRLF or CR.
pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr2_iter(b'\r', b'\n', bytes)
        .filter(|&at| bytes[at] == b'\r' || at == 0 || bytes[at - 1] != b'\r')
        .count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_processor_finds_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let bytes: Vec<u8> = (0..random.usize(..300)).map(|_| b"a ,,\"\"\r\n\xc3"[random.usize(..9)]).collect();
            let plain = Scan::portable(&bytes, *b",\"\r\n");
            assert_eq!(plain.lines, count_lines(&bytes));
            #[cfg(target_arch = "x86_64")]
            assert!(x86::scans(&bytes, *b",\"\r\n").all(|scan| scan == plain), "{bytes:?}");
        }
    }
}
