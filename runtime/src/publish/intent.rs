//! The record of a Write phase that is under way.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Recipe;
use crate::store::Change;
use crate::store::frame::{self, Older, Stored, Unread};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Intent {
    /// In the order of their commits.
    pub parts: Vec<Part>,
    /// The state to save once all have committed.
    pub changes: Vec<Change>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    pub recipe: Recipe,
    /// See [`super::Member::if_alone`].
    pub if_alone: Option<Vec<Change>>,
}

impl Stored for Intent {
    const VERSION: u32 = 2;

    /// Version 1 had a fixed place for each kind of participant. Each becomes version 1 of that kind's recipe.
    fn upgrade(older: Older) -> Result<Intent, Unread> {
        type Receipt = (String, String);
        type File = (PathBuf, PathBuf, String, Option<u64>);
        type Moves = Vec<(PathBuf, PathBuf)>;
        fn part(kind: &str, value: &impl Serialize) -> Result<Part, Unread> {
            let frame = frame::encode_as(1, value).map_err(|_| Unread::Damaged)?;
            Ok(Part { recipe: Recipe { kind: kind.to_owned(), frame }, if_alone: None })
        }

        let (receipt, files, moves, changes): (Option<Receipt>, Vec<File>, Moves, Vec<Change>) = older.read()?;
        let mut parts = Vec::new();
        if let Some(receipt) = &receipt {
            parts.push(part("database", receipt)?);
        }
        for file in &files {
            parts.push(part("file", file)?);
        }
        if !moves.is_empty() {
            parts.push(part("move", &moves)?);
        }
        Ok(Intent { parts, changes })
    }
}
