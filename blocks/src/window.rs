//! Tumbling windows: which one a time falls in, and which ones it closes.

use std::time::Duration;

use jiff::tz::TimeZone;
use weir_expr::{Column, Formula, Moment, Records, Type, convert, time};
use weir_runtime::config::{Diagnostic, FormulaText, Placed};
use weir_runtime::{Binder, Chunk, settings};

const DAY: i128 = 86_400_000_000_000;

settings! {
    pub(crate) struct WindowSettings {
        /// The record's time.
        field: FormulaText,
        /// The length of a window. Weeks start on Monday.
        every: Placed<Duration>,
        /// A window closes when a record comes this long after its end. Default: `0s`.
        late: Option<Duration>,
        /// The time zone whose clocks windows, and times with no offset, go by. Default: UTC.
        zone: Option<Placed<String>>,
    }
}

pub(crate) struct Window {
    time: Formula,
    ty: Type,
    every: i128,
    late: i128,
    zone: TimeZone,
}

impl Window {
    pub fn bind(settings: &WindowSettings, binder: &mut Binder) -> Option<Window> {
        let field = &settings.field;
        let every = settings.every.as_millis() as i128 * 1_000_000;
        let time = binder.formula(field);
        let ty = match time.ty() {
            Type::Date | Type::Timestamp => Type::Timestamp,
            Type::Timestamptz | Type::Untyped | Type::Json | Type::Text => Type::Timestamptz,
            other => return binder.report(Diagnostic::error(&field.at, format!("expected a time, found {other}"))),
        };
        if every == 0 {
            return binder.report(Diagnostic::error(&settings.every.at, "a window is at least 1ms long"));
        }
        let zone = match &settings.zone {
            None => TimeZone::UTC,
            Some(name) => match time::zone(name) {
                Ok(zone) => zone,
                Err(why) => return binder.report(Diagnostic::error(&name.at, why)),
            },
        };
        binder.fold_may_refuse();
        Some(Window {
            // Text may or may not say its offset, so it is converted as each record is placed.
            time: if time.ty().is_time() { time.converted(ty, None) } else { time.converted(Type::Text, None) },
            ty,
            every,
            late: settings.late.unwrap_or_default().as_nanos() as i128,
            // A timestamp is already on a wall clock.
            zone: if ty == Type::Timestamp { TimeZone::UTC } else { zone },
        })
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    /// The start and end of the window that holds an instant.
    fn around(&self, nanos: i128) -> Option<(Moment, Moment)> {
        let clock = Moment::from_nanos(nanos)?.in_zone(&self.zone)?.to_nanos();
        // 1970 began on a Thursday.
        let passed = (clock + if self.every % (7 * DAY) == 0 { 3 * DAY } else { 0 }).rem_euclid(self.every);
        let edge = |after: i128| match self.every > DAY / 24 {
            // These stretch and shrink when the clocks change.
            true => self.instant_of(Moment::from_nanos(clock - passed + after)?),
            false => Moment::from_nanos(nanos - passed + after),
        };
        edge(0).zip(edge(self.every))
    }

    /// Each live record's instant. A text with no offset is a time on the zone's clocks.
    fn instants(&self, chunk: &mut Chunk) -> Vec<Option<Moment>> {
        let (given, mut failures) = (chunk.eval(&self.time), Vec::new());
        let mut times = convert::convert(&given, self.ty, &mut failures).values::<Moment>().to_vec();
        failures
            .into_iter()
            .for_each(|(at, why)| chunk.fail(chunk.live[at as usize], format!("the window's time: {why}")));
        if given.ty == Type::Text && self.zone != TimeZone::UTC {
            for (_, time) in times.iter_mut().enumerate().filter(|(at, _)| !convert::has_offset(given.texts(), *at)) {
                *time = time.and_then(|clock| self.instant_of(clock));
            }
        }
        times
    }

    fn instant_of(&self, clock: Moment) -> Option<Moment> {
        Moment::from_nanos(self.zone.to_timestamp(clock.to_civil()).ok()?.as_nanosecond())
    }

    /// For each live record: its window's start and end, and the start of the oldest window that it leaves open.
    pub fn place(&self, chunk: &mut Chunk) -> [Column; 3] {
        let (times, mut columns) = (self.instants(chunk), [const { Vec::new() }; 3]);
        for (at, time) in times.iter().enumerate() {
            let placed =
                time.map(Moment::to_nanos).and_then(|nanos| self.around(nanos).zip(self.around(nanos - self.late)));
            if placed.is_none() {
                chunk.fail(chunk.live[at], "the record has no time, so it is in no window".into());
            }
            let ((start, end), (horizon, _)) = placed.unwrap_or_default();
            columns.iter_mut().zip([start, end, horizon]).for_each(|(column, value)| column.push(Some(value)));
        }
        columns.map(|values| Column::new(self.ty(), values))
    }
}
