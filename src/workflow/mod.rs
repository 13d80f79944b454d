//! Workflows: their steps, the check of a whole app, and running steps.

mod check;
mod command;
mod flow;
mod gateway;
mod runner;
mod steps;
mod task;

pub(crate) use check::{CheckResult, check};
pub(crate) use runner::{FAILURE_PATH, Progress, Runner, WorkflowStop};
pub(crate) use steps::{STEPS, Step, StepCommon, StepList};
