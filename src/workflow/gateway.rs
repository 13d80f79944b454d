//! Exclusive and inclusive gateways.

use weir_expr::{Level, Type, Value};
use weir_runtime::bind::bind_flow;
use weir_runtime::config::Node;
use weir_runtime::{BindMode, Branch, fork_and_join, locked};

use super::runner::{Ending, Runner};
use super::steps::{Fork, branches_of, flattened};
use crate::history::Taken;

impl Runner {
    pub(super) fn gateway(&self, step: &Node, kind: &str, path: &str) -> Result<(), Ending> {
        let forks = branches_of(step);
        // A resumed run goes on in the branches that were taken, whatever their conditions say by now.
        let earlier = locked(&self.progress.record).branches.iter().find(|taken| taken.step == path).cloned();
        let taken = match earlier {
            Some(earlier) => earlier.branches,
            None => {
                let (gateway, branches) = (step.text("label").unwrap_or(kind).to_owned(), self.choose(&forks, kind)?);
                let labels: Vec<String> = branches.iter().map(|&at| forks[at].label().to_owned()).collect();
                self.say(
                    Level::Info,
                    &format!(
                        "{gateway}: took {}",
                        if labels.is_empty() { "no branch".into() } else { labels.join("; ") }
                    ),
                );
                let taken = Taken { step: path.to_owned(), gateway, branches: branches.clone(), labels };
                self.save(|record| record.branches.push(taken))?;
                branches
            }
        };
        let uses: Vec<_> = taken
            .iter()
            .map(|&at| if taken.len() > 1 { self.files_used(forks[at].steps) } else { Vec::new() })
            .collect();
        let clash = |a: &[(String, bool)], b: &[(String, bool)]| {
            a.iter().any(|(file, writes)| b.iter().any(|(other, also)| file == other && (*writes || *also)))
        };
        let branch = |(place, &at): (usize, &usize)| {
            let (runner, steps, path) = (self.clone(), forks[at].steps.to_vec(), format!("{path}.{}.", at + 1));
            let after = (0..place).filter(|&earlier| clash(&uses[earlier], &uses[place])).collect();
            Branch { after, work: Box::new(move || runner.steps(&steps, &path)) }
        };
        fork_and_join(taken.iter().enumerate().map(branch).collect())
    }

    fn choose(&self, forks: &[Fork], kind: &str) -> Result<Vec<usize>, Ending> {
        let mut taken = Vec::new();
        for (at, fork) in forks.iter().enumerate() {
            let is_taken = match fork.when {
                Some(when) if kind == "inclusive" || taken.is_empty() => {
                    self.formula(when, Some(Type::Bool))? == Value::Bool(true)
                }
                _ => taken.is_empty(),
            };
            taken.extend(is_taken.then_some(at));
        }
        Ok(taken)
    }

    /// The files that steps use, each with whether they write it. A flow counts as one, since it cannot run twice at once.
    fn files_used(&self, steps: &[Node]) -> Vec<(String, bool)> {
        let mut environment = self.now();
        (environment.mode, environment.anything_changed_earlier) = (BindMode::Check, true);
        environment.variables.0.iter_mut().for_each(|variable| variable.is_constant = true);
        let mut files = Vec::new();
        for step in flattened(steps) {
            let database = step.get("sql").and_then(|sql| weir_connectors::database::file_of(sql, &environment));
            files.extend(database.map(|file| (file, true)));
            if let Some((name, node)) = step.text("run").and_then(|name| Some((name, self.app.flow(name).ok()?))) {
                let accesses = bind_flow(&environment, &self.app.definition(name, node), &[], None, None).plan.accesses;
                files.extend(accesses.into_iter().filter_map(|access| Some((access.file?, access.writes))));
                files.push((format!("flow {name}"), true));
            }
        }
        files
    }
}
