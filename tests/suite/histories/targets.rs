//! Reads which records a target has.

use super::api::Remote;
use super::app::Target;
use super::records::{Id, WEIGHT_BASE, note};
use crate::support::Sandbox;
use crate::support::database::Database;

pub struct Targets<'a> {
    pub sandbox: &'a Sandbox,
    pub remote: &'a Remote,
    /// What all the starts have printed.
    pub printed: &'a str,
}

impl Targets<'_> {
    /// Each record as often as the target has it. It is an error if a row is not whole.
    pub fn ids(&self, target: Target) -> Result<Vec<Id>, String> {
        let rows = match target {
            Target::Appended => return self.noted("appended.csv"),
            Target::ReplacedFile => return self.noted("replaced.csv"),
            Target::BatchedFile => return self.noted("batched.csv"),
            Target::Added => return self.noted("added.csv"),
            Target::Groups => return ids_in_totals(&self.column("groups.csv", "total")?),
            Target::Windows => return ids_in_totals(&self.select("first.db", "total", "windows")?),
            Target::PostedInBatches => return Ok(self.remote.batched.clone()),
            Target::Posted | Target::InsertedAs | Target::RowIds | Target::RemoteIds => {
                return Ok(self.given_ids(target)?.into_iter().map(|(id, _)| id).collect());
            }
            Target::Printed => {
                let ids = self.printed.lines().filter_map(|line| line.split_once(",record ")?.0.parse().ok());
                return Ok(ids.collect());
            }
            Target::Inserted => self.select("first.db", "id", "inserted")?,
            Target::BatchedTable => self.select("first.db", "id", "batched")?,
            Target::ReplacedTable => self.select("first.db", "id", "replaced")?,
            Target::Upserted => self.select("first.db", "id", "upserted")?,
            Target::SecondDatabase => self.select("second.db", "id", "inserted")?,
            Target::Duplicates => self.column("duplicates.csv", "id")?,
        };
        numbers(&rows)
    }

    /// Each record with the id that it was given, for the targets that give or store one.
    pub fn given_ids(&self, target: Target) -> Result<Vec<(Id, u32)>, String> {
        let column = |name| match target {
            Target::InsertedAs => self.select("first.db", name, "parents"),
            Target::RemoteIds => self.select("first.db", name, "remote_ids"),
            _ => self.column("row_ids.csv", name),
        };
        if target == Target::Posted {
            return Ok(self.remote.singles.clone());
        }
        Ok(numbers(&column("id")?)?.into_iter().zip(numbers(&column("given")?)?).collect())
    }

    /// The records that `errors.to` has published.
    pub fn error_ids(&self) -> Result<Vec<Id>, String> {
        numbers(&self.column("errors.csv", "id")?)
    }

    fn noted(&self, file: &str) -> Result<Vec<Id>, String> {
        let ids = numbers(&self.column(file, "id")?)?;
        if ids.iter().map(|id| note(*id)).ne(self.column(file, "note")?) {
            return Err(format!("a row is torn: {file} has {:?}", self.sandbox.read(file)));
        }
        Ok(ids)
    }

    fn column(&self, file: &str, name: &str) -> Result<Vec<String>, String> {
        let text = self.sandbox.read(file);
        let torn = || format!("a row is torn: {file} has {text:?}");
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let at = reader.headers().map_err(|_| torn())?.iter().position(|column| column == name).ok_or_else(torn)?;
        reader.records().map(|row| row.map(|row| row[at].to_owned()).map_err(|_| torn())).collect()
    }

    /// Empty if Weir has not made the table.
    fn select(&self, file: &str, column: &str, table: &str) -> Result<Vec<String>, String> {
        let database = Database(format!("sqlite:{}", self.sandbox.path(file).display()));
        match database.ask(&format!("select {column} from {table} order by rowid")) {
            Err(error) if error.to_string().contains("no such table") => Ok(Vec::new()),
            rows => rows.map_err(|error| format!("a table cannot be read: {table}: {error}")),
        }
    }
}

fn numbers<T: std::str::FromStr>(texts: &[String]) -> Result<Vec<T>, String> {
    texts.iter().map(|text| text.parse().map_err(|_| format!("a value is no number: {text:?}"))).collect()
}

fn ids_in_totals(totals: &[String]) -> Result<Vec<Id>, String> {
    let mut ids = Vec::new();
    for mut total in numbers::<u64>(totals)? {
        let mut id = 1;
        while total > 0 {
            ids.extend(std::iter::repeat_n(id, (total % WEIGHT_BASE) as usize));
            total /= WEIGHT_BASE;
            id += 1;
        }
    }
    Ok(ids)
}
