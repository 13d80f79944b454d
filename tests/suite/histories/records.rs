//! The records of a history, and the file, folder or table that they come in.

use std::collections::BTreeMap;

use super::app::Source;
use crate::support::Sandbox;

pub type Id = u32;

/// A record's weight is this to the power of its id, so a total tells how often each record is in it.
pub const WEIGHT_BASE: u64 = 4;
/// The weights of more would not fit an integer.
const MOST_RECORDS: usize = 30;
const RECORDS_IN_A_FILE: usize = 3;

#[derive(Clone, Copy)]
pub struct Record {
    pub id: Id,
    /// Its key, which a record that takes its place has too.
    slot: Id,
    /// What should be unique: its own id, or that of the record before.
    pub code: Id,
    /// Its turn in time.
    turn: Id,
}

impl Record {
    fn values(&self) -> [String; 7] {
        let Record { id, slot, code, turn } = *self;
        let at = format!("2024-01-01 {:02}:{:02}:00", turn * 25 / 60, turn * 25 % 60);
        let weight = WEIGHT_BASE.pow(id - 1);
        [id.to_string(), note(id), slot.to_string(), code.to_string(), (id % 2).to_string(), weight.to_string(), at]
    }
}

/// A second value for each row, by which a torn one shows.
pub fn note(id: Id) -> String {
    format!("record {id}.")
}

pub struct Records {
    source: Source,
    pub all: Vec<Record>,
    /// The records of each file, as it was last written.
    files: BTreeMap<String, Vec<Record>>,
    /// Rows that change together have one version.
    version: u32,
}

impl Records {
    pub fn new(source: Source, sandbox: &Sandbox) -> Records {
        if source.is_table() {
            let columns = "id integer, note text, slot integer primary key, code text, kind text, weight integer";
            execute(sandbox, "source.db", &format!("create table records ({columns}, at timestamp, version integer)"));
        }
        Records { source, all: Vec::new(), files: BTreeMap::new(), version: 0 }
    }

    pub fn has_room_for(&self, count: usize) -> bool {
        self.all.len() + count <= MOST_RECORDS
    }

    fn next_id(&self) -> Id {
        self.all.len() as Id + 1
    }

    /// The plain file's next records are a new file.
    pub fn begin_new_file(&mut self) {
        self.files.clear();
    }

    /// Adds records to the source. Returns their ids, and where they are.
    pub fn arrive(&mut self, sandbox: &Sandbox, count: usize, reuses_name: bool) -> (Vec<Id>, String) {
        let mut new = Vec::new();
        for nth in 0..count {
            let id = self.next_id();
            let code = if nth > 0 && id.is_multiple_of(3) { id - 1 } else { id };
            new.push(Record { id, slot: id, code, turn: id });
            self.all.push(new[nth]);
        }
        let mut names = Vec::new();
        match self.source {
            Source::File => {
                self.files.entry("in.csv".into()).or_default().extend(&new);
                names.push("in.csv".to_owned());
            }
            Source::DropFolder => {
                let mut free_name = self.files.keys().find(|name| reuses_name && !sandbox.has(name)).cloned();
                for some in new.chunks(RECORDS_IN_A_FILE) {
                    let name = free_name.take().unwrap_or(format!("inbox/{:02}.csv", some[0].id));
                    self.files.insert(name.clone(), some.to_vec());
                    names.push(name);
                }
            }
            Source::TableByVersion | Source::TableByTime => self.write_rows(sandbox, &new),
        }
        names.iter().for_each(|name| self.write_file(sandbox, name));
        let place = if names.is_empty() { "the table".into() } else { names.join(" and ") };
        (new.iter().map(|record| record.id).collect(), place)
    }

    /// The file that has this record, unless it has been moved.
    fn file_of(&self, sandbox: &Sandbox, id: Id) -> Option<String> {
        let mut present = self.files.iter().filter(|(name, _)| sandbox.has(name));
        present.find(|(_, records)| records.iter().any(|record| record.id == id)).map(|(name, _)| name.clone())
    }

    /// The records of the file that has this one.
    pub fn file_mates(&self, sandbox: &Sandbox, id: Id) -> Vec<Id> {
        self.file_of(sandbox, id).iter().flat_map(|name| &self.files[name]).map(|record| record.id).collect()
    }

    pub fn has_files(&self, sandbox: &Sandbox) -> bool {
        self.files.keys().any(|name| sandbox.has(name))
    }

    /// Puts a new record in the place of one that the source still has.
    pub fn change(&mut self, sandbox: &Sandbox, old: Id) -> Option<Id> {
        let id = self.next_id();
        let mut new = Record { id, code: id, ..self.all[old as usize - 1] };
        if self.source.is_table() {
            new.turn = id;
            self.write_rows(sandbox, &[new]);
        } else {
            let name = self.file_of(sandbox, old)?;
            *self.files.get_mut(&name)?.iter_mut().find(|record| record.id == old)? = new;
            self.write_file(sandbox, &name);
        }
        self.all.push(new);
        Some(id)
    }

    fn write_file(&self, sandbox: &Sandbox, name: &str) {
        let rows: String = self.files[name].iter().map(|record| record.values().join(",") + "\n").collect();
        sandbox.write(name, format!("id,note,slot,code,kind,weight,at\n{rows}"));
    }

    fn write_rows(&mut self, sandbox: &Sandbox, records: &[Record]) {
        self.version += 1;
        let row = |record: &Record| format!("('{}', {})", record.values().join("', '"), self.version);
        let rows: Vec<_> = records.iter().map(row).collect();
        execute(sandbox, "source.db", &format!("replace into records values {}", rows.join(", ")));
    }
}

pub fn execute(sandbox: &Sandbox, database: &str, sql: &str) {
    let database = rusqlite::Connection::open(sandbox.path(database)).unwrap();
    database.execute_batch(&format!("pragma synchronous = off; {sql}")).unwrap();
}
