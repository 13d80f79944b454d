//! SQLite and PostgreSQL. What they share is written once, against the two traits in `engine`.

mod blocks;
mod commit;
mod connection;
mod creation;
mod discards;
mod engine;
mod execute;
mod finder;
mod fit;
mod key_check;
mod lacking;
mod net_change;
mod planning;
mod postgres;
mod rows;
mod session;
mod source;
mod sql;
mod sqlite;
mod statement;
mod sweep;
mod table;
mod transaction;
mod watch;

pub use net_change::{describe_mark, mark_at};
pub use statement::{check_statement, file_of, run_statement};
use weir_runtime::Registry;

pub(crate) fn register(registry: &mut Registry) {
    registry.connections.extend([&sqlite::CONNECTION, &postgres::CONNECTION]);
    registry.sources.extend([&source::TABLE, &source::SQL]);
    registry.participants.push(&commit::KIND);
    registry.targets.push(&table::KIND);
    registry.blocks.extend([&blocks::INSERT, &blocks::UPDATE, &blocks::UPSERT, &blocks::DELETE, &execute::BLOCK]);
}
