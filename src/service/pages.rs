//! A run's log and error rows, a page at a time.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Error;
use crate::history::{History, LogFilter, RunRecord, entry_json, time_json};

/// A page ends early once its rows take up this much.
const MOST_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
pub(super) struct Paging {
    /// The `next` of the page before.
    after: Option<String>,
    limit: Option<usize>,
}

impl Paging {
    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(100).clamp(1, 1000)
    }

    /// The two numbers of a cursor such as `4096.12`; the second may be left out.
    pub fn cursor(&self) -> Result<Option<(u64, usize)>, Error> {
        let parse = |text: &str| {
            text.split_once('.')
                .map_or(Some((text, "0")), Some)
                .and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?)))
        };
        self.after
            .as_deref()
            .map(|text| parse(text).ok_or_else(|| Error::usage("`after` must be the `next` of an earlier page")))
            .transpose()
    }
}

/// `next` is always given, so that a live run can be followed; `more` tells whether it has anything yet.
pub(super) fn log(history: &History, run: i64, paging: &Paging, filter: &LogFilter) -> Result<Value, Error> {
    let (mut frames, mut entries, mut damage, mut bytes) =
        (history.store.log(&history.app, run), Vec::new(), Vec::new(), 0);
    let (first_frame, shown_before) = paging.cursor()?.unwrap_or_default();
    frames.offset = first_frame;
    let (next, more) = 'page: loop {
        match frames.next() {
            None => break (frames.offset.to_string(), false),
            Some(Err(fault)) => damage.push(fault.message),
            Some(Ok(frame)) => {
                let (time, start) = (time_json(frame.time), frames.last_offset);
                // The frame that the cursor names may have been removed since.
                let skipped = if start == first_frame { shown_before } else { 0 };
                for (at, entry) in entry_json(&frame, &time, filter).enumerate().skip(skipped) {
                    if entries.len() == paging.limit() || bytes > MOST_BYTES {
                        break 'page (format!("{start}.{at}"), true);
                    }
                    bytes += entries.push_mut(json!(entry))["message"].as_str().map_or(0, str::len);
                }
            }
        }
    };
    Ok(json!({"entries": entries, "damage": damage, "trimmed": frames.has_skipped, "next": next, "more": more}))
}

pub(super) fn errors(
    history: &History,
    record: &RunRecord,
    paging: &Paging,
    filter: &LogFilter,
) -> Result<Value, Error> {
    let (mut rows, mut damage, mut bytes) = (Vec::new(), Vec::new(), 0);
    let is = |wanted: &Option<String>, name: &str| wanted.as_deref().is_none_or(|wanted| wanted == name);
    for (at, kept) in history.error_rows(record)?.enumerate().skip(paging.cursor()?.unwrap_or_default().0 as usize) {
        match kept {
            Err(fault) => damage.push(fault.message),
            Ok(kept) if !is(&filter.flow, &kept.row.flow) || !is(&filter.block, &kept.row.block) => {}
            Ok(_) if rows.len() == paging.limit() || bytes > MOST_BYTES => {
                return Ok(json!({"rows": rows, "damage": damage, "next": at.to_string(), "more": true}));
            }
            Ok(kept) => {
                bytes += kept.row.fields.len();
                rows.push(json!(kept.to_json()));
            }
        }
    }
    Ok(json!({"rows": rows, "damage": damage, "next": null, "more": false}))
}
