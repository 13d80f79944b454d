//! Choosing entries of a batch log.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use weir_expr::Level;
use weir_runtime::store::{Entry, LogFrame};

/// Which entries to show.
#[derive(Clone, Default, Deserialize, clap::Args, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct LogFilter {
    /// Only this level: info, warning or error
    #[arg(long, value_parser = level)]
    #[param(value_type = Option<String>)]
    pub level: Option<Level>,
    /// Only this flow
    #[arg(long)]
    pub flow: Option<String>,
    /// Only the block with this label
    #[arg(long)]
    pub block: Option<String>,
    /// Only messages that hold this text
    #[arg(long)]
    pub contains: Option<String>,
}

fn level(name: &str) -> Result<Level, &'static str> {
    Level::ALL.into_iter().find(|level| level.name() == name).ok_or("the levels are info, warning and error")
}

impl LogFilter {
    pub fn keeps(&self, entry: &Entry) -> bool {
        let is = |wanted: &Option<String>, name: Option<&str>| wanted.is_none() || wanted.as_deref() == name;
        self.level.is_none_or(|level| level == entry.level)
            && is(&self.flow, entry.flow)
            && is(&self.block, entry.block)
            && self.contains.as_ref().is_none_or(|text| entry.message.contains(text))
    }
}

/// An entry with its time, which is that of its frame.
#[derive(Serialize, ToSchema)]
#[schema(as = Entry)]
pub(crate) struct EntryJson<'a> {
    #[schema(value_type = String)]
    level: Level,
    flow: Option<&'a str>,
    block: Option<&'a str>,
    record: Option<u64>,
    pub message: &'a str,
    #[schema(value_type = String)]
    time: &'a serde_json::Value,
}

/// Gives each entry of a frame the form that `--json` prints.
pub(crate) fn entry_json<'a>(
    frame: &'a LogFrame,
    time: &'a serde_json::Value,
    filter: &'a LogFilter,
) -> impl Iterator<Item = EntryJson<'a>> {
    frame.entries().filter(|entry| filter.keeps(entry)).map(move |entry| {
        let Entry { level, flow, block, record, message } = entry;
        EntryJson { level, flow, block, record, message, time }
    })
}
