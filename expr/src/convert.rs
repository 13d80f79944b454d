//! Conversions between types. Each is exact or fails with its reason.

use std::borrow::Cow;
use std::io::Write;

use crate::time::{self, ParseError, ParsedTime};
use crate::{
    Column, Data, Decimal, Failures, Moment, Native, Notation, Notations, SeenMark, Span, Texts, Type, json, shown,
};

/// Whether any value of one type can become the other.
pub fn is_possible(from: Type, to: Type) -> bool {
    let textual = |ty: Type| ty.is_loose() || ty == Type::Text;
    let countable = |ty: Type| ty.is_number() || ty == Type::Bool;
    from == Type::Null
        || textual(from)
        || textual(to)
        || (countable(from) && countable(to))
        || (from.is_time() && to.is_time())
}

/// Converts a column. A value that cannot be converted becomes null and is listed in `failures`.
pub fn convert(column: &Column, to: Type, failures: &mut Failures) -> Column {
    let from = column.ty;
    match (&column.data, to) {
        _ if from == to => column.clone(),
        _ if from == Type::Null || to == Type::Null => Column::nulls(to, column.len()),
        (_, Type::Text) => Column::of_texts(to, to_text(column).into_owned()),
        (_, Type::Untyped) => {
            let texts = to_text(column);
            let spans = texts.spans.iter().map(|&span| if span.len == 0 { Span::NULL } else { span });
            Column::of_texts(to, texts.with_spans(spans.collect()))
        }
        (Data::Text(_), _) => parse(&to_text(column), to, failures),
        (_, Type::Json) => to_json(column),
        (Data::Int(days), Type::Timestamp | Type::Timestamptz) if from == Type::Date => {
            map(days, to, failures, |days| Ok(Moment::midnight(days)))
        }
        (Data::Moment(_), Type::Timestamp | Type::Timestamptz) => Column { ty: to, data: column.data.clone() },
        (Data::Moment(values), Type::Date) => {
            map(values, to, failures, |at| date_of(at).map_err(|why| format!("{at} {why}")))
        }
        _ if from.is_time() || to.is_time() => {
            let present = (0..column.len() as u32).filter(|&at| !column.is_null(at as usize));
            failures
                .extend(present.map(|at| (at, format!("{} is of type {from}, not {to}", column.value(at as usize)))));
            Column::nulls(to, column.len())
        }
        (Data::Int(values), _) => from_numbers(values, to, failures, |value| Some(value.into())),
        (Data::Bool(values), _) => from_numbers(values, to, failures, |value| Some(i64::from(value).into())),
        (Data::Decimal(values), _) => from_numbers(values, to, failures, |value| Some(value.unpadded())),
        (Data::Float(values), _) => from_numbers(values, to, failures, Decimal::from_float),
        (Data::Moment(_), _) => Column::nulls(to, column.len()),
    }
}

/// Converts a column where it meets values of another type. Text that meets JSON becomes a JSON string.
pub fn widen(column: &Column, to: Type, failures: &mut Failures) -> Column {
    match (&column.data, to) {
        (_, Type::Json) => to_json(column),
        // A rounded value still prints its places.
        (Data::Decimal(_), Type::Decimal) => Column { ty: to, data: column.data.clone() },
        _ => convert(column, to, failures),
    }
}

#[inline]
fn map<A: Copy, B: Native>(
    values: &[Option<A>],
    to: Type,
    failures: &mut Failures,
    each: impl Fn(A) -> Result<B, String>,
) -> Column {
    let each = |(at, value): (usize, &Option<A>)| each((*value)?).map_err(|why| failures.push((at as u32, why))).ok();
    Column::new(to, values.iter().enumerate().map(each).collect())
}

