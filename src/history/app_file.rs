//! Which app file a name in the store belongs to, so that two apps never share state by chance.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use weir_runtime::store::frame::Stored;
use weir_runtime::store::{Change, Kind};
use weir_runtime::{Cause, Fault};

use super::History;
use crate::App;

#[derive(PartialEq, Serialize, Deserialize)]
struct AppFile {
    /// From the folder that holds the state folder, if it is in there, so that the two can move together.
    path: PathBuf,
    checksum: u32,
}

impl Stored for AppFile {
    const VERSION: u32 = 1;
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

impl History {
    fn base(&self) -> PathBuf {
        let folder = std::path::absolute(self.store.folder()).unwrap_or_default();
        folder.parent().unwrap_or(&folder).to_owned()
    }

    fn file_of(&self, app: &App) -> AppFile {
        let path = app.folder.join(app.path.file_name().unwrap_or_default());
        let path = path.strip_prefix(self.base()).unwrap_or(&path).to_owned();
        AppFile { path, checksum: crc32fast::hash(app.text.as_bytes()) }
    }

    /// Refuses an app file whose name in the store is another's, or whose state lies under another name.
    pub fn check_owner(&self, app: &App) -> Result<(), Fault> {
        let own = self.file_of(app);
        let Some(saved) = self.state_store("").get::<AppFile>(Kind::AppFile, "")? else {
            return self.check_renamed(app, &own);
        };
        let theirs = self.base().join(&saved.path);
        let has_moved =
            !theirs.exists() && (saved.checksum == own.checksum || saved.path.parent() == own.path.parent());
        if has_moved || is_same_file(&theirs, &self.base().join(&own.path)) {
            return Ok(());
        }
        Err(Fault::of(
            Cause::App,
            format!(
                "the history and saved state of `{}` in {} belong to {}; give this app a `name` of its own, or, if it is \
             the same app in a new position, run `weir state {} --adopt`",
                self.app,
                self.store.folder().display(),
                theirs.display(),
                app.path.display()
            ),
        ))
    }

    /// For a name that is new to the store.
    fn check_renamed(&self, app: &App, own: &AppFile) -> Result<(), Fault> {
        for name in self.store.apps_with(Kind::AppFile)? {
            let other = History { app: name, ..self.clone() };
            let Some(saved) = other.state_store("").get::<AppFile>(Kind::AppFile, "")? else { continue };
            let was_beside = saved.path.parent() == own.path.parent() && !self.base().join(&saved.path).exists();
            if saved.path != own.path && !was_beside {
                continue;
            }
            for (flow, _) in app.flows() {
                if other.state_store(flow).has_any(&Kind::GONE_ON_FROM)? {
                    return Err(Fault::of(
                        Cause::App,
                        format!(
                            "`{}` has no saved state, and its flow `{flow}` has some under the app `{old}`. If the app was \
                         renamed, `weir state {file} --adopt-app {old}` takes that over; if it is a new one, run \
                         `weir state {file} --adopt`",
                            self.app,
                            old = other.app,
                            file = app.path.display()
                        ),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Records that the name is this file's.
    pub fn set_owner(&self, app: &App) -> Result<(), Fault> {
        let own = self.file_of(app);
        let state_store = self.state_store("");
        if state_store.get::<AppFile>(Kind::AppFile, "")?.as_ref() == Some(&own) {
            return Ok(());
        }
        state_store.change(&[Change::save(Kind::AppFile, "", &own)?], false)
    }
}
