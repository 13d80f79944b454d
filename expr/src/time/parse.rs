//! Reads dates and times from text.

use jiff::fmt::strtime::BrokenDownTime;

use super::{DAY, Moment, days_of};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A time as some text gave it.
#[derive(Clone, Copy)]
pub struct ParsedTime {
    pub clock: Moment,
    /// Seconds east of UTC, if the text said.
    pub offset: Option<i64>,
}

/// Why text is not a time.
#[derive(Debug, PartialEq)]
pub enum ParseError {
    Invalid,
    /// Day and month, or the century, could be read two ways.
    Ambiguous,
}

/// Reads a date, with or without a time, in any spelling that has one meaning.
#[inline]
pub fn parse(text: &str) -> Result<ParsedTime, ParseError> {
    match parse_plain_iso(text.as_bytes()) {
        Some(clock) => Ok(ParsedTime { clock, offset: None }),
        None => TimeParser(text.trim()).read(),
    }
}

#[inline]
pub(crate) fn parse_plain_iso(text: &[u8]) -> Option<Moment> {
    let two = |a: u8, b: u8| {
        let a = a.wrapping_sub(b'0');
        let b = b.wrapping_sub(b'0');
        ((a < 10) & (b < 10)).then(|| i64::from(a) * 10 + i64::from(b))
    };
    let &[a, b, c, d, b'-', e, f, b'-', g, h, ref time @ ..] = text else { return None };
    let days = days_of(two(a, b)? * 100 + two(c, d)?, two(e, f)?, two(g, h)?)?;
    let seconds = match *time {
        [] => 0,
        [b' ' | b'T', a, b, b':', c, d, b':', e, f] => seconds_of(two(a, b)?, two(c, d)?, two(e, f)?)?,
        _ => return None,
    };
    Some(Moment { seconds: days * DAY + seconds, nanos: 0 })
}

fn seconds_of(hour: i64, minute: i64, second: i64) -> Option<i64> {
    (hour < 24 && minute < 60 && second < 60).then_some(hour * 3600 + minute * 60 + second)
}

/// Reads a time by a `strftime` pattern.
pub fn parse_with(text: &str, pattern: &str) -> Option<ParsedTime> {
    let parts = BrokenDownTime::parse(pattern, text.trim()).ok()?;
    if let Some(instant) = parts.timestamp() {
        return Some(ParsedTime { clock: Moment::from_nanos(instant.as_nanosecond())?, offset: Some(0) });
    }
    // The library takes `24` for the year 24.
    if parts.year().is_some_and(|year| year < 1000 && !text.contains(&format!("{year:04}"))) {
        return None;
    }
    let offset = parts.offset().map(|offset| offset.seconds().into());
    Some(ParsedTime { clock: Moment::from_civil(parts.to_datetime().ok()?)?, offset })
}

/// Reads a date by the date's part of a `strftime` pattern, with a time of day in any spelling or with none.
pub(crate) fn parse_in_order_of(text: &str, pattern: &str) -> Option<ParsedTime> {
    let is_gap = |c: char| c.is_whitespace() || ",T".contains(c);
    let time_parts = ["%H", "%I", "%T", "%R", "%k", "%l", "%-H", "%-I"];
    let date_end = time_parts.iter().filter_map(|part| pattern.find(part)).min().unwrap_or(pattern.len());
    let date_pattern = pattern[..date_end].trim_end_matches(is_gap);
    let text = text.trim();
    let date = match text.split_once(':') {
        Some((date_and_hour, _)) => date_and_hour.trim_end_matches(|c: char| c.is_ascii_digit()),
        None => text,
    };
    let days = parse_with(date.trim_end_matches(is_gap), date_pattern)?.clock.days();
    TimeParser(&text[date.len()..]).time(days)
}

/// What is left to read of a date that is not in the plainest ISO form.
struct TimeParser<'a>(&'a str);

#[derive(Clone, Copy)]
enum DatePart {
    /// A value and its count of digits.
    Number(i64, usize),
    Month(i64),
}

