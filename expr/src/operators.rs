//! Arithmetic, comparison and joining, over whole columns.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::column::by_storage;
use crate::syntax::{Arithmetic, Comparison};
use crate::{Column, Data, Decimal, Failures, Native, RowPart, Span, Texts, Type, concat_rows, json, shown};

/// Computes each value by `quick`, and then by `operation` those for which that gave nothing.
#[inline]
fn compute_twice<T: Native + std::fmt::Display>(
    (a, b): (&Column, &Column),
    ty: Type,
    failures: &mut Failures,
    quick: impl Fn(T, T) -> Option<T>,
    operation: impl Fn(T, T) -> Option<T>,
) -> Column {
    let pairs = a.values::<T>().iter().zip(b.values::<T>());
    let mut results: Vec<_> = pairs.clone().map(|(a, b)| quick((*a)?, (*b)?)).collect();
    for (at, (result, pair)) in results.iter_mut().zip(pairs).enumerate() {
        if let (None, (Some(a), Some(b))) = (&*result, pair) {
            *result = operation(*a, *b);
            if result.is_none() {
                failures.push((at as u32, why_not(a, b, *b == T::default(), ty)));
            }
        }
    }
    Column::new(ty, results)
}

#[inline]
fn compute_each<T: Native + std::fmt::Display>(
    both: (&Column, &Column),
    ty: Type,
    failures: &mut Failures,
    operation: impl Fn(T, T) -> Option<T>,
) -> Column {
    compute_twice(both, ty, failures, &operation, &operation)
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
        (_, Add) => compute_twice(both, ty, failures, Decimal::quick_add, Decimal::checked_add),
        (_, Subtract) => compute_twice(both, ty, failures, |a: Decimal, b| a.quick_add(-b), |a, b| a.checked_add(-b)),
        (_, Multiply) => compute_twice(both, ty, failures, Decimal::quick_mul, Decimal::checked_mul),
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
        Type::Decimal | Type::Fixed(..) => compare_decimals(operator, a.values(), b.values()),
        Type::Text | Type::Untyped if matches!(operator, Comparison::Equal | Comparison::NotEqual) => {
            a.texts().equals(b.texts()).map(|same| Some(same == (operator == Comparison::Equal))).collect()
        }
        _ => by_storage!(&a.data,
            texts => compare_each(operator, texts.bytes(), b.texts().bytes()),
            values => compare_each(operator, values.iter().copied(), b.values().iter().copied())),
    };
    Column::new(Type::Bool, truths)
}

fn compare_decimals(operator: Comparison, a: &[Option<Decimal>], b: &[Option<Decimal>]) -> Vec<Option<bool>> {
    let by_sign = compare_each(operator, [-1, 0, 1].into_iter().map(Some), std::iter::repeat(Some(0)));
    let mut truths: Vec<_> = a.iter().zip(b).map(|(a, b)| by_sign[((*a)?.quick_cmp((*b)?)? + 1) as usize]).collect();
    let rest = || a.iter().zip(b).zip(&truths).filter(|(_, truth)| truth.is_none()).map(|(pair, _)| pair);
    let rest = compare_each(operator, rest().map(|(a, _)| *a), rest().map(|(_, b)| *b));
    truths.iter_mut().filter(|truth| truth.is_none()).zip(rest).for_each(|(truth, found)| *truth = found);
    truths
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
                let a = shown(&json::unquote(a));
                let b = shown(&json::unquote(b));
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
    let mut parts: Vec<Texts> = parts.iter().map(|part| part.texts().clone()).collect();
    let mut spans = vec![Span::NULL; len];
    let mut end = 0;
    for (at, span) in spans.iter_mut().enumerate() {
        let size: usize = parts.iter().map(|part| part.spans[at].len as usize).sum();
        match Texts::check_size(size, end) {
            Ok(()) => {
                *span = Span::between(end, end + size);
                end += size;
            }
            Err(why) => {
                failures.push((at as u32, why));
                parts.iter_mut().for_each(|part| part.spans[at] = Span::NULL);
            }
        }
    }
    let parts: Vec<RowPart> = parts.into_iter().map(RowPart::new).collect();
    Column::of_texts(Type::Text, Texts::of_bytes(concat_rows(&parts, len, b"").0, spans))
}
