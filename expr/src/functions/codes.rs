//! Hashes, encodings and ids.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::Digest;

use super::{TEXT, function};
use crate::{Call, Column, Function, Returns, Type, shown};

const GIVES_TEXT: Returns = Returns::Is(Type::Text);

pub(super) static ALL: [Function; 6] = [
    function!("Md5(text)", [TEXT], 1..=1 => GIVES_TEXT, "The MD5 hash of the UTF-8, in hex.", [r#"Md5("abc")"# => "900150983cd24fb0d6963f7d28e17f72"], hash::<md5::Md5>),
    function!("Sha256(text)", [TEXT], 1..=1 => GIVES_TEXT, "The SHA-256 hash, in hex.", [r#"Left(Sha256("abc"), 16)"# => "ba7816bf8f01cfea"], hash::<sha2::Sha256>),
    function!("Sha512(text)", [TEXT], 1..=1 => GIVES_TEXT, "The SHA-512 hash, in hex.", [r#"Left(Sha512("abc"), 16)"# => "ddaf35a193617aba"], hash::<sha2::Sha512>),
    function!("Base64Encode(text)", [TEXT], 1..=1 => GIVES_TEXT, "The UTF-8 in Base64.", [r#"Base64Encode("weir")"# => "d2Vpcg=="],
    |call| call.write(|args, out| {
        STANDARD.encode_string(args.text(0), out);
        Ok(true)
    })),
    function!("Base64Decode(text)", [TEXT], 1..=1 => GIVES_TEXT, "The text that Base64 holds.", [r#"Base64Decode("d2Vpcg==")"# => "weir"],
    |call| call.write(|args, out| {
        let text = STANDARD.decode(args.text(0).trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        out.push_str(&text.ok_or_else(|| format!("{} is not UTF-8 text in Base64", shown(args.text(0))))?);
        Ok(true)
    })),
    function!("Uuid()", [], 0..=0 => Returns::Random(Type::Text), "A new random UUID.", ["Len(Uuid())" => "36", "Uuid() == Uuid()" => "false"],
    |call| call.write(|_, out| {
        out.push_str(uuid::Uuid::new_v4().hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
        Ok(true)
    })),
];

fn hash<D: Digest>(call: &mut Call) -> Column {
    call.write(|args, out| {
        let digits = D::digest(args.text(0)).into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
        out.extend(digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
        Ok(true)
    })
}
