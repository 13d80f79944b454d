//! What `dedupe` and `exception` save at a checkpoint. One `exception` may have segments of both kinds.

use serde::{Deserialize, Serialize};
use weir_runtime::store::frame::{Older, Stored, Unread};

use crate::seen_keys::SavedKeys;
use crate::similar::SavedText;

#[derive(Serialize, Deserialize)]
pub(crate) enum Remembered {
    Keys(SavedKeys),
    Texts(Vec<SavedText>),
}

impl Stored for Remembered {
    const VERSION: u32 = 2;

    fn upgrade(older: Older) -> Result<Remembered, Unread> {
        older.read().map(Remembered::Keys)
    }
}
