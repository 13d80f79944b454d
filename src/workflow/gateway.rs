//! Exclusive and inclusive gateways.

use weir_connectors::database::file_of;
use weir_expr::{Level, Type, Value};
use weir_runtime::{BindMode, Branch, fork_and_join, locked};

use super::runner::{Runner, WorkflowStop};
use super::steps::{Gateway, Step, Work, flattened};
use crate::history::TakenBranches;

/// A file that a branch uses. A flow counts as one, since it cannot run twice at once.
struct FileUse {
    file: String,
    writes: bool,
}

/// Whether one branch writes a file that the other uses.
fn conflict(first: &[FileUse], second: &[FileUse]) -> bool {
    first.iter().any(|one| second.iter().any(|other| one.file == other.file && (one.writes || other.writes)))
}

impl Runner {
    /// Runs the branches at once, but each after the earlier ones that it conflicts with.
    pub(super) fn gateway(&self, step: &Step, gateway: &Gateway, path: &str) -> Result<(), WorkflowStop> {
        let taken = self.branches_to_take(step, gateway, path)?;
        let mut branches = Vec::new();
        let mut earlier_uses: Vec<Vec<FileUse>> = Vec::new();
        for &at in &taken {
            let steps = gateway.branches[at].steps().to_vec();
            let uses = if taken.len() > 1 { self.files_used(&steps) } else { Vec::new() };
            let after = (0..earlier_uses.len()).filter(|&earlier| conflict(&earlier_uses[earlier], &uses)).collect();
            earlier_uses.push(uses);
            let runner = self.clone();
            let path = format!("{path}.{}.", at + 1);
            branches.push(Branch { after, work: Box::new(move || runner.steps(&steps, &path)) });
        }
        fork_and_join(branches)
    }

    /// A resumed run goes on in the branches that were taken, whatever their conditions say by now.
    fn branches_to_take(&self, step: &Step, gateway: &Gateway, path: &str) -> Result<Vec<usize>, WorkflowStop> {
        if let Some(earlier) = locked(&self.progress.record).branches.iter().find(|taken| taken.step == path) {
            return Ok(earlier.branches.clone());
        }
        let branches = self.evaluate_conditions(gateway)?;
        let labels: Vec<String> = branches.iter().map(|&at| gateway.branches[at].name().to_owned()).collect();
        let listed = if labels.is_empty() { "no branch".into() } else { labels.join("; ") };
        self.log_message(Level::Info, &format!("{}: took {listed}", step.label()));
        let taken = TakenBranches {
            step: path.to_owned(),
            gateway: step.label().to_owned(),
            branches: branches.clone(),
            labels,
        };
        self.save(|record| record.branches.push(taken))?;
        Ok(branches)
    }

    fn evaluate_conditions(&self, gateway: &Gateway) -> Result<Vec<usize>, WorkflowStop> {
        let mut taken = Vec::new();
        for (at, branch) in gateway.branches.iter().enumerate() {
            let is_taken = match &branch.when {
                Some(when) => self.formula(when, Some(Type::Bool))? == Value::Bool(true),
                None => taken.is_empty(),
            };
            if is_taken {
                taken.push(at);
                if !gateway.is_inclusive {
                    break;
                }
            }
        }
        Ok(taken)
    }

    fn files_used(&self, steps: &[Step]) -> Vec<FileUse> {
        let mut environment = self.current_environment();
        environment.mode = BindMode::Check;
        environment.anything_changed_earlier = true;
        for variable in &mut environment.variables.0 {
            variable.is_constant = true;
        }
        let mut uses = Vec::new();
        for task in flattened(steps).into_iter().filter_map(Step::task) {
            match &task.work {
                Work::Sql(sql) => {
                    if let Some(file) = file_of(sql, &environment) {
                        uses.push(FileUse { file, writes: true });
                    }
                }
                Work::Run(name) => {
                    let Ok(flow) = self.app.flow(name.as_str()) else { continue };
                    for access in self.app.bind(name.as_str(), flow, &environment).plan.accesses {
                        if let Some(file) = access.file {
                            uses.push(FileUse { file, writes: access.writes });
                        }
                    }
                    uses.push(FileUse { file: format!("flow {}", name.as_str()), writes: true });
                }
                Work::Command(_) | Work::Notify(_) => {}
            }
        }
        uses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_conflict_only_if_one_writes_what_the_other_uses() {
        let uses = |file: &str, writes| [FileUse { file: file.into(), writes }];
        assert!(conflict(&uses("a", true), &uses("a", false)) && conflict(&uses("a", false), &uses("a", true)));
        assert!(!conflict(&uses("a", false), &uses("a", false)) && !conflict(&uses("a", true), &uses("b", true)));
    }
}
