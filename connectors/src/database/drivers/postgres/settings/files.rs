//! libpq's service files and password file.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::keywords::variable;

/// A file in the user's home folder, if it is there.
pub(in crate::database::drivers::postgres) fn at_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name)).filter(|path| path.exists())
}

/// The keywords of a service, from the user's file or else the system's.
pub(super) fn service(name: &str) -> Result<Vec<(String, String)>, String> {
    let own = variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| at_home(".pg_service.conf"));
    let folders = variable("PGSYSCONFDIR")
        .map_or_else(|| vec!["/etc/postgresql-common".into(), "/etc/sysconfig/pgsql".into()], |folder| vec![folder]);
    let shared = folders.iter().map(|folder| Path::new(folder).join("pg_service.conf")).filter(|path| path.exists());
    let heading = format!("[{name}]");
    for path in own.into_iter().chain(shared) {
        let text =
            std::fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        if !lines.any(|line| line.starts_with(&heading)) {
            continue;
        }
        let pair = |line: &str| match line.split_once('=') {
            Some((keyword, value)) => Ok((keyword.to_owned(), value.to_owned())),
            None => Err(format!("in {}, a line of {heading} is not `keyword=value`", path.display())),
        };
        return lines.take_while(|line| !line.starts_with('[')).map(pair).collect();
    }
    Err(format!("no service file has {heading}; add it to ~/.pg_service.conf, or name its file with PGSERVICEFILE"))
}

/// The lines of a password file, each as host, port, database, user and password.
#[derive(Default)]
pub(super) struct PasswordFile {
    lines: Vec<Vec<String>>,
    /// Why a file that is there is not used.
    pub ignored: Option<String>,
}

impl PasswordFile {
    pub fn read(path: &Path) -> PasswordFile {
        let ignored = |why: String| PasswordFile {
            lines: Vec::new(),
            ignored: Some(format!("the password file {} is ignored: {why}", path.display())),
        };
        let Ok(metadata) = path.metadata() else { return PasswordFile::default() };
        if !metadata.is_file() {
            return ignored("it is not a plain file".into());
        }
        if metadata.permissions().mode() & 0o077 != 0 {
            return ignored("others have access to it, which `chmod 600` ends".into());
        }
        match std::fs::read(path) {
            Ok(bytes) => {
                let text = String::from_utf8_lossy(&bytes);
                let lines = text.lines().filter(|line| !line.starts_with('#')).map(fields).collect();
                PasswordFile { lines, ignored: None }
            }
            Err(error) => ignored(error.to_string()),
        }
    }

    /// The password of the first line that matches.
    pub fn find(&self, login: [&str; 4]) -> Option<&str> {
        let matches = |line: &&Vec<String>| line.iter().zip(login).all(|(field, own)| field == "*" || field == own);
        self.lines.iter().filter(matches).find_map(|line| line.get(4)).map(String::as_str)
    }
}

fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