impl<'a> TimeParser<'a> {
    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.0.split_at(self.0.find(|c| !wanted(c)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    fn eat(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    fn number(&mut self) -> Option<(i64, usize)> {
        let digits = self.take(|c| c.is_ascii_digit());
        Some((digits.parse().ok()?, digits.len()))
    }

    fn small_number(&mut self) -> Option<i64> {
        self.number().filter(|(_, digits)| *digits <= 2).map(|(value, _)| value)
    }

    fn part(&mut self) -> Option<DatePart> {
        if let Some((value, digits)) = self.number() {
            let _ = ["st", "nd", "rd", "th"].into_iter().any(|ending| self.eat(ending));
            return Some(DatePart::Number(value, digits));
        }
        let word = self.take(|c| c.is_ascii_alphabetic()).to_lowercase();
        let month = MONTHS.iter().position(|month| word.len() >= 3 && month.starts_with(&word))?;
        Some(DatePart::Month(month as i64 + 1))
    }

    fn gap(&mut self) {
        self.take(|c| c.is_whitespace() || "-/.,".contains(c));
    }

    fn date(&mut self) -> Result<i64, ParseError> {
        use DatePart::*;
        if ["mon", "tue", "wed", "thu", "fri", "sat", "sun"].into_iter().any(|day| self.eat(day)) {
            self.take(|c| c.is_ascii_alphabetic());
            self.gap();
        }
        let first = self.part().ok_or(ParseError::Invalid)?;
        let mut next = || {
            self.gap();
            self.part().ok_or(ParseError::Invalid)
        };
        let (year, month, day) = match first {
            Number(all, 8) if (1800..2200).contains(&(all / 10_000)) => (all / 10_000, all / 100 % 100, all % 100),
            _ => match (first, next()?, next()?) {
                (Number(year, 4), Number(month, ..=2) | Month(month), Number(day, ..=2))
                | (Number(day, ..=2), Month(month), Number(year, 4))
                | (Month(month), Number(day, ..=2), Number(year, 4)) => (year, month, day),
                (Number(a, ..=2), Number(b, ..=2), Number(year, 4)) if a > 12 || b > 12 || a == b => {
                    (year, a.min(b), a.max(b))
                }
                (Number(_, ..=2) | Month(_), _, Number(_, 2 | 4)) => return Err(ParseError::Ambiguous),
                _ => return Err(ParseError::Invalid),
            },
        };
        days_of(year, month, day).ok_or(ParseError::Invalid)
    }

    fn time(&mut self, days: i64) -> Option<ParsedTime> {
        if self.0.is_empty() {
            return Some(ParsedTime { clock: Moment::midnight(days), offset: None });
        }
        self.take(|c| c.is_whitespace() || ",Tt".contains(c));
        let mut hour = self.small_number()?;
        let minute = self.eat(":").then(|| self.small_number())??;
        let second = if self.eat(":") { self.small_number()? } else { 0 };
        let mut nanos = 0;
        if self.eat(".") || self.eat(",") {
            let (fraction, digits) = self.number()?;
            nanos = fraction as u32 * 10u32.pow(9u32.checked_sub(digits as u32)?);
        }
        self.take(char::is_whitespace);
        if let Some(half) = ["am", "pm"].into_iter().position(|half| self.eat(half)) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * half as i64)?;
            self.take(char::is_whitespace);
        }
        let clock = Moment { seconds: days * DAY + seconds_of(hour, minute, second)?, nanos };
        let mut offset = ["z", "utc", "gmt"].into_iter().any(|utc| self.eat(utc)).then_some(0);
        if let Some(sign) = ["-", "+"].into_iter().position(|sign| self.eat(sign)) {
            let (hours, minutes) = match self.number()? {
                (both, 4) => (both / 100, both % 100),
                (hours, ..=2) => (hours, if self.eat(":") { self.small_number()? } else { 0 }),
                _ => return None,
            };
            offset = Some((sign as i64 * 2 - 1) * seconds_of(hours, minutes, 0)?);
        }
        self.0.is_empty().then_some(ParsedTime { clock, offset })
    }

    fn read(mut self) -> Result<ParsedTime, ParseError> {
        let days = self.date()?;
        self.time(days).ok_or(ParseError::Invalid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_with_one_meaning_are_read() {
        for text in
            ["2024-04-23", "2024/4/23", "23 Apr 2024", "April 23rd, 2024", "23.04.2024", "04/23/2024", "20240423"]
        {
            assert_eq!(parse(text).unwrap().clock.to_string(), "2024-04-23T00:00:00", "{text}");
        }
        let parsed = parse("Tue, 23 Apr 2024 1:05:09.25 PM +1230").unwrap();
        assert_eq!((parsed.clock.to_string(), parsed.offset), ("2024-04-23T13:05:09.25".into(), Some(45_000)));
    }

    #[test]
    fn other_spellings_are_refused() {
        for text in ["03/04/2024", "3-Apr-24", "23/04/24"] {
            assert_eq!(parse(text).err(), Some(ParseError::Ambiguous), "{text}");
        }
        for text in ["2023-02-29", "2024-04-23 24:00:00", "2024-04", "soon", "2024-04-23 x"] {
            assert_eq!(parse(text).err(), Some(ParseError::Invalid), "{text}");
        }
    }
}
