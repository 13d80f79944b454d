//! Functions on text. Places count characters, from 1.

use std::sync::Arc;

use super::{INT, MANY, TEXT, function};
use crate::{Args, Call, Column, Function, Returns, Texts, TextsBuilder, Type, operators};

const GIVES_TEXT: Returns = Returns::Is(Type::Text);
const TRUTH: Returns = Returns::Is(Type::Bool);

pub(super) static ALL: [Function; 22] = [
    function!("Upper(text)", [TEXT], 1..=1 => GIVES_TEXT, "In capitals.", [r#"Upper("straße")"# => "STRASSE"],
        |call| change_case(call, str::make_ascii_uppercase, str::to_uppercase)),
    function!("Lower(text)", [TEXT], 1..=1 => GIVES_TEXT, "In small letters.", [r#"Lower("ÉCOLE")"# => "école", r#"Lower("ΟΔΟΣ")"# => "οδος"],
        |call| change_case(call, str::make_ascii_lowercase, str::to_lowercase)),
    function!("Proper(text)", [TEXT], 1..=1 => GIVES_TEXT, "A capital after anything that is not a letter; the rest small.",
    [r#"Proper("ana o'NEIL")"# => "Ana O'Neil"],
    |call| call.write(|args, out| {
        let mut in_word = false;
        for c in args.text(0).chars() {
            if in_word { out.extend(c.to_lowercase()) } else { out.extend(c.to_uppercase()) }
            in_word = c.is_alphabetic();
        }
        Ok(true)
    })),
    function!("Trim(text[, characters])", [TEXT], 1..=2 => GIVES_TEXT, "Without white space, or the given characters, at either end.",
        [r#"Trim("  a b ")"# => "a b", r#"Trim("--a-", "-")"# => "a"], |call| call.slice(|args| Ok(Some(args.text(0).trim_matches(trimmed(args)))))),
    function!("LTrim(text[, characters])", [TEXT], 1..=2 => GIVES_TEXT, "As `Trim`, at the start only.", [r#"LTrim("007", "0")"# => "7"],
        |call| call.slice(|args| Ok(Some(args.text(0).trim_start_matches(trimmed(args)))))),
    function!("RTrim(text[, characters])", [TEXT], 1..=2 => GIVES_TEXT, "As `Trim`, at the end only.", [r#"RTrim("a.. ", ". ")"# => "a"],
        |call| call.slice(|args| Ok(Some(args.text(0).trim_end_matches(trimmed(args)))))),
    function!("Len(text)", [TEXT], 1..=1 => Returns::Is(Type::Int), "The number of characters.", [r#"Len("Chloé")"# => "5"],
        |call| call.map(|args| Ok(Some(args.text(0).chars().count() as i64)))),
    function!("Left(text, count)", [TEXT, INT], 2..=2 => GIVES_TEXT, "The first `count` characters.", [r#"Left("river", 2)"# => "ri"],
        |call| call.slice(|args| Ok(Some(split_chars(args.text(0), count(args, 1)?).0)))),
    function!("Right(text, count)", [TEXT, INT], 2..=2 => GIVES_TEXT, "The last `count` characters.", [r#"Right("river", 2)"# => "er"],
        |call| call.slice(|args| Ok(Some(split_chars(args.text(0), args.text(0).chars().count().saturating_sub(count(args, 1)?)).1)))),
    function!("Substring(text, start[, count])", [TEXT, INT], 2..=3 => GIVES_TEXT, "`count` characters from `start`, or all the rest.",
        [r#"Substring("river", 2, 3)"# => "ive", r#"Substring("river", 4)"# => "er"], substring),
    function!("Mid(text, start[, count])", [TEXT, INT], 2..=3 => GIVES_TEXT, "The same as `Substring`.", [r#"Mid("river", 2, 1)"# => "i"], substring),
    function!("Split(text, separator, place)", [TEXT, TEXT, INT], 3..=3 => GIVES_TEXT,
    "The part at `place`, from 1 (or from -1 at the end); null if there is none.",
    [r#"Split("a,b,c", ",", 2)"# => "b", r#"Split("a,b,c", ",", -1)"# => "c"],
    |call| call.slice(|args| match (args.text(1), args.get::<i64>(2)) {
        ("", _) => Err("the separator is empty".into()),
        (_, 0) => Err("places count from 1".into()),
        (separator, place @ 1..) => Ok(args.text(0).split(separator).nth(place as usize - 1)),
        (separator, place) => Ok(args.text(0).rsplit(separator).nth(place.unsigned_abs() as usize - 1)),
    })),
    function!("Replace(text, old, new)", [TEXT], 3..=3 => GIVES_TEXT, "With every `old` replaced.", [r#"Replace("a-b-c", "-", "+")"# => "a+b+c"],
    |call| call.write(|args, out| {
        let text = args.text(0);
        let old = args.text(1);
        let new = args.text(2);
        let start = out.len();
        let mut copied = 0;
        for (at, _) in text.match_indices(old).filter(|_| !old.is_empty()) {
            Texts::check_size(out.len() - start, start)?;
            out.extend([&text[copied..at], new]);
            copied = at + old.len();
        }
        out.push_str(&text[copied..]);
        Ok(true)
    })),
    function!("PadLeft(text, width[, filler])", [TEXT, INT, TEXT], 2..=3 => GIVES_TEXT, "Filled at the start to `width`. Longer text is never cut.",
        [r#"PadLeft(7, 3, "0")"# => "007"], |call| call.write(|args, out| pad(args, out).map(|()| out.push_str(args.text(0))).map(|()| true))),
    function!("PadRight(text, width[, filler])", [TEXT, INT, TEXT], 2..=3 => GIVES_TEXT, "Filled at the end to `width`.",
    [r#"PadRight("a", 3, ".")"# => "a.."],
    |call| call.write(|args, out| {
        out.push_str(args.text(0));
        pad(args, out).map(|()| true)
    })),
    function!("Find(text, part)", [TEXT], 2..=2 => Returns::Is(Type::Int), "The place of the first `part`, or 0.", [r#"Find("river", "v")"# => "3"],
        |call| call.map(|args| Ok(Some(args.text(0).find(args.text(1)).map_or(0, |at| args.text(0)[..at].chars().count() as i64 + 1))))),
    function!("Contains(text, part)", [TEXT], 2..=2 => TRUTH, "Whether the text holds `part`.", [r#"Contains("river", "ive")"# => "true"],
        |call| call.map(|args| Ok(Some(args.text(0).contains(args.text(1)))))),
    function!("StartsWith(text, part)", [TEXT], 2..=2 => TRUTH, "Whether the text starts with `part`.", [r#"StartsWith("river", "R")"# => "false"],
        |call| call.map(|args| Ok(Some(args.text(0).starts_with(args.text(1)))))),
    function!("EndsWith(text, part)", [TEXT], 2..=2 => TRUTH, "Whether the text ends with `part`.", [r#"EndsWith("river", "er")"# => "true"],
        |call| call.map(|args| Ok(Some(args.text(0).ends_with(args.text(1)))))),
    function!("Concat(text, …)", [TEXT], 1..=MANY => GIVES_TEXT, "As `&`: joined, with null as empty.", [r#"Concat("a", null, 1)"# => "a1"],
        |call| operators::join(call.args, call.len, call.failures)),
    function!("Repeat(text, count)", [TEXT, INT], 2..=2 => GIVES_TEXT, "The text `count` times.", [r#"Repeat("ab", 2)"# => "abab"],
    |call| call.write(|args, out| {
        Texts::check_size(args.text(0).len().saturating_mul(count(args, 1)?), out.len())?;
        out.push_str(&args.text(0).repeat(count(args, 1)?));
        Ok(true)
    })),
    function!("Reverse(text)", [TEXT], 1..=1 => GIVES_TEXT, "The characters backwards.", [r#"Reverse("flow")"# => "wolf"],
    |call| call.write(|args, out| {
        out.extend(args.text(0).chars().rev());
        Ok(true)
    })),
];

fn change_case(call: &mut Call, of_ascii: fn(&mut str), of_any: fn(&str) -> String) -> Column {
    let mut texts = call.args[0].texts().compacted();
    of_ascii(Arc::make_mut(&mut texts.buffer).as_mut_str());
    if !texts.buffer.is_ascii() {
        // The library searches a table for each character, so its answers are remembered, if they are one character.
        let mut known = [('\0', None); 2048];
        let mut changed = |c: char| {
            let entry = &mut known[c as usize % 2048];
            if entry.0 != c {
                // A capital sigma's small form depends on its place in the word.
                *entry = (
                    c,
                    of_any(c.encode_utf8(&mut [0; 4])).parse::<char>().ok().filter(|small| (c, *small) != ('Σ', 'σ')),
                );
            }
            entry.1
        };
        let mut builder = TextsBuilder::default();
        for text in texts.iter() {
            builder.write(|out| {
                let (Some(text), start) = (text, out.len()) else { return false };
                if text.is_ascii() {
                    out.push_str(text);
                } else if !text.chars().all(|c| changed(c).map(|c| out.push(c)).is_some()) {
                    out.replace_range(start.., &of_any(text));
                }
                true
            });
        }
        texts = builder.finish();
    }
    Column::of_texts(Type::Text, texts)
}

fn trimmed(args: Args) -> impl Fn(char) -> bool {
    move |c| if args.count() == 1 { c.is_whitespace() } else { args.text(1).contains(c) }
}

fn count(args: Args, place: usize) -> Result<usize, String> {
    let count: i64 = args.get(place);
    count.try_into().map_err(|_| format!("the count {count} is negative"))
}

fn split_chars(text: &str, count: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

fn substring(call: &mut Call) -> Column {
    call.slice(|args| {
        let rest = split_chars(args.text(0), count(args, 1)?.checked_sub(1).ok_or("places count from 1")?).1;
        Ok(Some(if args.count() == 3 { split_chars(rest, count(args, 2)?).0 } else { rest }))
    })
}

fn pad(args: Args, out: &mut String) -> Result<(), String> {
    let missing = count(args, 1)?.saturating_sub(args.text(0).chars().count());
    Texts::check_size(missing, out.len())?;
    out.extend(if args.count() == 3 { args.text(2) } else { " " }.chars().cycle().take(missing));
    Ok(())
}