fn from_numbers<A: Copy + std::fmt::Display>(
    values: &[Option<A>],
    to: Type,
    failures: &mut Failures,
    exact: impl Fn(A) -> Option<Decimal>,
) -> Column {
    let why = |value: A| format!("{value} {}", misfit(exact(value), to));
    match to {
        Type::Int => map(values, to, failures, |v| exact(v).and_then(Decimal::to_int).ok_or_else(|| why(v))),
        Type::Fixed(p, s) => map(values, to, failures, |v| exact(v).and_then(|d| d.fit(p, s)).ok_or_else(|| why(v))),
        Type::Float => map(values, to, failures, |v| exact(v).map(Decimal::to_float).ok_or_else(|| why(v))),
        Type::Bool => map(values, to, failures, |v| match exact(v).and_then(Decimal::to_int) {
            Some(bit @ (0 | 1)) => Ok(bit == 1),
            _ => Err(format!("{v} is neither 1 nor 0")),
        }),
        _ => map(values, to, failures, |v| exact(v).ok_or_else(|| why(v))),
    }
}

/// Why a number does not fit a type.
#[cold]
fn misfit(value: Option<Decimal>, to: Type) -> String {
    match (value.map(Decimal::shortest), to) {
        (None, _) => "does not fit in 38 digits".into(),
        (Some(value), Type::Int) if value.scale() > 0 => "is not a whole number; use Round, or the type decimal".into(),
        (Some(value), Type::Fixed(_, places)) if value.scale() > places.into() => {
            format!("has more places than {to} holds; use Round(…, {places})")
        }
        _ => format!("is too large for {to}"),
    }
}

fn date_of(at: Moment) -> Result<i64, String> {
    let why = "has a time of day, which a date would lose; use Timestamp, or DateOf to drop it";
    if at.is_midnight() { Ok(at.days()) } else { Err(why.into()) }
}

/// Parses every text: by `short`, given its first bytes and its length, or else by `quick` for the common spelling, or
/// else by `full`. Blank text is null.
#[inline]
fn parse_each<T: Native>(
    texts: &Texts,
    to: Type,
    failures: &mut Failures,
    short: impl Fn([u8; 8], u32) -> Option<T>,
    quick: impl Fn(&[u8]) -> Option<T>,
    full: impl Fn(&str, &Notation) -> Result<T, String>,
) -> Column {
    let plain = Notation::default();
    let notation_of = |at: usize| texts.notations.get(at).map_or(&plain, |notation| &**notation);
    let is_plain = match (&texts.notations, notation_of(0)) {
        (Notations::Each(_), _) => false,
        (_, notation) if to.is_time() => notation.date_format.is_none(),
        (_, notation) if notation.states_marks() => false,
        (_, notation) if notation.seen_mark == SeenMark::Comma => {
            !texts.bytes().flatten().any(|text| text.contains(&b'.'))
        }
        _ => true,
    };
    let mut slow = |at: usize| {
        let text = texts.get(at).filter(|text| !text.trim().is_empty())?;
        full(text, notation_of(at)).map_err(|why| failures.push((at as u32, format!("{} {why}", shown(text))))).ok()
    };
    // With no buffer, neither quick way finds a text.
    let buffer = if is_plain { texts.buffer.as_bytes() } else { &[] };
    let spans = &texts.spans;
    let mut values: Vec<_> = spans.iter().map(|&span| short(Texts::start_of(buffer, span)?, span.len)).collect();
    for (at, (value, span)) in values.iter_mut().zip(spans).enumerate() {
        if value.is_none() && !span.is_null() {
            *value = buffer.get(span.range()).and_then(&quick);
            if value.is_none() {
                *value = slow(at);
            }
        }
    }
    Column::new(to, values)
}

fn parse(texts: &Texts, to: Type, failures: &mut Failures) -> Column {
    match to {
        Type::Int => parse_exact(texts, to, failures, Decimal::to_int),
        Type::Fixed(digits, places) => parse_exact(texts, to, failures, |value| value.fit(digits, places)),
        Type::Float => parse_each(
            texts,
            to,
            failures,
            |_, _| None,
            |text| Decimal::parse(text).filter(|d| !d.is_zero()).map(Decimal::to_float),
            parse_float,
        ),
        Type::Bool => parse_each(texts, to, failures, |_, _| None, |_| None, |text, _| parse_bool(text)),
        Type::Date => parse_each(
            texts,
            to,
            failures,
            |_, _| None,
            |text| date_of(time::parse_plain_iso(text)?).ok(),
            |text, notation| parse_date(text, notation.date_format.as_deref(), true),
        ),
        Type::Timestamp | Type::Timestamptz => parse_each(
            texts,
            to,
            failures,
            |_, _| None,
            time::parse_plain_iso,
            |text, notation| parse_moment(text, notation.date_format.as_deref(), true, to),
        ),
        Type::Json => parse_json(texts, failures),
        _ => parse_exact(texts, to, failures, Some),
    }
}

