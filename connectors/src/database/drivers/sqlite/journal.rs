//! The journal mode of the files that Weir makes. With a write-ahead log, a load locks no reader out.

use std::path::Path;

use rusqlite::Connection;

/// What `statfs` calls NFS, SMB, CIFS, SMB2, Ceph, 9P, Lustre and FUSE.
const NETWORK_FILE_SYSTEMS: [u32; 8] =
    [0x6969, 0x517B, 0xFF53_4D42, 0xFE53_4D42, 0x00C3_6400, 0x0102_1997, 0x0BD0_0BD0, 0x6573_5546];

/// Puts the file in WAL mode where that is safe. Returns `false` if another's lock was in the way.
pub(super) fn prefer_wal(database: &Connection, path: &Path) -> bool {
    // The log's index is shared memory, which two hosts cannot share.
    let is_local = rustix::fs::statfs(path).is_ok_and(|facts| !NETWORK_FILE_SYSTEMS.contains(&(facts.f_type as u32)));
    !is_local || database.pragma_update(None, "journal_mode", "WAL").is_ok()
}
