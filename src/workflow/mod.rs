//! Workflows: their steps, the check of a whole app, and carrying steps out.

mod check;
mod command;
mod gateway;
mod runner;
mod steps;
mod task;

pub(crate) use check::{Checked, check};
pub(crate) use runner::{Ending, FAILURE_PATH, Progress, Runner};
pub(crate) use steps::{Fork, STEP_KEYS, STEPS, branches_of, kind_of, main_steps};
