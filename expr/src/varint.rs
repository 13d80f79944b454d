//! Whole numbers in as few bytes as they need, seven bits to a byte, for rows that Weir packs for itself.

#[inline]
pub fn write(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Reads what [`write()`] wrote, and moves past it.
#[inline]
pub fn read(bytes: &mut &[u8]) -> u64 {
    let mut number = 0;
    let mut shift = 0;
    while let Some(&byte) = bytes.split_off_first() {
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
        shift += 7;
    }
    number
}

/// As [`write()`], short for numbers near zero on either side.
#[inline]
pub fn write_signed(number: i64, out: &mut Vec<u8>) {
    write(((number << 1) ^ (number >> 63)) as u64, out);
}

#[inline]
pub fn read_signed(bytes: &mut &[u8]) -> i64 {
    let number = read(bytes);
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

/// Writes bytes after their length.
#[inline]
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[inline]
pub fn read_bytes<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let len = read(bytes) as usize;
    let (own, rest) = bytes.split_at(len);
    *bytes = rest;
    own
}
