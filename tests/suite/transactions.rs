//! Databases between runs and beside other writers.
