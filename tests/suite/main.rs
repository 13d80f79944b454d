//! The integration tests, linked as one program. `scripts/test` installs the servers that they start.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by a panic")]

#[path = "../support/mod.rs"]
mod support;

mod authoring;
mod cases;
mod console;
mod crashes;
mod docs;
mod drop_folders;
mod examples;
mod faults;
mod formats;
mod fuzz;
mod http;
mod model;
mod postgres;
mod repair;
mod service;
mod stops;
mod streams;
