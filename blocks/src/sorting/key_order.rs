//! A stable sort of keys of bytes.
//!
//! It sorts numbers that hold twelve bytes of a key and its place, and looks at the next twelve only among ties. That
//! is several times as quick as comparing the keys themselves.

const WORD_BYTES: usize = 12;
/// So few ties are quicker compared directly.
const FEW: usize = 4;

/// The places of the keys in rising order. No key may be the start of another.
pub(super) fn key_order(keys: &[&[u8]]) -> Vec<u32> {
    let place = |entry: u128| entry as u32 as usize;
    let mut entries: Vec<u128> = (0..keys.len() as u128).collect();
    // Stretches of `entries` whose keys are equal up to a depth.
    let mut unsorted = vec![(0..keys.len(), shared_prefix(keys))];
    while let Some((range, depth)) = unsorted.pop() {
        let mut start = range.start;
        let own = &mut entries[range];
        if own.len() <= FEW {
            own.sort_by_key(|&entry| &keys[place(entry)][depth..]);
            continue;
        }
        for entry in own.iter_mut() {
            *entry = word(&keys[place(*entry)][depth..]) | place(*entry) as u128;
        }
        own.sort_unstable();
        for ties in own.chunk_by(|a, b| a >> 32 == b >> 32) {
            // If one of them has ended, so have all.
            if ties.len() > 1 && keys[place(ties[0])].len() > depth + WORD_BYTES {
                unsorted.push((start..start + ties.len(), depth + WORD_BYTES));
            }
            start += ties.len();
        }
    }
    entries.into_iter().map(|entry| entry as u32).collect()
}

/// The first bytes of a key, in the high bits.
#[inline]
pub(super) fn word(key: &[u8]) -> u128 {
    let len = key.len().min(WORD_BYTES);
    // Two loads that overlap spare a copy of a length that varies.
    let (head, tail) = match (
        key.first_chunk::<8>(),
        key[..len].last_chunk::<8>(),
        key.first_chunk::<4>(),
        key[..len].last_chunk::<4>(),
    ) {
        (Some(head), Some(tail), ..) => (u128::from(u64::from_be_bytes(*head)) << 64, u64::from_be_bytes(*tail)),
        (.., Some(head), Some(tail)) => (u128::from(u32::from_be_bytes(*head)) << 96, u32::from_be_bytes(*tail).into()),
        _ => (0, key.iter().fold(0, |all, &byte| all << 8 | u64::from(byte))),
    };
    head | u128::from(tail).unbounded_shl(128 - 8 * len as u32)
}

/// How many bytes all keys start with.
fn shared_prefix(keys: &[&[u8]]) -> usize {
    let Some(first) = keys.first() else { return 0 };
    let mut shared = first.len();
    for key in keys {
        if shared == 0 {
            break;
        }
        shared = first[..shared].iter().zip(*key).take_while(|(a, b)| a == b).count();
    }
    shared
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_a_stable_sort_of_the_keys_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let prefix = vec![7; random.usize(..30)];
            let longest = random.usize(1..40);
            let mut key = |_| {
                let own = (0..random.usize(..longest)).map(|_| if random.u8(..12) == 0 { 0xff } else { 1 });
                prefix.iter().copied().chain(own).chain([0]).collect()
            };
            let keys: Vec<Vec<u8>> = (0..200).map(&mut key).collect();
            let keys: Vec<&[u8]> = keys[..random.usize(..=200)].iter().map(Vec::as_slice).collect();
            let mut expected: Vec<u32> = (0..keys.len() as u32).collect();
            expected.sort_by_key(|&at| keys[at as usize]);
            assert_eq!(key_order(&keys), expected);
        }
    }
}
