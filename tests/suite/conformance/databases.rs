//! The conformance suite for databases.
