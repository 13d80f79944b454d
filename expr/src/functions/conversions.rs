//! Conversions asked for by name, and tests of whether they would work.

use super::{TEXT, function};
use crate::function::Intrinsic;
use crate::{Call, Column, Function, Param, Returns, Type, convert, shown};

const fn to(ty: Type) -> Returns {
    Returns::Intrinsic(Intrinsic::Convert(ty))
}
const TRUTH: Returns = Returns::Is(Type::Bool);

pub(super) static ALL: [Function; 15] = [
    function!("Int(value)", [], 1..=1 => to(Type::Int), "A whole number. A fraction is an error: round it first.", [r#"Int("007")"# => "7"], by_pattern),
    function!("Decimal(value)", [], 1..=1 => to(Type::Decimal), "An exact decimal.", [r#"Decimal("12.50")"# => "12.5"], by_pattern),
    function!("Float(value)", [], 1..=1 => to(Type::Float), "The nearest 64-bit float.", ["Float(0.1) + Float(0.2)" => "0.30000000000000004"], by_pattern),
    function!("Text(value)", [], 1..=1 => to(Type::Text), "The value as it prints.", ["Len(Text(1.50))" => "3"], by_pattern),
    function!("Bool(value)", [], 1..=1 => to(Type::Bool), "True for `true`, `t`, `yes`, `y` or `1`; false for their opposites; in any case.",
        [r#"Bool("Yes")"# => "true"], by_pattern),
    function!("Date(value[, pattern])", [TEXT], 1..=2 => to(Type::Date), "A date, from any spelling with one meaning or by a `strftime` pattern.",
        [r#"Date("3 Apr 2024")"# => "2024-04-03", r#"Date("03/04/2024", "%d/%m/%Y")"# => "2024-04-03"], by_pattern),
    function!("Timestamp(value[, pattern])", [TEXT], 1..=2 => to(Type::Timestamp), "A date and time with no zone.",
        [r#"Timestamp("2024-04-03 10:30")"# => "2024-04-03T10:30:00"], by_pattern),
    function!("Timestamptz(value[, pattern])", [TEXT], 1..=2 => to(Type::Timestamptz), "An instant. With no offset, the time is in UTC.",
        [r#"Timestamptz("2024-04-03T10:30:00+13:00")"# => "2024-04-02T21:30:00Z"], by_pattern),
    function!("Json(text)", [], 1..=1 => to(Type::Json), "Reads JSON text.", [r#"Json('{"a": [1, 2]}').a[1]"# => "2"], by_pattern),
    function!("IsNumber(value)", [Param::Any], 1..=1 => TRUTH, "Whether `Decimal` gives a number.",
        [r#"IsNumber("1.5")"# => "true", "IsNumber(null)" => "false"], |call| test(call, Type::Decimal)),
    function!("IsInt(value)", [Param::Any], 1..=1 => TRUTH, "Whether `Int` gives a number.", [r#"IsInt("1.5")"# => "false"], |call| test(call, Type::Int)),
    function!("IsBool(value)", [Param::Any], 1..=1 => TRUTH, "Whether `Bool` gives a boolean.", [r#"IsBool("n")"# => "true"], |call| test(call, Type::Bool)),
    function!("IsDate(value[, pattern])", [TEXT], 1..=2 => TRUTH, "Whether `Date` gives a date.",
        [r#"IsDate("2023-02-29")"# => "false", r#"IsDate("1.2.24", "%d.%m.%y")"# => "true"], |call| test(call, Type::Date)),
    function!("IsTimestamp(value[, pattern])", [TEXT], 1..=2 => TRUTH, "Whether `Timestamp` gives a time.",
        [r#"IsTimestamp("2024-04-03 10:30")"# => "true"], |call| test(call, Type::Timestamp)),
    function!("IsJson(value)", [Param::Any], 1..=1 => TRUTH, "Whether `Json` gives a value.", [r#"IsJson("[1,")"# => "false"], |call| test(call, Type::Json)),
];

/// The form with a pattern; the checker turns the other into a plain conversion.
fn by_pattern(call: &mut Call) -> Column {
    fn unless_blank<T>(text: &str, read: impl FnOnce() -> Result<T, String>) -> Result<Option<T>, String> {
        (!text.trim().is_empty()).then(read).transpose().map_err(|why| format!("{} {why}", shown(text)))
    }
    match call.ty {
        Type::Date => {
            call.map(|args| unless_blank(args.text(0), || convert::parse_date(args.text(0), Some(args.text(1)), false)))
        }
        ty => call.map(|args| {
            unless_blank(args.text(0), || convert::parse_moment(args.text(0), Some(args.text(1)), false, ty))
        }),
    }
}

fn test(call: &mut Call, ty: Type) -> Column {
    let failures = &mut Vec::new();
    let converted = match call.args {
        [value] => convert::convert(value, ty, failures),
        args => by_pattern(&mut Call { args, len: call.len, ty, failures }),
    };
    Column::new(Type::Bool, (0..call.len).map(|at| Some(!converted.is_null(at))).collect())
}
