//! The app that a history runs: one source, and some targets with places to stop between them.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::events::TrapKind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    File,
    DropFolder,
    TableByVersion,
    TableByTime,
}

impl Source {
    pub fn is_table(self) -> bool {
        matches!(self, Source::TableByVersion | Source::TableByTime)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Commit {
    Records(u32),
    EachFile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// The file that a second app appends to as well.
    Appended,
    ReplacedFile,
    BatchedFile,
    Printed,
    Inserted,
    BatchedTable,
    ReplacedTable,
    Upserted,
    SecondDatabase,
    InsertedAs,
    /// Stores the ids that `InsertedAs` was given.
    RowIds,
    Posted,
    /// Stores the ids that `Posted` was given.
    RemoteIds,
    PostedInBatches,
    Groups,
    Windows,
    /// Takes the records whose key is not unique, which go no further.
    Duplicates,
    /// Only an edit adds it.
    Added,
}

impl Target {
    pub fn is_replaced(self) -> bool {
        matches!(self, Target::ReplacedFile | Target::ReplacedTable)
    }

    pub fn is_batched(self) -> bool {
        matches!(self, Target::BatchedFile | Target::BatchedTable | Target::PostedInBatches)
    }

    pub fn is_aggregate(self) -> bool {
        matches!(self, Target::Groups | Target::Windows)
    }

    pub fn is_remote(self) -> bool {
        matches!(self, Target::Posted | Target::PostedInBatches)
    }

    /// The target whose ids it stores.
    pub fn parent(self) -> Option<Target> {
        match self {
            Target::RowIds => Some(Target::InsertedAs),
            Target::RemoteIds => Some(Target::Posted),
            _ => None,
        }
    }
}

/// Targets that are chosen together. Those listed twice are the likelier.
const CHOICES: &[&[Target]] = &[
    &[Target::Appended],
    &[Target::Appended],
    &[Target::Appended],
    &[Target::ReplacedFile],
    &[Target::ReplacedFile],
    &[Target::BatchedFile],
    &[Target::BatchedFile],
    &[Target::Printed],
    &[Target::Inserted],
    &[Target::Inserted],
    &[Target::BatchedTable],
    &[Target::ReplacedTable],
    &[Target::Upserted],
    &[Target::SecondDatabase],
    &[Target::SecondDatabase],
    &[Target::InsertedAs, Target::RowIds],
    &[Target::Posted, Target::RemoteIds],
    &[Target::Posted, Target::RemoteIds],
    &[Target::PostedInBatches],
    &[Target::Groups],
    &[Target::Windows],
    &[Target::Duplicates],
];

#[derive(Clone, Debug, PartialEq)]
pub struct App {
    pub source: Source,
    pub commit: Option<Commit>,
    pub targets: Vec<Target>,
    pub batch: u32,
    pub concurrency: u32,
    /// `None` is no limit.
    pub tolerance: Option<u32>,
    pub publishes_errors: bool,
    pub retries: bool,
    /// How many blocks that do nothing come first.
    pub idle_blocks: usize,
}

impl App {
    pub fn random(random: &mut Rng) -> App {
        let sources = [Source::File, Source::DropFolder, Source::TableByVersion, Source::TableByTime];
        let mut app = App {
            source: sources[[0, 0, 1, 1, 2, 3][random.usize(..6)]],
            commit: None,
            targets: Vec::new(),
            batch: random.u32(2..=4),
            concurrency: if random.bool() { 1 } else { 4 },
            tolerance: [Some(0), Some(1), None, None][random.usize(..4)],
            publishes_errors: random.u8(..3) == 0,
            retries: random.u8(..4) == 0,
            idle_blocks: 0,
        };
        if random.bool() {
            let by_file = app.source == Source::DropFolder && random.bool();
            app.commit = Some(if by_file { Commit::EachFile } else { Commit::Records(random.u32(1..=3)) });
        }
        let wanted = random.usize(2..=5);
        while app.targets.len() < wanted {
            let mut larger = app.clone();
            larger.targets.extend(CHOICES[random.usize(..CHOICES.len())]);
            if larger.is_valid() {
                app = larger;
            }
        }
        app
    }

    pub fn has(&self, target: Target) -> bool {
        self.targets.contains(&target)
    }

    pub fn has_any(&self, is_such: fn(Target) -> bool) -> bool {
        self.targets.iter().copied().any(is_such)
    }

    /// Whether `weir check` would pass it.
    pub fn is_valid(&self) -> bool {
        let is_in_order = self.targets.iter().enumerate().all(|(at, target)| {
            let earlier = &self.targets[..at];
            !earlier.contains(target) && target.parent().is_none_or(|parent| earlier.contains(&parent))
        });
        let may_replace_table = self.commit.is_none() && !self.source.is_table();
        is_in_order && !self.targets.is_empty() && (may_replace_table || !self.has(Target::ReplacedTable))
    }

    /// `traps` are the places at which some start of the history stops. `traps.csv` says at which record, since a
    /// checkpoint is refused under other params.
    pub fn text(&self, api: &str, traps: &BTreeSet<(usize, TrapKind)>) -> String {
        let mut lines = vec![
            format!(
                "connections: {{from: 'sqlite:source.db', db: 'sqlite:first.db', db2: 'sqlite:second.db', api: '{api}'}}"
            ),
            "flows:\n  load:".into(),
            format!("    query: {}", self.query()),
        ];
        match self.commit {
            Some(Commit::Records(count)) => lines.push(format!("    commit: {{every: {count}}}")),
            Some(Commit::EachFile) => lines.push("    commit: {every: file}".into()),
            None => {}
        }
        match self.tolerance {
            Some(0) => {}
            Some(count) => lines.push(format!("    tolerance: {{errors: {count}}}")),
            None => lines.push("    tolerance: {errors: unlimited}".into()),
        }
        if self.publishes_errors {
            lines.push("    errors: {to: {file: errors.csv, append: true}}".into());
        }
        lines.push("    for_each:".into());
        lines.extend(self.blocks(traps).iter().map(|block| format!("      - {block}")));
        if self.retries {
            lines.push("workflow: [{run: load, retry: {times: 1, wait: 1ms}}]".into());
        }
        lines.join("\n") + "\n"
    }

    fn query(&self) -> String {
        let source = match self.source {
            Source::File => "file: in.csv",
            Source::DropFolder => "file: 'inbox/*.csv', move_to: done, if_none: skip",
            Source::TableByVersion => "connection: from, table: records, net_change: {field: version}",
            Source::TableByTime => "connection: from, table: records, net_change: {field: at, lookback: 1h}",
        };
        format!("{{{source}, types: {{id: int, slot: int, weight: int, at: timestamp}}}}")
    }

    fn blocks(&self, traps: &BTreeSet<(usize, TrapKind)>) -> Vec<String> {
        let mut blocks: Vec<String> = vec!["filter: id > 0".into(); self.idle_blocks];
        if !traps.is_empty() {
            blocks.push("lookup: {as: trap, file: traps.csv, match: {id: id}}".into());
        }
        for place in 0..=self.targets.len() {
            for (own, kind) in traps.iter().filter(|(own, _)| self.place(*own) == place) {
                let name = kind.name_at(*own);
                blocks.extend(kind.block().map(|block| format!("{{if: 'trap.name == \"{name}\"', then: [{block}]}}")));
            }
            blocks.extend(self.targets.get(place).map(|target| self.block(*target)));
        }
        blocks
    }

    /// How many targets come before a trap's place.
    pub fn place(&self, wanted: usize) -> usize {
        wanted.min(self.targets.len())
    }

    fn block(&self, target: Target) -> String {
        let App { batch, concurrency, .. } = self;
        let total = "fields: {total: {sum: weight}}";
        match target {
            Target::Appended => "write: {file: appended.csv, append: true, fields: [id, note]}".into(),
            Target::ReplacedFile => "write: {file: replaced.csv, fields: [id, note]}".into(),
            Target::BatchedFile => {
                format!("write: {{file: batched.csv, append: true, batch: {batch}, fields: [id, note]}}")
            }
            Target::Added => "write: {file: added.csv, append: true, fields: [id, note]}".into(),
            Target::Printed => "write: {file: '-', fields: [id, note]}".into(),
            Target::Inserted => "insert: {connection: db, table: inserted, fields: [id]}".into(),
            Target::BatchedTable => format!("insert: {{connection: db, table: batched, batch: {batch}, fields: [id]}}"),
            Target::ReplacedTable => "insert: {connection: db, table: replaced, replace: true, fields: [id]}".into(),
            Target::Upserted => "upsert: {connection: db, table: upserted, key: [slot], fields: [id]}".into(),
            Target::SecondDatabase => "insert: {connection: db2, table: inserted, fields: [id]}".into(),
            Target::InsertedAs => "insert: {connection: db, table: parents, as: parent, fields: [id]}".into(),
            Target::RowIds => "write: {file: row_ids.csv, append: true, fields: {id: id, given: parent.given}}".into(),
            Target::Posted => {
                format!("request: {{connection: api, post: /one, fields: [id], as: reply, concurrency: {concurrency}}}")
            }
            Target::RemoteIds => {
                "insert: {connection: db, table: remote_ids, fields: {id: id, given: Int(reply.body.given)}}".into()
            }
            Target::PostedInBatches => {
                format!("request: {{connection: api, post: /many, fields: [id], batch: {batch}}}")
            }
            Target::Groups => {
                format!("aggregate: {{by: [kind], {total}, do: [write: {{file: groups.csv, append: true}}]}}")
            }
            Target::Windows => format!(
                "aggregate: {{window: {{field: at, every: 1h}}, {total}, do: [insert: {{connection: db, table: windows}}]}}"
            ),
            Target::Duplicates => "exception: {unique: [code], to: {file: duplicates.csv, append: true}}".into(),
        }
    }
}

/// A second app, which appends to the first one's file.
pub const OTHER_APP: &str = "flows:
  load:
    query: {file: 'others/*.csv', move_to: others_done, if_none: skip}
    for_each: [write: {file: appended.csv, append: true}]
";
