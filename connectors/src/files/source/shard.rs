//! Which shard reads a file.

use std::path::Path;

use weir_runtime::RecordId;

/// The shard, of `shards`, for a file's path under the fixed part of its glob. It goes by the name and not by the place
/// in the list, which other shards change by moving files.
///
/// Files that are numbered in sequence are dealt out in rounds of one for each shard. A hash chooses where each round
/// starts, so that names with no number, or with numbers in steps, are spread too.
pub(super) fn of(path: &Path, shards: u64) -> u64 {
    let folder = path.parent().unwrap_or(path).to_string_lossy();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (before, number, after) = split_at_number(&name).unwrap_or((&name, 0, ""));
    let round = format!("{folder}/{before}\0{}\0{after}", number / shards);
    let start = u128::from_le_bytes(RecordId::of(round.as_bytes()).0) % u128::from(shards);
    ((start + u128::from(number)) % u128::from(shards)) as u64
}

/// A name's first number, with what comes before and after it.
fn split_at_number(name: &str) -> Option<(&str, u64, &str)> {
    let (before, rest) = name.split_at(name.find(|c: char| c.is_ascii_digit())?);
    let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    Some((before, digits.parse().ok()?, after))
}
