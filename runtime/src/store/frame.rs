//! The envelope of everything stored in bincode: magic, version, length and checksum, each of four bytes.

use std::io::{BufRead, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::{Fault, OrFault};

const MAGIC: [u8; 4] = *b"WEIR";
const HEADER: usize = 16;
const MAX_BYTES: usize = 1 << 30;

fn settings() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<{ 4 * MAX_BYTES }>()
}

/// A type that is stored. Bincode goes by position, so any change to its fields, or to theirs, needs a new version.
pub trait Stored: Serialize + DeserializeOwned {
    const VERSION: u32;

    /// Reads what an earlier version stored.
    fn upgrade(_older: Older) -> Result<Self, Unread> {
        Err(Unread::Damaged)
    }
}

/// A frame of an earlier version than its type has now.
#[derive(Clone, Copy)]
pub struct Older<'a> {
    pub version: u32,
    body: &'a [u8],
}

impl Older<'_> {
    /// Its value, as a type with the fields that its version had.
    pub fn read<T: DeserializeOwned>(self) -> Result<T, Unread> {
        bincode::serde::decode_from_slice(self.body, settings()).map(|(value, _)| value).map_err(|_| Unread::Damaged)
    }
}

/// A value as one frame.
pub fn encode<T: Stored>(value: &T) -> Result<Vec<u8>, Fault> {
    encode_as(T::VERSION, value)
}

pub(crate) fn encode_as(version: u32, value: &impl Serialize) -> Result<Vec<u8>, Fault> {
    let mut frame = vec![0; HEADER];
    let len = bincode::serde::encode_into_std_write(value, &mut frame, settings())
        .or_fault("cannot encode what is to be stored")?;
    if len > MAX_BYTES {
        return Err(Fault::new("what is to be stored is past the limit of 1 GiB"));
    }
    let header =
        [MAGIC, version.to_le_bytes(), (len as u32).to_le_bytes(), crc32fast::hash(&frame[HEADER..]).to_le_bytes()];
    frame[..HEADER].copy_from_slice(header.as_flattened());
    Ok(frame)
}

/// The value of one frame.
pub fn decode<T: Stored>(mut frame: &[u8]) -> Result<T, Fault> {
    read(&mut frame).and_then(|value| value.ok_or(Unread::Torn)).or_fault("cannot read a saved value")
}

/// Why a frame could not be read.
#[derive(Debug)]
pub enum Unread {
    Torn,
    Damaged,
    Newer { found: u32, known: u32 },
    Io(std::io::Error),
}

impl std::fmt::Display for Unread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Unread::Torn => f.write_str("it is cut short"),
            Unread::Damaged => f.write_str("it is damaged"),
            Unread::Newer { found, known } => {
                write!(f, "a newer Weir wrote it (format {found}; this one reads {known})")
            }
            Unread::Io(error) => error.fmt(f),
        }
    }
}

/// The next frame's value, or `None` at the end.
pub fn read<T: Stored>(from: &mut impl Read) -> Result<Option<T>, Unread> {
    let mut take = |len: usize| {
        let mut bytes = Vec::with_capacity(len.min(1 << 20));
        from.take(len as u64).read_to_end(&mut bytes).map(|_| bytes).map_err(Unread::Io)
    };
    let (version, len, checksum) = match take(HEADER)?.as_chunks() {
        ([], []) => return Ok(None),
        ([MAGIC, version, len, checksum], _) => {
            (u32::from_le_bytes(*version), u32::from_le_bytes(*len) as usize, u32::from_le_bytes(*checksum))
        }
        ([_, _, _, _], _) => return Err(Unread::Damaged),
        _ => return Err(Unread::Torn),
    };
    match take(len.min(MAX_BYTES))? {
        body if body.len() < len => Err(Unread::Torn),
        body if crc32fast::hash(&body) != checksum => Err(Unread::Damaged),
        _ if version > T::VERSION => Err(Unread::Newer { found: version, known: T::VERSION }),
        _ if version == 0 => Err(Unread::Damaged),
        body if version < T::VERSION => T::upgrade(Older { version, body: &body }).map(Some),
        body => Older { version, body: &body }.read().map(Some),
    }
}

/// Reads up to the next frame's magic, and returns how many bytes come before it.
pub(super) fn bytes_before_magic(from: impl BufRead) -> std::io::Result<Option<u64>> {
    let mut last = [0; 4];
    for (byte, count) in from.bytes().zip(1u64..) {
        last = [last[1], last[2], last[3], byte?];
        if last == MAGIC {
            return Ok(Some(count - 4));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Gauge(String, u64);

    impl Stored for Gauge {
        const VERSION: u32 = 2;

        fn upgrade(older: Older) -> Result<Gauge, Unread> {
            Ok(Gauge(older.read()?, 0))
        }
    }

    #[test]
    fn any_damage_is_noticed() {
        let frame = encode(&Gauge("gauge".into(), 7)).unwrap();
        assert_eq!(decode::<Gauge>(&frame).unwrap(), Gauge("gauge".into(), 7));
        for at in 0..frame.len() {
            let mut damaged = frame.clone();
            damaged[at] ^= 0x40;
            assert!(decode::<Gauge>(&damaged).is_err(), "byte {at}");
            assert!(decode::<Gauge>(&frame[..at]).is_err(), "cut at {at}");
        }
    }

    #[test]
    fn an_older_version_is_upgraded_and_a_newer_one_refused() {
        assert_eq!(decode::<Gauge>(&encode_as(1, &"old").unwrap()).unwrap(), Gauge("old".into(), 0));
        let refusal = decode::<Gauge>(&encode_as(3, &"new").unwrap()).unwrap_err();
        assert!(refusal.message.contains("a newer Weir wrote it (format 3; this one reads 2)"), "{refusal}");
    }
}