#[inline]
fn parse_exact<T: Native>(
    texts: &Texts,
    to: Type,
    failures: &mut Failures,
    fit: impl Fn(Decimal) -> Option<T>,
) -> Column {
    let full = |text: &str, notation: &Notation| {
        let value = notation.plain_number(text).and_then(|plain| Decimal::parse(plain.as_bytes()));
        match value {
            Some(value) => fit(value).ok_or_else(|| misfit(Some(value), to)),
            None if parse_float(text, notation).is_ok_and(f64::is_finite) => Err(misfit(None, to)),
            None => Err(notation.why_no_number(text)),
        }
    };
    parse_each(
        texts,
        to,
        failures,
        |word, len| fit(Decimal::parse_word(word, len)?),
        |text| fit(Decimal::parse(text)?),
        full,
    )
}

fn parse_float(text: &str, notation: &Notation) -> Result<f64, String> {
    match notation.plain_number(text).and_then(|plain| plain.parse::<f64>().ok()) {
        Some(value) if value.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) => {
            Err("is too large for float".into())
        }
        value => value.ok_or_else(|| notation.why_no_number(text)),
    }
}

fn parse_bool(text: &str) -> Result<bool, String> {
    let among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    match (among(["true", "t", "yes", "y", "1"]), among(["false", "f", "no", "n", "0"])) {
        (false, false) => Err("is not true or false (nor yes, no, 1, 0)".into()),
        (truth, _) => Ok(truth),
    }
}

/// With `or_iso`, text that starts with its year is read whatever the pattern: one file may hold dates and timestamps.
pub(crate) fn read_time(text: &str, pattern: Option<&str>, or_iso: bool) -> Result<ParsedTime, String> {
    let Some(pattern) = pattern else {
        return time::parse(text).map_err(|error| match error {
            ParseError::Invalid if text.trim().parse().is_ok_and(|days: f64| (10_000.0..100_000.0).contains(&days)) => {
                "is not a date or time; if it is a spreadsheet's count of days, leave the field out of `types` and use \
                 DateAdd(Date(\"1899-12-30\"), FIELD, \"days\")"
                    .into()
            }
            ParseError::Invalid => "is not a date or time".into(),
            ParseError::Ambiguous => {
                r#"is ambiguous as a date; give its pattern, such as `date_format: "%d/%m/%Y"` beside the file"#.into()
            }
        });
    };
    let other_form = || {
        let is_iso = text.trim().as_bytes().get(4) == Some(&b'-') && !pattern.starts_with("%Y-%d");
        time::parse_in_order_of(text, pattern).or_else(|| if is_iso { time::parse(text).ok() } else { None })
    };
    let parsed = time::parse_with(text, pattern).or_else(|| or_iso.then(other_form)?);
    let has_short_year = || time::parse_with(text, &pattern.replace("%Y", "%y")).is_some();
    let advice = || if has_short_year() { "; a year of two digits is `%y`" } else { "" };
    parsed.ok_or_else(|| format!("does not match the pattern {}{}", shown(pattern), advice()))
}

/// Whether a text is a time that says its own zone offset.
pub fn has_offset(texts: &Texts, at: usize) -> bool {
    let pattern = texts.notations.get(at).and_then(|notation| notation.date_format.as_deref());
    texts.get(at).is_some_and(|text| read_time(text, pattern, true).is_ok_and(|parsed| parsed.offset.is_some()))
}

pub(crate) fn parse_date(text: &str, pattern: Option<&str>, or_iso: bool) -> Result<i64, String> {
    date_of(read_time(text, pattern, or_iso)?.clock)
}

