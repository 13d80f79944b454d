//! Functions on numbers.

use super::{INT, function};
use crate::{Call, Column, Decimal, Function, Param, Returns, Type, Value};

const DECIMAL: Param = Param::Is(Type::Decimal);
const FLOAT: Param = Param::Is(Type::Float);
const GIVES_DECIMAL: Returns = Returns::Is(Type::Decimal);
const GIVES_FLOAT: Returns = Returns::Is(Type::Float);
const TOO_LARGE: &str = "the result does not fit in 38 digits";

pub(super) static ALL: [Function; 12] = [
    function!("Round(number[, places])", [DECIMAL, INT], 1..=2 => Returns::By(rounded_type),
        "Rounds half away from zero, and prints `places` places.", ["Round(2.5)" => "3", "Round(59.7, 2)" => "59.70", "Round(1250, -2)" => "1300"],
        |call| call.map(|args| args.get::<Decimal>(0).round(args.get(1)).map(Some).ok_or_else(|| TOO_LARGE.into()))),
    function!("Floor(number[, places])", [DECIMAL, INT], 1..=2 => GIVES_DECIMAL, "Rounds down.", ["Floor(-1.5)" => "-2"],
        |call| cut(call, |rest| rest.signum().min(0))),
    function!("Ceiling(number[, places])", [DECIMAL, INT], 1..=2 => GIVES_DECIMAL, "Rounds up.", ["Ceiling(1.21, 1)" => "1.3"],
        |call| cut(call, |rest| rest.signum().max(0))),
    function!("Trunc(number[, places])", [DECIMAL, INT], 1..=2 => GIVES_DECIMAL, "Rounds towards zero.", ["Trunc(-1.9)" => "-1"], |call| cut(call, |_| 0)),
    function!("Abs(number)", [Param::Number], 1..=1 => Returns::First, "Without its sign.", ["Abs(-1.5)" => "1.5"],
    |call| match call.ty {
        Type::Int => call.map(|args| args.get::<i64>(0).checked_abs().map(Some).ok_or_else(|| "the result overflows int".into())),
        Type::Float => call.map(|args| Ok(Some(args.get::<f64>(0).abs()))),
        _ => call.map(|args| Ok(Some(args.get::<Decimal>(0).abs()))),
    }),
    function!("Sign(number)", [FLOAT], 1..=1 => Returns::Is(Type::Int), "-1, 0 or 1.", ["Sign(-0.2)" => "-1"],
        |call| call.map(|args| Ok(args.get::<f64>(0).partial_cmp(&0.0).map(|order| order as i64)))),
    function!("Power(number, exponent)", [FLOAT], 2..=2 => GIVES_FLOAT, "`number` to the power of `exponent`, as a float.", ["Power(2, 10)" => "1024"],
        |call| real(call, f64::powf)),
    function!("Sqrt(number)", [FLOAT], 1..=1 => GIVES_FLOAT, "The square root.", ["Sqrt(2.25)" => "1.5"], |call| real(call, |x, _| x.sqrt())),
    function!("Exp(number)", [FLOAT], 1..=1 => GIVES_FLOAT, "e to the power of `number`.", ["Exp(0)" => "1"], |call| real(call, |x, _| x.exp())),
    function!("Ln(number)", [FLOAT], 1..=1 => GIVES_FLOAT, "The natural logarithm.", ["Ln(1)" => "0"], |call| real(call, |x, _| x.ln())),
    function!("Log10(number)", [FLOAT], 1..=1 => GIVES_FLOAT, "The logarithm to base 10.", ["Log10(1000)" => "3"], |call| real(call, |x, _| x.log10())),
    function!("FormatNumber(number, places[, thousands[, point]])", [DECIMAL, INT, super::TEXT], 2..=4 => Returns::Is(Type::Text),
    "Rounded and grouped for people to read; the marks default to `,` and `.`.",
    ["FormatNumber(-1234567.891, 2)" => "-1,234,567.89", r#"FormatNumber(1234.5, 2, ".", ",")"# => "1.234,50"],
    |call| call.write(|args, out| {
        let text = args.get::<Decimal>(0).round(args.get(1)).ok_or(TOO_LARGE)?.to_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let mark = |place: usize, default| if args.count() > place { args.text(place) } else { default };
        for (at, c) in whole.char_indices() {
            out.push(c);
            if c != '-' && at + 1 < whole.len() && (whole.len() - at) % 3 == 1 {
                out.push_str(mark(2, ","));
            }
        }
        if !fraction.is_empty() {
            out.extend([mark(3, "."), fraction]);
        }
        Ok(true)
    })),
];

fn rounded_type(args: &[(Type, Option<Value>)]) -> Type {
    match args.get(1) {
        None => Type::Fixed(38, 0),
        Some((_, Some(Value::Int(places)))) => Type::fixed(38, (*places).max(0)).unwrap_or(Type::Decimal),
        Some(_) => Type::Decimal,
    }
}

fn cut(call: &mut Call, nudge: fn(i128) -> i128) -> Column {
    call.map(|args| {
        args.get::<Decimal>(0).cut(args.get(1), |rest, _| nudge(rest)).map(Some).ok_or_else(|| TOO_LARGE.into())
    })
}

fn real(call: &mut Call, compute: fn(f64, f64) -> f64) -> Column {
    call.map(|args| match compute(args.get(0), args.get(1)) {
        result if result.is_finite() => Ok(Some(result)),
        _ => Err(format!("there is no finite result for {}", args.get::<f64>(0))),
    })
}
