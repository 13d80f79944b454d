//! Arithmetic, comparison and joining, over whole columns.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::column::by_storage;
use crate::syntax::{Arithmetic, Comparison};
use crate::{Column, Data, Decimal, Failures, Native, Texts, Type, bytes, json, shown};

#[inline]
fn compute_each<T: Native + std::fmt::Display>(
    (a, b): (&Column, &Column),
    ty: Type,
    failures: &mut Failures,
    operation: impl Fn(T, T) -> Option<T>,
) -> Column {
    let each = |(at, (a, b)): (usize, (&Option<T>, &Option<T>))| {
        let (a, b) = ((*a)?, (*b)?);
        let result = operation(a, b);
        if result.is_none() {
            failures.push((at as u32, why_not(&a, &b, b == T::default(), ty)));
        }
        result
    };
    Column::new(ty, a.values().iter().zip(b.values()).enumerate().map(each).collect())
}

#[cold]
fn why_not(a: &dyn std::fmt::Display, b: &dyn std::fmt::Display, by_zero: bool, ty: Type) -> String {
    let advice =
        if ty == Type::Decimal { ": it needs more than 38 digits; Round a part of it first, or use Float" } else { "" };
    if by_zero {
        format!("{a} cannot be divided by zero")
    } else {
        format!("the result for {a} and {b} overflows {ty}{advice}")
    }
}

/// Both columns have the result's type.
pub(crate) fn compute(operator: Arithmetic, a: &Column, b: &Column, ty: Type, failures: &mut Failures) -> Column {
    use Arithmetic::*;
    let both = (a, b);
    match (ty, operator) {
        (Type::Int, Add) => compute_each(both, ty, failures, i64::checked_add),
        (Type::Int, Subtract) => compute_each(both, ty, failures, i64::checked_sub),
        (Type::Int, Multiply) => compute_each(both, ty, failures, i64::checked_mul),
        (Type::Int, _) => compute_each(both, ty, failures, |a: i64, b| (b != 0).then(|| a.wrapping_rem(b))),
        (Type::Float, _) => compute_each(both, ty, failures, |a: f64, b| {
            let result = match operator {
                Add => a + b,
                Subtract => a - b,
                Multiply => a * b,
                Divide => a / b,
                Remainder => a % b,
            };
            (result.is_finite() || !a.is_finite() || !b.is_finite()).then_some(result)
        }),
        (_, Add) => compute_each(both, ty, failures, Decimal::checked_add),
        (_, Subtract) => compute_each(both, ty, failures, |a: Decimal, b| a.checked_add(-b)),
        (_, Multiply) => compute_each(both, ty, failures, Decimal::checked_mul),
        (_, Divide) => compute_each(both, ty, failures, Decimal::checked_div),
        (_, Remainder) => compute_each(both, ty, failures, Decimal::checked_rem),
    }
}

#[inline]
fn compare_each<T: PartialOrd>(
    operator: Comparison,
    a: impl Iterator<Item = Option<T>>,
    b: impl Iterator<Item = Option<T>>,
) -> Vec<Option<bool>> {
    let pairs = a.zip(b);
    let (least, most) = match operator {
        Comparison::Equal => return pairs.map(|(a, b)| Some(a == b)).collect(),
        Comparison::NotEqual => return pairs.map(|(a, b)| Some(a != b)).collect(),
        Comparison::Less => (Ordering::Less, Ordering::Less),
        Comparison::AtMost => (Ordering::Less, Ordering::Equal),
        Comparison::Greater => (Ordering::Greater, Ordering::Greater),
        Comparison::AtLeast => (Ordering::Equal, Ordering::Greater),
    };
    let holds = |(a, b): (Option<T>, Option<T>)| a?.partial_cmp(&b?).map(|order| (order == least) | (order == most));
    pairs.map(|pair| Some(holds(pair) == Some(true))).collect()
}

/// Both columns have one type.
pub(crate) fn compare(operator: Comparison, a: &Column, b: &Column, failures: &mut Failures) -> Column {
    let truths = match a.ty {
        Type::Json => compare_json(operator, a.texts(), b.texts(), failures),
        _ => by_storage!(&a.data,
            texts => compare_each(operator, texts.bytes(), b.texts().bytes()),
            values => compare_each(operator, values.iter().copied(), b.values().iter().copied())),
    };
    Column::new(Type::Bool, truths)
}

/// JSON numbers compare as numbers. Other JSON values compare like untyped text, which has no order.
fn compare_json(operator: Comparison, a: &Texts, b: &Texts, failures: &mut Failures) -> Vec<Option<bool>> {
    let number = |text: Option<&str>| Decimal::parse(text?.as_bytes());
    let mut truths = compare_each(operator, a.iter().map(number), b.iter().map(number));
    for (at, (a, b)) in a.iter().zip(b.iter()).enumerate().filter(|(_, (a, b))| number(*a).and(number(*b)).is_none()) {
        let same = a.map(json::unquote) == b.map(json::unquote);
        match (operator, a, b) {
            (Comparison::Equal | Comparison::NotEqual, ..) => {
                truths[at] = Some(same == (operator == Comparison::Equal))
            }
            (_, Some(a), Some(b)) => {
                let (a, b) = (shown(&json::unquote(a)), shown(&json::unquote(b)));
                failures.push((
                    at as u32,
                    format!("{a} and {b} have no order; declare `types`, or convert with Decimal, Date or Text"),
                ));
            }
            _ => {}
        }
    }
    truths
}

/// The order of two values in columns of one type. Null comes last.
#[inline]
pub fn order(a: &Column, a_at: usize, b: &Column, b_at: usize) -> Ordering {
    fn nulls_last<T: PartialOrd>(a: Option<T>, b: Option<T>) -> Ordering {
        match (a, b) {
            (Some(a), Some(b)) => {
                a.partial_cmp(&b).unwrap_or_else(|| a.partial_cmp(&a).is_none().cmp(&b.partial_cmp(&b).is_none()))
            }
            (a, b) => a.is_none().cmp(&b.is_none()),
        }
    }
    by_storage!(&a.data,
        texts => nulls_last(texts.get(a_at), b.texts().get(b_at)),
        values => nulls_last(values[a_at], b.values()[b_at]))
}

/// Joins text columns row by row, with null as empty.
pub(crate) fn join(parts: &[Arc<Column>], len: usize, failures: &mut Failures) -> Column {
    let parts: Vec<&Texts> = parts.iter().map(|part| part.texts()).collect();
    let each = |at: usize, out: &mut Vec<u8>| {
        let size: usize = parts.iter().map(|part| part.spans[at].len as usize).sum();
        if let Err(why) = Texts::check_size(size, out.len()) {
            failures.push((at as u32, why));
            return false;
        }
        for part in parts.iter().filter(|part| !part.spans[at].is_null()) {
            bytes::append(out, part.buffer.as_bytes(), part.spans[at].start as usize, part.spans[at].len as usize);
        }
        true
    };
    Column::of_texts(Type::Text, Texts::write_each(0..len, each))
}
