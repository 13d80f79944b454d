//! How alike two texts are, and forms of a text that let alike ones compare equal.

use unicode_normalization::char::decompose_canonical;

use super::{TEXT, function};
use crate::{Function, Returns, Type};

pub(super) static ALL: [Function; 4] = [
    function!("JaroWinkler(text, other)", [TEXT], 2..=2 => Returns::Is(Type::Float),
    "How similar they are, from 0 to 1. A common start of up to four characters counts extra. Case matters.",
    [r#"Round(JaroWinkler("MARTHA", "MARHTA"), 3)"# => "0.961", r#"Round(JaroWinkler("DIXON", "DICKSONX"), 3)"# => "0.813"],
    |call| call.map(|args| Ok(Some(jaro_winkler(args.text(0), args.text(1)))))),
    function!("Levenshtein(text, other)", [TEXT], 2..=2 => Returns::Is(Type::Int),
    "The fewest characters to insert, delete or replace to turn one into the other.",
    [r#"Levenshtein("kitten", "sitting")"# => "3", r#"Levenshtein("Chloé", "Chloe")"# => "1"],
    |call| call.map(|args| Ok(Some(strsim::levenshtein(args.text(0), args.text(1)) as i64)))),
    function!("Soundex(text)", [TEXT], 1..=1 => Returns::Is(Type::Text),
    "The American Soundex code, which names that sound alike in English share. Null if there is no Latin letter.",
    [r#"Soundex("Robert")"# => "R163", r#"Soundex("Rupert")"# => "R163"],
    |call| call.write(|args, out| Ok(write_soundex(args.text(0), out)))),
    function!("Unaccent(text)", [TEXT], 1..=1 => Returns::Is(Type::Text),
    "Without the accents of Latin and Greek letters. Letters such as `ß`, `æ` and `ł` are spelled in ASCII.",
    [r#"Unaccent("Crème brûlée")"# => "Creme brulee", r#"Unaccent("Łódź Straße")"# => "Lodz Strasse"],
    |call| call.write(|args, out| {
        write_unaccented(args.text(0), out);
        Ok(true)
    })),
];

/// Winkler's measure, in which a common prefix counts only once Jaro's similarity is above 0.7.
pub fn jaro_winkler(text: &str, other: &str) -> f64 {
    strsim::jaro_winkler(text, other)
}

/// Returns false if the text has no letter to code.
fn write_soundex(text: &str, out: &mut String) -> bool {
    // For A to Z. A vowel is 0, and parts two consonants of one code. H and W do not.
    const CODES: &[u8; 26] = b"0123012-02245501262301-202";
    let code_of = |letter: u8| CODES[usize::from(letter - b'A')];
    let mut plain = String::new();
    write_unaccented(text, &mut plain);
    let mut letters = plain.bytes().filter(u8::is_ascii_alphabetic).map(|letter| letter.to_ascii_uppercase());
    let Some(first) = letters.next() else { return false };
    let mut last = code_of(first);
    let codes = letters.map(code_of).filter(|&code| code != b'-');
    let digits = codes.filter(|&code| std::mem::replace(&mut last, code) != code && code != b'0');
    out.push(first.into());
    out.extend(digits.chain(*b"000").take(3).map(char::from));
    true
}

fn write_unaccented(text: &str, out: &mut String) {
    if text.is_ascii() {
        return out.push_str(text);
    }
    // In other scripts a mark makes another letter, or is a vowel.
    let takes_accents = |letter: char| letter.is_alphabetic() && letter < '\u{400}';
    let mut follows_letter = false;
    for character in text.chars() {
        if follows_letter && matches!(character, '\u{300}'..='\u{36f}') {
            continue;
        }
        let mut first_part = None;
        decompose_canonical(character, |part| first_part = first_part.or(Some(part)));
        let base = first_part.filter(|&part| takes_accents(part));
        follows_letter = base.is_some();
        let plain = base.unwrap_or(character);
        match ascii_spelling(plain) {
            Some(spelling) => out.push_str(spelling),
            None => out.push(plain),
        }
    }
}

/// For the Latin letters that Unicode does not take apart.
fn ascii_spelling(letter: char) -> Option<&'static str> {
    const SPELLINGS: [(char, &str); 27] = [
        ('ß', "ss"),
        ('ẞ', "SS"),
        ('æ', "ae"),
        ('Æ', "AE"),
        ('œ', "oe"),
        ('Œ', "OE"),
        ('ø', "o"),
        ('Ø', "O"),
        ('đ', "d"),
        ('Đ', "D"),
        ('ð', "d"),
        ('Ð', "D"),
        ('þ', "th"),
        ('Þ', "TH"),
        ('ł', "l"),
        ('Ł', "L"),
        ('ħ', "h"),
        ('Ħ', "H"),
        ('ŧ', "t"),
        ('Ŧ', "T"),
        ('ŋ', "n"),
        ('Ŋ', "N"),
        ('ŀ', "l"),
        ('Ŀ', "L"),
        ('ĳ', "ij"),
        ('Ĳ', "IJ"),
        ('ı', "i"),
    ];
    if letter.is_ascii() {
        return None;
    }
    SPELLINGS.iter().find(|(own, _)| *own == letter).map(|(_, spelling)| *spelling)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn soundex_keeps_each_of_its_rules() {
        let names =
            ["Ashcraft", "Tymczak", "Pfister", "Honeyman", "Lee", "Gutierrez", "Jackson", "o'Hara", "Émile", "12"];
        let codes = names.map(|name| {
            let mut code = String::new();
            write_soundex(name, &mut code);
            code
        });
        assert_eq!(codes, ["A261", "T522", "P236", "H555", "L000", "G362", "J250", "O600", "E540", ""]);
    }

    #[test]
    fn only_accents_go() {
        let mut plain = String::new();
        write_unaccented("e\u{301} Nguyễn ά ǿ й が 한 ≠ हिंदी", &mut plain);
        assert_eq!(plain, "e Nguyen α o й が 한 ≠ हिंदी");
    }

    #[test]
    fn jaro_winkler_rewards_a_prefix_only_among_close_texts() {
        let pairs = [("DWAYNE", "DUANE"), ("abcxyz", "abcdef"), ("", ""), ("a", "")];
        assert_eq!(pairs.map(|(a, b)| (jaro_winkler(a, b) * 1000.0).round()), [840.0, 667.0, 1000.0, 0.0]);
    }
}
