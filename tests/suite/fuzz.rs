//! Random input for the parsers that Weir has of its own. `WEIR_FUZZ_SECONDS` makes each go on for that long.

use std::time::{Duration, Instant};

use fastrand::Rng;
use weirflow::expr::{Formula, Library, json};
use weirflow::runtime::store::{LogFrame, frame};
use weirflow::runtime::{ErrorRow, Variables};

/// Gives `test` texts made of `parts`, and of `seeds` with such parts put in and cut out.
fn fuzz(seeds: &[&str], parts: &[&str], test: impl Fn(&str) + std::panic::RefUnwindSafe) {
    let time = Duration::from_secs(std::env::var("WEIR_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap()));
    let (mut random, started) = (Rng::with_seed(time.as_secs()), Instant::now());
    for _ in (0..).take_while(|round| *round < 20_000 || started.elapsed() < time) {
        let mut text = if random.u8(..4) > 0 { seeds[random.usize(..seeds.len())].to_owned() } else { String::new() };
        for _ in 0..random.usize(1..if text.is_empty() { 12 } else { 3 }) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            text.replace_range(
                start..text.floor_char_boundary(start + random.usize(..4)),
                parts[random.usize(..parts.len())],
            );
        }
        assert!(std::panic::catch_unwind(|| test(&text)).is_ok(), "{text:?}");
    }
}

fn evaluated(text: &str) -> Option<String> {
    let formula = Formula::compile(text, None, &mut &Variables::default(), &Library::default());
    let places_hold = |mistakes: &Vec<weirflow::expr::Mistake>| {
        assert!(mistakes.iter().all(|mistake| text.get(mistake.at.clone()).is_some()))
    };
    formula
        .inspect_err(places_hold)
        .ok()?
        .eval_alone(1, &mut Vec::new())
        .ok()
        .map(|value| if value.is_null() { "null".into() } else { value.to_string() })
}

#[test]
fn every_function_gives_what_its_examples_say() {
    for (formula, result) in Library::default().functions().flat_map(|function| function.examples) {
        assert_eq!(evaluated(formula).as_deref(), Some(*result), "{formula}");
    }
}

#[test]
fn an_unknown_function_in_brackets_is_pointed_at() {
    let mistakes = Formula::compile("1 / ( Né())", None, &mut &Variables::default(), &Library::default()).err();
    assert_eq!(mistakes.unwrap()[0].at, 6..9);
}

#[test]
fn no_formula_panics() {
    let seeds: Vec<&str> =
        Library::default().functions().flat_map(|function| function.examples).map(|(formula, _)| *formula).collect();
    let parts = "( ) , \" ' \\ - + * / % & ? : ! < == null 0 -1 9223372036854775807 99999999999999999999999999999999999999 0.00000000000000000001 1e400 é 𝄞 . $ %Z 9999 true ";
    fuzz(&seeds, &parts.split(' ').collect::<Vec<_>>(), |text| drop(evaluated(text)));
}

#[test]
fn json_is_judged_and_read_as_serde_json_does() {
    let seeds = [r#"{"a":[1,-2.5e3,{"b":null}],"c\n":"\u00e9\ud834\udd1e", "d" : true}"#, r#"{"a":1,"b":"x"}"#];
    let parts = [
        "{", "}", "[", "]", "\"", "\\", ",", ":", " ", "\n", "0", "-", ".", "e", "null", "\\u", "d800", "é", "\u{1}",
        "", "\"a\":",
    ];
    fuzz(&seeds, &parts, |text| {
        let theirs = serde_json::from_str::<serde_json::Value>(text).ok();
        assert_eq!(json::validate(text).is_ok(), theirs.is_some());
        match (weir_connectors::files::json::schema_of(text), theirs.as_ref().and_then(|value| value.as_object())) {
            (Ok(schema), Some(object)) => assert!(schema.fields.iter().map(|field| &field.name).eq(object.keys())),
            (Err(why), object) => assert!(object.is_none() || why.contains("twice")),
            (Ok(_), None) => panic!("a record that is no object was taken"),
        }
    });
}

#[test]
fn no_frame_panics_even_with_a_right_checksum() {
    let mut log = LogFrame::new(Some("load"));
    log.push(weirflow::expr::Level::Info, Some("set"), Some(3), "é message");
    let bodies = [frame::encode(&log), frame::encode(&vec![ErrorRow::default()])]
        .map(|frame| String::from_utf8_lossy(&frame.unwrap()[16..]).into_owned());
    fuzz(&[&bodies[0], &bodies[1]], &["\0", "\u{1}", "\u{7f}", "û", "ü", "ý", "ÿ", "", "WEIR"], |text| {
        let body: Vec<u8> = text.chars().map(|c| c as u8).collect();
        let head =
            [*b"WEIR", 1u32.to_le_bytes(), (body.len() as u32).to_le_bytes(), crc32fast::hash(&body).to_le_bytes()];
        let bytes = [head.as_flattened(), &body].concat();
        assert!(frame::decode::<LogFrame>(&bytes).map_or(0, |log| log.entries().count()) <= body.len());
        assert!(frame::decode::<Vec<ErrorRow>>(&bytes).map_or(0, |rows| rows.len()) <= body.len());
    });
}
