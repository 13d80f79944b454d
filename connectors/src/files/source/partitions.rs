//! Folders named `name=value`, which stand for a column of the files in them.

use std::path::Path;

use percent_encoding::percent_decode_str;
use weir_expr::same_name;

/// How Hive, Spark and Arrow name the folder of a null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone)]
pub(in crate::files) struct Partition {
    pub name: String,
    pub value: Option<String>,
}

/// Those of the folders that lead to a file. Of two with one name, the inner counts.
pub(super) fn of(file: &Path) -> Vec<Partition> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), String::from);
    let mut partitions: Vec<Partition> = Vec::new();
    for folder in file.parent().into_iter().flatten() {
        let Some((name, value)) = folder.to_str().and_then(|folder| folder.split_once('=')) else { continue };
        if name.is_empty() {
            continue;
        }
        let name = decoded(name);
        partitions.retain(|outer| !same_name(&outer.name, &name));
        let is_null = value.is_empty() || value == NULL;
        partitions.push(Partition { name, value: (!is_null).then(|| decoded(value)) });
    }
    partitions
}
