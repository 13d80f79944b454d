//! The token that the API and the console ask for: the one given, or else one that Weir makes and keeps.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use weir_runtime::OrFault;

use crate::Error;

const VARIABLE: &str = "WEIR_TOKEN";
const FILE_NAME: &str = "token";

/// The token in `file`, or else in the environment.
pub(crate) fn given(file: Option<&Path>) -> Result<Option<String>, Error> {
    if let Some(path) = file {
        let text = std::fs::read_to_string(path)
            .map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))?;
        return checked(&text, &path.display().to_string()).map(Some);
    }
    std::env::var_os(VARIABLE).map(|text| checked(&text.to_string_lossy(), VARIABLE)).transpose()
}

/// The token in the state folder, which is made on first use.
pub(crate) fn kept_in(folder: &Path) -> Result<String, Error> {
    let path = folder.join(FILE_NAME);
    let shown = path.display().to_string();
    if !path.exists() {
        make(folder, &path).or_fault(format_args!("cannot write {shown}"))?;
    }
    let doing = format!("cannot read {shown}");
    let file = File::open(&path).or_fault(&doing)?;
    let metadata = file.metadata().or_fault(&doing)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
        return Err(Error::usage(format!(
            "other users may know the token in {shown}, since the file is not private to this one; remove it, and Weir makes another"
        )));
    }
    checked(&io::read_to_string(file).or_fault(&doing)?, &shown)
}

/// The file appears whole and private. Of two services that start at once, both take the first one's.
fn make(folder: &Path, path: &Path) -> io::Result<()> {
    let mut random = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{:032x}", u128::from_le_bytes(random))?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

fn checked(text: &str, place: &str) -> Result<String, Error> {
    let token = text.trim();
    if token.is_empty() {
        return Err(Error::usage(format!(
            "{place} is empty; put a token in it, such as `openssl rand -hex 24` prints"
        )));
    }
    if !token.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
        return Err(Error::usage(format!("the token in {place} must be one line of ASCII, to fit in a header")));
    }
    Ok(token.to_owned())
}
