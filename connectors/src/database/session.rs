//! A flow's one link to a database, which its lookups and its transaction share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use weir_runtime::config::{Escape, Node, Placed, Setting};
use weir_runtime::{BindMode, Cancel, Discovery, Fault, OrFault, locked};

use super::connection::Database;
use super::engine::{Link, Outcome, TableInfo};
use super::sql::name_parts;
use super::transaction::Work;
use super::watch::Watch;

pub(super) struct Session {
    pub database: Arc<Database>,
    /// Whether it is a shard or a stream's worker, so that others like it may be writing the same tables.
    pub has_peers: bool,
    pub is_dry_run: bool,
    cancel: Cancel,
    pub state: Mutex<State>,
    pub watches: Mutex<Vec<Watch>>,
    /// Tables by the names that the app gives them; a missing one as the first block that makes it would.
    tables: Mutex<HashMap<String, (Arc<TableInfo>, bool)>>,
}

#[derive(Default)]
pub(super) struct State {
    pub link: Option<Box<dyn Link>>,
    pub work: Work,
}

/// A table that a block names.
pub(super) struct Named {
    pub name: String,
    pub shown: String,
    /// Whether a check can rely on what it holds now.
    pub is_within_reach: bool,
}

impl Session {
    /// The flow's session on the database that `node` names.
    pub fn bind(node: &Node, discovery: &mut Discovery) -> Option<Arc<Session>> {
        let (database, environment) = (
            discovery.connection::<Database>(&Placed::of_key(node, "connection")?, "a database")?,
            discovery.environment,
        );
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

    /// Says that the block uses a table, or with `None` the database at large. Returns whether that is within reach.
    pub fn note_access(&self, table: Option<&str>, writes: bool, discovery: &mut Discovery) -> bool {
        let (engine, environment) = (&self.database.engine, discovery.environment);
        let (whole, last_part) = (engine.identity(), table.and_then(|name| name_parts(name).pop()));
        let place = last_part.map_or(whole.clone(), |name| format!("{whole} {}", name.to_lowercase()));
        let is_changed =
            table.is_none() && environment.changed_earlier.iter().any(|changed| changed.starts_with(&whole));
        let is_settled = environment.is_settled(&place) && (environment.mode == BindMode::Run || !is_changed);
        discovery.note_access(place, engine.file().map(|file| file.display().to_string()), writes);
        is_settled && (environment.mode != BindMode::Offline || engine.file().is_some())
    }

    /// The `table` of a block.
    pub fn named(&self, node: &Node, writes: bool, discovery: &mut Discovery) -> Option<Named> {
        let name = discovery.template(node.get("table")?, Escape::None)?;
        let is_within_reach = self.note_access(Some(&name.value), writes, discovery);
        Some(Named {
            name: name.value,
            shown: format!("the table {} of {}", name.shown, self.database.name),
            is_within_reach,
        })
    }

    pub fn link<'a>(&self, link: &'a mut Option<Box<dyn Link>>, may_create: bool) -> Outcome<&'a mut dyn Link> {
        Ok(match link {
            Some(link) => &mut **link,
            none => &mut **none.insert(self.database.engine.connect(&self.cancel, may_create)?),
        })
    }

    /// Asks the database something.
    pub fn ask<T>(&self, ask: impl FnOnce(&mut dyn Link) -> Outcome<T>) -> Result<T, Fault> {
        self.link(&mut locked(&self.state).link, false)
            .and_then(ask)
            .or_fault(&self.database)
            .map_err(crate::database::engine::classified)
    }

    /// Whether an earlier block has found or planned the table.
    pub fn knows(&self, named: &Named) -> bool {
        locked(&self.tables).contains_key(&named.name)
    }

    /// A table, and whether it has yet to be made. `plan` gives what it would be, for a block that makes it.
    pub fn table(&self, named: &Named, plan: Option<&dyn Fn() -> TableInfo>) -> Result<(Arc<TableInfo>, bool), Fault> {
        if let Some(known) = locked(&self.tables).get(&named.name).filter(|(_, is_new)| !is_new || plan.is_none()) {
            return Ok(known.clone());
        }
        let has_no_file = plan.is_some() && self.database.engine.file().is_some_and(|file| !file.exists());
        let found = if has_no_file { None } else { self.ask(|link| link.table(&named.name))? };
        let table = match (found, plan) {
            (Some(table), _) => (Arc::new(table), false),
            (None, Some(plan)) => (Arc::new(plan()), true),
            (None, None) => return Err(Fault::new(format!("{} does not exist", named.shown))),
        };
        locked(&self.tables).insert(named.name.clone(), table.clone());
        Ok(table)
    }
}
