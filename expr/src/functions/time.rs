//! Functions on dates and times. A `timestamptz` is taken in UTC; `ToZone` gives its local time.

use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, Offset};

use super::{INT, LastParsed, function};
use crate::function::Intrinsic;
use crate::time::{self, ParsedTime, Unit, zone};
use crate::{Args, Call, Column, Decimal, Fact, Function, Moment, Param, Returns, Type, convert, shown};

const TIME: Param = Param::Time;
const UNIT: Param = Param::Checked(|name| Unit::parse(name).map(drop));
const ZONE: Param = Param::Checked(|name| zone(name).map(drop));
const PATTERN: Param = Param::Checked(|pattern| match pattern.contains('%') {
    true => format(Moment::default(), Type::Timestamptz, pattern, &mut String::new()),
    false => Err(format!("the pattern {} has no part of a date; write one such as \"%Y-%m-%d\"", shown(pattern))),
});
const GIVES_INT: Returns = Returns::Is(Type::Int);
const OUT_OF_RANGE: &str = "the result is outside the years 0 to 9999";

pub(crate) static DATE_OF: Function = date_of();

const fn date_of() -> Function {
    function!("DateOf(time)", [TIME], 1..=1 => Returns::Is(Type::Date), "The date, without the time of day.",
        [r#"DateOf("2024-04-03 10:30")"# => "2024-04-03"], |call| call.map(|args| Ok(Some(args.moment(0).days()))))
}

pub(super) static ALL: [Function; 23] = [
    function!("Now()", [], 0..=0 => Returns::Intrinsic(Intrinsic::Fact(Fact::Now, Type::Timestamptz)), "The present instant.",
        ["Year(Now()) > 2000" => "true"], |call| Column::nulls(call.ty, call.len)),
    function!("Today()", [], 0..=0 => Returns::Intrinsic(Intrinsic::Today), "Today's date in UTC.", ["Year(Today()) > 2000" => "true"],
        |call| Column::nulls(call.ty, call.len)),
    date_of(),
    function!("MakeDate(year, month, day)", [INT], 3..=3 => Returns::Is(Type::Date), "A date from its parts.", ["MakeDate(2024, 2, 29)" => "2024-02-29"],
    |call| call.map(|args| {
        let year = args.get(0);
        let month = args.get(1);
        let day = args.get(2);
        time::days_of(year, month, day).map(Some).ok_or_else(|| format!("there is no date {year}-{month}-{day}"))
    })),
    function!("Year(time)", [TIME], 1..=1 => GIVES_INT, "The year.", [r#"Year("2024-04-03")"# => "2024"], |call| part(call, |at| at.year())),
    function!("Quarter(time)", [TIME], 1..=1 => GIVES_INT, "The quarter, 1 to 4.", [r#"Quarter("2024-04-03")"# => "2"], |call| part(call, |at| (at.month() + 2) / 3)),
    function!("Month(time)", [TIME], 1..=1 => GIVES_INT, "The month, 1 to 12.", [r#"Month("2024-04-03")"# => "4"], |call| part(call, |at| at.month())),
    function!("Week(time)", [TIME], 1..=1 => GIVES_INT, "The ISO week, 1 to 53.", [r#"Week("2024-12-30")"# => "1"], |call| part(call, |at| at.iso_week_date().week())),
    function!("Day(time)", [TIME], 1..=1 => GIVES_INT, "The day of the month.", [r#"Day("2024-04-03")"# => "3"], |call| part(call, |at| at.day())),
    function!("Weekday(time)", [TIME], 1..=1 => GIVES_INT, "Monday is 1 and Sunday is 7.", [r#"Weekday("2024-04-03")"# => "3"],
        |call| part(call, |at| at.weekday().to_monday_one_offset())),
    function!("DayOfYear(time)", [TIME], 1..=1 => GIVES_INT, "1 to 366.", [r#"DayOfYear("2024-02-01")"# => "32"], |call| part(call, |at| at.day_of_year())),
    function!("Hour(time)", [TIME], 1..=1 => GIVES_INT, "0 to 23.", [r#"Hour("2024-04-03 10:30")"# => "10"], |call| part(call, |at| at.hour())),
    function!("Minute(time)", [TIME], 1..=1 => GIVES_INT, "0 to 59.", [r#"Minute("2024-04-03 10:30")"# => "30"], |call| part(call, |at| at.minute())),
    function!("Second(time)", [TIME], 1..=1 => GIVES_INT, "0 to 59.", [r#"Second("2024-04-03 10:30:15")"# => "15"], |call| part(call, |at| at.second())),
    function!("DateAdd(time, count, unit)", [TIME, INT, UNIT], 3..=3 => Returns::First,
    "Adds years, quarters, months, weeks, days, hours, minutes or seconds. A day past the month's end becomes its last.",
    [r#"DateAdd(Date("2024-01-31"), 1, "month")"# => "2024-02-29", r#"DateAdd("2024-01-01 00:10", -15, "minutes")"# => "2023-12-31T23:55:00"],
    |call| {
        let mut unit = LastParsed(None);
        moments(call, |args| unit.get(args.text(2), Unit::parse)?.add(args.moment(0), args.get(1)).ok_or_else(|| OUT_OF_RANGE.into()))
    }),
    function!("DateDiff(from, to, unit)", [TIME, TIME, UNIT], 3..=3 => GIVES_INT, "The whole units from one time to another; negative if `to` is earlier.",
    [r#"DateDiff("2000-05-20", "2024-05-19", "years")"# => "23", r#"DateDiff("2024-03-01", "2024-02-01", "days")"# => "-29"],
    |call| {
        let mut unit = LastParsed(None);
        call.map(|args| Ok(Some(unit.get(args.text(2), Unit::parse)?.between(args.moment(0), args.moment(1)))))
    }),
    function!("DateTrunc(time, unit)", [TIME, UNIT], 2..=2 => Returns::First, "The start of its year, quarter, month, week (Monday), day, hour, minute or second.",
    [r#"DateTrunc(Date("2024-05-20"), "quarter")"# => "2024-04-01", r#"DateTrunc("2024-04-03 10:30", "week")"# => "2024-04-01T00:00:00"],
    |call| {
        let mut unit = LastParsed(None);
        moments(call, |args| unit.get(args.text(1), Unit::parse)?.start(args.moment(0)).ok_or_else(|| OUT_OF_RANGE.into()))
    }),
    function!("EndOfMonth(time)", [TIME], 1..=1 => Returns::Is(Type::Date), "The last date of its month.", [r#"EndOfMonth("2024-02-10")"# => "2024-02-29"],
        |call| call.map(|args| Ok(Moment::from_civil(args.moment(0).to_civil().last_of_month()).map(Moment::days)))),
    function!("FormatDate(time, pattern)", [TIME, PATTERN], 2..=2 => Returns::Is(Type::Text), "As text, by a `strftime` pattern.",
    [r#"FormatDate("2024-04-03", "%d %b %Y")"# => "03 Apr 2024"],
    |call| {
        let ty = call.args[0].ty;
        call.write(|args, out| format(args.moment(0), ty, args.text(1), out).map(|()| true))
    }),
    function!("ToZone(instant, zone)", [Param::Is(Type::Timestamptz), ZONE], 2..=2 => Returns::Is(Type::Timestamp),
    "The time on that zone's clocks, daylight saving included.", [r#"ToZone("2024-01-01T00:00:00Z", "Pacific/Auckland")"# => "2024-01-01T13:00:00"],
    |call| {
        let mut last = LastParsed(None);
        moments(call, |args| args.moment(0).in_zone(last.get(args.text(1), zone)?).ok_or_else(|| OUT_OF_RANGE.into()))
    }),
    function!("FromZone(time, zone)", [Param::TimeOrText, ZONE], 2..=2 => Returns::Is(Type::Timestamptz),
    "The instant when that zone's clocks showed `time`: the earlier one if they showed it twice, and an error if they skipped it. \
     A time with `Z` or an offset is an instant already, and stays that one.",
    [r#"FromZone("2024-07-01 12:00", "Europe/Berlin")"# => "2024-07-01T10:00:00Z", r#"FromZone("2024-07-01T12:00Z", "Europe/Berlin")"# => "2024-07-01T12:00:00Z"],
    from_zone),
    function!("ToUnix(instant)", [Param::Is(Type::Timestamptz)], 1..=1 => Returns::Is(Type::Decimal), "The seconds since 1970 in UTC.",
        [r#"ToUnix("1970-01-01T00:01:00.5Z")"# => "60.5"], |call| call.map(|args| Ok(Decimal::new(args.moment(0).to_nanos(), 9)))),
    function!("FromUnix(seconds)", [Param::Is(Type::Decimal)], 1..=1 => Returns::Is(Type::Timestamptz), "The instant that many seconds after 1970.",
        ["FromUnix(1700000000)" => "2023-11-14T22:13:20Z"],
        |call| moments(call, |args| args.get::<Decimal>(0).units_at(9).and_then(Moment::from_nanos).ok_or_else(|| OUT_OF_RANGE.into()))),
];

fn from_zone(call: &mut Call) -> Column {
    let ty = call.args[0].ty;
    let mut last = LastParsed(None);
    call.map(|args| {
        let ParsedTime { clock, offset } = match ty {
            Type::Text if args.text(0).trim().is_empty() => return Ok(None),
            Type::Text => convert::read_time(args.text(0), args.date_format(0), true)
                .map_err(|why| format!("{} {why}", shown(args.text(0))))?,
            _ => ParsedTime { clock: args.moment(0), offset: (ty == Type::Timestamptz).then_some(0) },
        };
        let offset = match offset {
            Some(own) => own,
            None => match last.get(args.text(1), zone)?.to_ambiguous_timestamp(clock.to_civil()).offset() {
                AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
                    offset.seconds().into()
                }
                AmbiguousOffset::Gap { .. } => return Err(format!("the clocks of {} skipped {clock}", args.text(1))),
            },
        };
        clock.plus_seconds(-offset).map(Some).ok_or_else(|| OUT_OF_RANGE.into())
    })
}

fn part<T: Into<i64>>(call: &mut Call, pick: impl Fn(DateTime) -> T) -> Column {
    call.map(|args| Ok(Some(pick(args.moment(0).to_civil()).into())))
}

/// Computes moments, and gives them as dates if the result is a date.
fn moments(call: &mut Call, mut each: impl FnMut(Args) -> Result<Moment, String>) -> Column {
    if call.ty != Type::Date {
        return call.map(|args| each(args).map(Some));
    }
    call.map(|args| match each(args)? {
        at if at.is_midnight() => Ok(Some(at.days())),
        at => Err(format!("{at} is not a date; convert the date with Timestamp(…) first")),
    })
}

fn format(at: Moment, ty: Type, pattern: &str, out: &mut String) -> Result<(), String> {
    let mut parts = BrokenDownTime::from(at.to_civil());
    if ty == Type::Timestamptz {
        parts.set_offset(Some(Offset::UTC));
    }
    parts.format(pattern, out).map_err(|error| format!("the pattern {} cannot be used: {error}", shown(pattern)))
}
