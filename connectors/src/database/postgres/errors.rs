//! What the server's errors mean.

use std::error::Error as _;

use tokio_postgres::Error;
use weir_runtime::target::Refusal;

use crate::database::engine::Failure;

/// An error with its causes.
pub(super) fn chain(error: &Error) -> String {
    std::iter::successors(error.source(), |cause| (*cause).source())
        .fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

/// Only SQLSTATE classes 22 and 23, a view's check, a trigger's own exception or class, and a value too large for an
/// index are the row's doing.
impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let Some(said) = error.as_db_error() else { return Failure::Fault(chain(&error)) };
        if let Some(conflict) = super::conflict::failure(said) {
            return conflict;
        }
        let detail = said
            .detail()
            .filter(|detail| !detail.starts_with("Failing row"))
            .map_or(String::new(), |detail| format!(" ({detail})"));
        let (reason, code) = (format!("{}{detail}", said.message()), said.code().code());
        if !(code.starts_with("22")
            || code.starts_with("23")
            || ["44000", "P0001"].contains(&code)
            || code.starts_with(|class| matches!(class, 'I'..='O' | 'Q'..='W' | 'Y' | 'Z'))
            || (code == "54000" && reason.starts_with("index row")))
        {
            return Failure::Fault(reason);
        }
        let line = said.where_().and_then(|place| {
            place.rsplit_once("COPY ")?.1.split(", line ").nth(1)?.split([',', ':']).next()?.parse::<usize>().ok()
        });
        Failure::Refused(Refusal { at: line.and_then(|line| line.checked_sub(1)), reason })
    }
}
