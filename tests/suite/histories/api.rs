//! The remote system: it makes a new object for every record that is POSTed, and gives it an id.

use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::records::Id;
use crate::support::mock::{Mock, reply};
use crate::support::web::Message;

#[derive(Default)]
pub struct Remote {
    /// Part of every path, so that a late call from a killed process does not count for the next history.
    history: u64,
    /// Each record that came alone, with the id that it was given.
    pub singles: Vec<(Id, u32)>,
    pub batched: Vec<Id>,
    /// The records whose answer was lost.
    pub unanswered: Vec<Id>,
    pub to_refuse: Vec<Id>,
    pub to_leave_unanswered: Vec<Id>,
    /// Whether the next `GET /gate` is a fault.
    pub is_gate_closed: bool,
}

/// Serves one history after another.
pub struct Api {
    mock: Mock,
    remote: Arc<Mutex<Remote>>,
}

impl Api {
    pub fn start() -> Api {
        let remote = Arc::new(Mutex::new(Remote::default()));
        let shared = remote.clone();
        Api { mock: Mock::start(move |request, _| shared.lock().unwrap().answer(request)), remote }
    }

    /// Forgets the last history, and returns the URL for the next.
    pub fn reset(&self) -> String {
        let mut remote = self.remote();
        *remote = Remote { history: remote.history + 1, ..Remote::default() };
        format!("{}/{}", self.mock.url, remote.history)
    }

    pub fn remote(&self) -> MutexGuard<'_, Remote> {
        self.remote.lock().unwrap()
    }
}

impl Remote {
    fn answer(&mut self, request: &Message) -> String {
        let path = request.target().strip_prefix(&format!("/{}/", self.history));
        let id_of = |record: &Value| record["id"].as_u64().unwrap_or(0) as Id;
        match (path, serde_json::from_str::<Value>(&request.body)) {
            (Some("gate"), _) => reply(if std::mem::take(&mut self.is_gate_closed) { 403 } else { 200 }, "", "{}"),
            (Some("one"), Ok(record)) if self.to_refuse.contains(&id_of(&record)) => reply(422, "", "\"trapped\""),
            (Some("one"), Ok(record)) => {
                let given = 1000 + self.singles.len() as u32;
                self.singles.push((id_of(&record), given));
                self.confirm(&[id_of(&record)], json!({"given": given}))
            }
            (Some("many"), Ok(Value::Array(records))) => {
                let ids: Vec<_> = records.iter().map(id_of).collect();
                self.batched.extend(&ids);
                self.confirm(&ids, json!({}))
            }
            _ => reply(400, "", "{}"),
        }
    }

    fn confirm(&mut self, ids: &[Id], body: Value) -> String {
        if ids.iter().any(|id| self.to_leave_unanswered.contains(id)) {
            self.unanswered.extend(ids);
            return String::new();
        }
        reply(201, "", body)
    }
}
