//! Byte-level helpers for the hot loops.

/// Turns bytes into a string after a SIMD check, or gives them back with the length of their valid start.
///
/// `String::from_utf8` is several times slower on text that is not ASCII, and every input byte passes through here.
#[allow(unsafe_code)]
pub fn into_string(bytes: Vec<u8>) -> Result<String, (Vec<u8>, usize)> {
    match simdutf8::compat::from_utf8(&bytes).map(drop) {
        // SAFETY: the whole vector was validated on the line above.
        Ok(()) => Ok(unsafe { String::from_utf8_unchecked(bytes) }),
        Err(error) => Err((bytes, error.valid_up_to())),
    }
}

/// Appends `source[start..start + len]`. Short pieces are copied at a fixed size and cut, which avoids a `memcpy` call.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, source: &[u8], start: usize, len: usize) {
    let rest = &source[start..];
    let end = out.len() + len;
    match rest.first_chunk::<64>() {
        Some(block) if len <= 64 => {
            out.extend_from_slice(block);
            out.truncate(end);
        }
        _ => out.extend_from_slice(&rest[..len]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_bytes_are_refused_with_their_place() {
        assert_eq!(into_string("né".into()).unwrap(), "né");
        assert_eq!(into_string(b"ab\xe9c".to_vec()).unwrap_err().1, 2);
    }

    #[test]
    fn append_copies_just_the_piece() {
        let source: Vec<u8> = (0..200).collect();
        for (start, len) in [(0, 0), (3, 5), (10, 64), (10, 65), (190, 10)] {
            let mut out = vec![9];
            append(&mut out, &source, start, len);
            assert_eq!(out[1..], source[start..start + len]);
        }
    }
}
