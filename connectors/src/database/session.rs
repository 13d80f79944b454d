//! A flow's one connection to a database, which its lookups and its transaction share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use weir_runtime::config::{Escape, Placed, Template};
use weir_runtime::{BindMode, Cancel, Discovery, Fault, locked, settings};

use super::engine::{Database, DbConnection, DbResult, Engine, TableInfo};
use super::sql::name_parts;
use super::transaction::TransactionState;
use super::watch::Watch;

settings! {
    pub(super) struct TableChoice {
        /// The database, from `connections`.
        pub connection: Placed<String>,
        /// The table, as `name` or `schema.name`.
        pub table: Template,
    }
}

pub(super) struct Session {
    pub database: Arc<Database>,
    /// Whether it is a shard or a stream's worker, so that others like it may be writing the same tables.
    pub has_peers: bool,
    pub is_dry_run: bool,
    cancel: Cancel,
    /// It is locked before `watches`.
    pub state: Mutex<SessionState>,
    pub watches: Mutex<Vec<Watch>>,
    /// By the names that the app gives them.
    tables: Mutex<HashMap<String, KnownTable>>,
}

#[derive(Default)]
pub(super) struct SessionState {
    pub connection: Option<Box<dyn DbConnection>>,
    pub transaction: TransactionState,
}

/// A table that a block names.
pub(super) struct TableName {
    pub name: String,
    pub shown: String,
    /// Whether a check can rely on what it holds now.
    pub is_within_reach: bool,
}

#[derive(Clone)]
pub(super) struct KnownTable {
    pub table: Arc<TableInfo>,
    /// Whether it has yet to be made, and is described as the blocks so far would make it.
    pub is_new: bool,
}

impl Session {
    /// The flow's session on the database of that name.
    pub fn discover(name: &Placed<String>, discovery: &mut Discovery) -> Option<Arc<Session>> {
        let database = discovery.connection::<Database>(name, "a database")?;
        let environment = discovery.environment;
        let has_peers = environment.shard.is_some() || discovery.is_endless();
        Some(discovery.resource(&database.engine.identity(), || Session {
            database: database.clone(),
            has_peers,
            is_dry_run: environment.dry_run,
            cancel: environment.cancel.clone(),
            state: Mutex::default(),
            watches: Mutex::default(),
            tables: Mutex::default(),
        }))
    }

    pub fn engine(&self) -> &dyn Engine {
        &*self.database.engine
    }

    /// Says that the block uses a table, or with `None` the database at large. Returns whether that is within reach.
    pub fn note_access(&self, table: Option<&str>, writes: bool, discovery: &mut Discovery) -> bool {
        let environment = discovery.environment;
        let whole = self.engine().identity();
        let place = match table.and_then(|name| name_parts(name).pop()) {
            Some(name) => format!("{whole} {}", name.to_lowercase()),
            None => whole.clone(),
        };
        let is_changed =
            table.is_none() && environment.changed_earlier.iter().any(|changed| changed.starts_with(&whole));
        let is_settled = environment.is_settled(&place) && (environment.mode == BindMode::Run || !is_changed);
        discovery.note_access(place, self.engine().locked_file(), writes);
        is_settled && (environment.mode != BindMode::Offline || self.engine().capabilities().is_local)
    }

    /// Fills in the `table` of a block, and says that the block uses it.
    pub fn named(&self, table: &Template, writes: bool, discovery: &mut Discovery) -> Option<TableName> {
        let name = discovery.template(table, Escape::None)?;
        let is_within_reach = self.note_access(Some(&name.value), writes, discovery);
        let shown = format!("the table {} of {}", name.shown, self.database.name);
        Some(TableName { name: name.value, shown, is_within_reach })
    }

    /// The connection in `slot`, which is opened at its first use.
    pub fn connected<'a>(
        &self,
        slot: &'a mut Option<Box<dyn DbConnection>>,
        may_create: bool,
    ) -> DbResult<&'a mut dyn DbConnection> {
        Ok(match slot {
            Some(connection) => &mut **connection,
            none => &mut **none.insert(self.engine().connect(&self.cancel, may_create)?),
        })
    }

    /// Reads from the database, in the flow's transaction if that has begun.
    pub fn read<T>(&self, read: impl FnOnce(&mut dyn DbConnection) -> DbResult<T>) -> Result<T, Fault> {
        self.database.or_fault(self.connected(&mut locked(&self.state).connection, false).and_then(read))
    }

    /// A table that exists, or that an earlier block makes.
    pub fn table(&self, named: &TableName) -> Result<KnownTable, Fault> {
        self.find_table(named)?.ok_or_else(|| Fault::new(format!("{} does not exist", named.shown)))
    }

    /// For a block that makes its table if that is missing. `plan` is given the table as earlier blocks would make it.
    pub fn table_or_plan(
        &self,
        named: &TableName,
        plan: impl FnOnce(Option<&TableInfo>) -> TableInfo,
    ) -> Result<KnownTable, Fault> {
        let found = if self.engine().is_missing() { self.known_table(named) } else { self.find_table(named)? };
        let planned = match found {
            Some(known) if !known.is_new => return Ok(known),
            Some(earlier) => plan(Some(&earlier.table)),
            None => plan(None),
        };
        Ok(self.remember(named, planned, true))
    }

    fn known_table(&self, named: &TableName) -> Option<KnownTable> {
        locked(&self.tables).get(&named.name).cloned()
    }

    fn find_table(&self, named: &TableName) -> Result<Option<KnownTable>, Fault> {
        if let Some(known) = self.known_table(named) {
            return Ok(Some(known));
        }
        let Some(table) = self.read(|connection| connection.table(&named.name))? else { return Ok(None) };
        Ok(Some(self.remember(named, table, false)))
    }

    fn remember(&self, named: &TableName, table: TableInfo, is_new: bool) -> KnownTable {
        let known = KnownTable { table: Arc::new(table), is_new };
        locked(&self.tables).insert(named.name.clone(), known.clone());
        known
    }
}