pub(crate) fn parse_moment(text: &str, pattern: Option<&str>, or_iso: bool, to: Type) -> Result<Moment, String> {
    let ParsedTime { clock, offset } = read_time(text, pattern, or_iso)?;
    match offset {
        None | Some(0) => Ok(clock),
        Some(offset) if to == Type::Timestamptz => {
            Moment::from_nanos(clock.to_nanos() - i128::from(offset) * 1_000_000_000)
                .ok_or_else(|| "is out of range".into())
        }
        Some(_) => Err("has a zone offset, which a timestamp would lose; use timestamptz".into()),
    }
}

fn parse_json(texts: &Texts, failures: &mut Failures) -> Column {
    let each = |(at, text): (usize, Option<&str>), out: &mut Vec<u8>| {
        let Some(text) = text.filter(|text| !text.trim().is_empty()) else { return false };
        let why = |error: json::SyntaxError| {
            failures.push((at as u32, format!("{} is not JSON: {}", shown(text), error.reason)))
        };
        let value = json::validate(text).map_err(why).ok().filter(|value| *value != "null");
        value.map(|value| out.extend_from_slice(value.as_bytes())).is_some()
    };
    Column::of_texts(Type::Json, Texts::write_each(texts.iter().enumerate(), each))
}

#[inline]
fn print<T: Copy>(values: &[Option<T>], write: impl Fn(T, &mut Vec<u8>)) -> Texts {
    Texts::write_each(values.iter(), |value, out| value.map(|value| write(value, out)).is_some())
}

fn write_float(value: f64, out: &mut Vec<u8>) {
    let is_long = value != 0.0 && !(1e-7..1e21).contains(&value.abs());
    // Writing to a vector cannot fail.
    let _ = if is_long { write!(out, "{value:e}") } else { write!(out, "{value}") };
}

/// The values as they print. A JSON string gives its text.
pub fn to_text(column: &Column) -> Cow<'_, Texts> {
    Cow::Owned(match (&column.data, column.ty) {
        (Data::Text(texts), Type::Json) => unquote(texts),
        (Data::Text(texts), _) => return Cow::Borrowed(texts),
        (Data::Int(values), Type::Date) => print(values, |days, out| Moment::midnight(days).write_date(out)),
        (Data::Int(values), _) => print(values, |value, out| Decimal::from(value).write(out)),
        (Data::Decimal(values), _) => print(values, Decimal::write),
        (Data::Float(values), _) => print(values, write_float),
        (Data::Bool(values), _) => print(values, |value, out| out.extend(if value { &b"true"[..] } else { b"false" })),
        (Data::Moment(values), ty) => print(values, |value, out| {
            value.write(b'T', out);
            if ty == Type::Timestamptz {
                out.push(b'Z');
            }
        }),
    })
}

fn unquote(texts: &Texts) -> Texts {
    let mut escaped = false;
    let inner = |(&span, text): (&Span, Option<&[u8]>)| match text {
        Some([b'"', inner @ .., _]) => {
            escaped |= json::needs_escapes(inner);
            Span { start: span.start + 1, len: span.len - 2 }
        }
        _ => span,
    };
    let spans = texts.spans.iter().zip(texts.bytes()).map(inner).collect();
    if escaped {
        Texts { notations: texts.notations.clone(), ..texts.iter().map(|text| text.map(json::unquote)).collect() }
    } else {
        texts.with_spans(spans)
    }
}

/// The values as JSON: numbers and truths as they are, all else as strings.
pub fn to_json(column: &Column) -> Column {
    if column.ty == Type::Json {
        return column.clone();
    }
    let texts = to_text(column);
    let is_not_finite = |value: &Option<f64>| value.is_some_and(|value| !value.is_finite());
    let is_bare = column.ty.is_number() || column.ty == Type::Bool;
    if is_bare && !column.as_values().is_some_and(|floats| floats.iter().any(is_not_finite)) {
        return Column::of_texts(Type::Json, texts.into_owned());
    }
    let each = |text: Option<&str>, out: &mut Vec<u8>| {
        match text {
            Some(text) if is_bare && json::validate(text).is_ok() => out.extend_from_slice(text.as_bytes()),
            Some(text) => json::quote(text, out),
            None => {}
        }
        text.is_some()
    };
    Column::of_texts(Type::Json, Texts { notations: texts.notations.clone(), ..Texts::write_each(texts.iter(), each) })
}
