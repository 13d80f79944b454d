//! How the field's values compare. Weir can order times and numbers; of other values it knows only which are equal.

use std::cmp::Ordering;
use std::time::Duration;

use weir_expr::{Column, Moment, Type, Value};

/// The length of a time as SQLite's sorted column spells it, with its quotes.
const SORTED_TIME_LEN: usize = 32;
/// How far the world's clocks are behind and ahead of UTC, in seconds.
const MOST_BEHIND: i64 = 12 * 3600;
const MOST_AHEAD: i64 = 14 * 3600;

pub(super) fn moment(value: &Value) -> Option<Moment> {
    match value {
        Value::Timestamp(moment) | Value::Timestamptz(moment) => Some(*moment),
        Value::Date(days) => Some(Moment::midnight(*days)),
        Value::Json(text) if text.len() == SORTED_TIME_LEN && text.ends_with("Z\"") => {
            moment(&value.convert(Type::Timestamptz).ok()?)
        }
        _ => None,
    }
}

fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a, b) {
        (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b),
        _ if a.ty().is_number() && b.ty().is_number() => match (a.convert(Type::Decimal), b.convert(Type::Decimal)) {
            (Ok(Value::Decimal(a)), Ok(Value::Decimal(b))) => Some(a.cmp(&b)),
            _ => None,
        },
        _ => Some(moment(a)?.cmp(&moment(b)?)),
    }
}

/// Whether `a` is known to sort before `b`.
pub(super) fn is_before(a: &Value, b: &Value) -> bool {
    compare(a, b) == Some(Ordering::Less)
}

/// The earlier of two bounds, where null is before everything.
pub(super) fn earlier(a: Value, b: &Value) -> Value {
    if b.is_null() || is_before(b, &a) { b.clone() } else { a }
}

/// Moves a bound on to `new`, which was read after it, unless that is known to be a step back.
pub(super) fn raise(bound: &mut Value, new: Value) {
    if !new.is_null() && !is_before(&new, bound) {
        *bound = new;
    }
}

/// Whether a query from `floor` leaves out a value that has been read.
pub(super) fn is_below(value: &Value, floor: &Value) -> bool {
    match compare(value, floor) {
        Some(order) => order.is_lt(),
        // Such a floor is the last value that was read.
        None => !floor.is_null() && moment(floor).is_none() && value != floor,
    }
}

/// How many of a sorted column's first values pass a test.
pub(super) fn count_while(values: &Column, passes: impl Fn(&Value) -> bool) -> usize {
    let mut low = 0;
    let mut high = values.len();
    while low < high {
        let middle = low.midpoint(high);
        if passes(&values.value(middle)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

/// The time at the start of a run, as a field may tell it.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    ty: Type,
    earliest: Moment,
    latest: Moment,
    lookback: Duration,
}

impl Clock {
    /// A time with no zone may be that of any place, unless `lookback` is turned off.
    pub fn new(now: Moment, ty: Type, lookback: Duration) -> Clock {
        // A database would round a finer time.
        let now = Moment { nanos: now.nanos / 1000 * 1000, ..now };
        let mut clock = Clock { ty, earliest: now, latest: now, lookback };
        if ty != Type::Timestamptz {
            clock.latest = now.plus_seconds(MOST_AHEAD).unwrap_or(now);
            if !lookback.is_zero() {
                clock.earliest = now.plus_seconds(-MOST_BEHIND).unwrap_or(now);
            }
        }
        clock
    }

    pub fn is_future(&self, value: &Value) -> bool {
        moment(value).is_some_and(|moment| moment > self.latest)
    }

    /// The least value that a change from now on can have.
    pub fn now(&self) -> Value {
        self.value(self.earliest)
    }

    /// The least value that a change from `start` on can have.
    pub fn at(&self, start: Moment) -> Value {
        Clock::new(start, self.ty, self.lookback).now()
    }

    /// A time less the lookback. Any other value stays as it is.
    pub fn look_back(&self, value: Value) -> Value {
        let Some(moment) = moment(&value) else { return value };
        let earlier = Moment::from_nanos(moment.to_nanos() - self.lookback.as_micros() as i128 * 1000);
        earlier.map_or(Value::Null, |earlier| self.value(earlier))
    }

    fn value(&self, moment: Moment) -> Value {
        match self.ty {
            Type::Date => Value::Date(moment.days()),
            Type::Timestamp => Value::Timestamp(moment),
            _ => Value::Timestamptz(moment),
        }
    }
}
