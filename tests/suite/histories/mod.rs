//! Seeded histories of runs, kills and changes.
