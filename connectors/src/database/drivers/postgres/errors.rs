//! What the server's errors mean.

use std::error::Error as _;

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, SqlState};
use weir_runtime::target::Refusal;

use super::casts::WOULD_CHANGE;
use crate::database::engine::{Conflict, Failure};

/// An error with its causes.
pub(super) fn chain(error: &Error) -> String {
    std::iter::successors(error.source(), |cause| (*cause).source())
        .fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

/// Whether an error is the row's doing, so that other rows may still go in.
fn is_the_rows(reported: &DbError) -> bool {
    let code = reported.code().code();
    match code {
        // A sequence has run out, or the rows are not in the format of their columns.
        "2200H" | "22P03" | "22P04" => false,
        // A view's check; and a trigger's own exception, or its query that finds no row or several.
        "44000" | "P0001" | "P0002" | "P0003" | "21000" => true,
        // A row-level policy, not a missing grant.
        "42501" => reported.routine() == Some("ExecWithCheckOptions"),
        // A value that is too large for an index or a page.
        "54000" if matches!(reported.file(), Some("indextuple.c" | "nbtutils.c" | "hio.c")) => true,
        "54000" if reported.message().starts_with("index row") => true,
        "42601" | "42704" | "42P01" | "54000" | "XX000" => is_from_a_types_parser(reported),
        // Bad data, a constraint, or a class that is left to applications.
        _ => {
            code.starts_with("22")
                || code.starts_with("23")
                || code.starts_with(|class| matches!(class, 'I'..='O' | 'Q'..='W' | 'Y' | 'Z'))
        }
    }
}

/// Some types report a bad value with the code of a bad statement. Unlike the message, the file is never translated.
fn is_from_a_types_parser(reported: &DbError) -> bool {
    let is_a_parser = |file: &str| {
        file.ends_with("_io.c")
            || ["tsquery", "tsvector", "jsonpath_", "segscan"].iter().any(|name| file.starts_with(name))
    };
    // An error with a position is about the statement's own text.
    reported.position().is_none() && reported.file().is_some_and(is_a_parser)
}

fn conflict_of(reported: &DbError) -> Option<Conflict> {
    match *reported.code() {
        SqlState::T_R_DEADLOCK_DETECTED => Some(Conflict::Deadlock),
        SqlState::T_R_SERIALIZATION_FAILURE => Some(Conflict::Serialization),
        _ => None,
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let Some(reported) = error.as_db_error() else { return Failure::fault(chain(&error)) };
        if let Some(conflict) = conflict_of(reported) {
            // Its words are in the server's language, so the code goes with them.
            return Failure::Conflict(conflict, format!("{} ({})", reported.message(), reported.code().code()));
        }
        let detail = reported
            .detail()
            .filter(|detail| !detail.starts_with("Failing row"))
            .map_or(String::new(), |detail| format!(" ({detail})"));
        let reason = match reported.message().split_once(WOULD_CHANGE) {
            Some((_, why)) => why.strip_suffix('"').unwrap_or(why).to_owned(),
            None => format!("{}{detail}", reported.message()),
        };
        if !is_the_rows(reported) {
            return Failure::fault(reason);
        }
        let line = reported.where_().and_then(|place| {
            place.rsplit_once("COPY ")?.1.split(", line ").nth(1)?.split([',', ':']).next()?.parse::<usize>().ok()
        });
        Failure::Refused(Refusal { at: line.and_then(|line| line.checked_sub(1)), reason })
    }
}
