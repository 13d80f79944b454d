//! How flows are run.

use weir_expr::Moment;

use crate::base::MemoryBudget;

/// None of these changes a result, but for `restart`, `force` and `clock`.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The number of lanes.
    pub threads: usize,
    pub chunk_bytes: usize,
    /// The bytes that a run may keep in memory. What does not fit goes to disk.
    pub memory: usize,
    /// Whether to ignore the checkpoint of a run that did not finish.
    pub restart: bool,
    /// Whether a replay goes ahead where it may do harm.
    pub force: bool,
    /// A fixed time for `Now()`.
    pub clock: Option<Moment>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            chunk_bytes: 256 << 10,
            memory: MemoryBudget::DEFAULT_BYTES,
            restart: false,
            force: false,
            clock: None,
        }
    }
}
