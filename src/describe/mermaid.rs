//! An outline as a Mermaid flowchart.

use super::outline::{Outline, Part};

/// The nodes that the next one follows, each with the label of its arrow.
type Ends = Vec<(usize, String)>;

#[derive(Default)]
struct Chart {
    lines: Vec<String>,
    nodes: usize,
}

/// Users' text with nothing that Mermaid or HTML would read as its own.
fn quoted(text: &str) -> String {
    let each = text.chars().take(60).map(|c| {
        if c.is_alphanumeric() || " .,_-/():=*+!?$'".contains(c) {
            c.to_string()
        } else {
            format!("#{};", u32::from(c))
        }
    });
    format!("\"{}\"", each.collect::<String>())
}

impl Chart {
    fn section(&mut self, title: &str, parts: &[Part]) {
        self.nodes += 1;
        self.lines.push(format!("  subgraph n{}[{}]\n    direction TB", self.nodes, quoted(title)));
        self.chain(parts, Vec::new());
        self.lines.push("  end".into());
    }

    fn chain(&mut self, parts: &[Part], mut ends: Ends) -> Ends {
        for part in parts {
            self.nodes += 1;
            let node = self.nodes;
            let forks = ["if", "exclusive", "inclusive"].contains(&&*part.kind);
            let text = quoted(&if part.summary.is_empty() {
                part.label.clone()
            } else {
                format!("{}: {}", part.label, part.summary)
            });
            self.lines.push(if forks { format!("    n{node}{{{text}}}") } else { format!("    n{node}[{text}]") });
            // The error rows come from any block, so no arrow leads to their target.
            if part.kind != "errors" {
                for (from, label) in &ends {
                    let label = if label.is_empty() { String::new() } else { format!("|{}|", quoted(label)) };
                    self.lines.push(format!("    n{from} -->{label} n{node}"));
                }
            }
            ends.clear();
            for branch in &part.branches {
                let last = self.chain(&branch.parts, vec![(node, branch.label.clone())]);
                if forks || part.kind == "group" {
                    ends.extend(last);
                }
            }
            let stops = ["exit", "reject", "terminate", "break", "continue"].contains(&&*part.kind);
            if ends.is_empty() && !forks && !stops {
                ends.push((node, String::new()));
            }
        }
        ends
    }
}

pub(crate) fn mermaid(outline: &Outline, only_flow: Option<&str>) -> String {
    let mut chart = Chart { lines: vec!["flowchart LR".into()], nodes: 0 };
    for (title, steps) in [("workflow", &outline.workflow), ("on failure", &outline.on_failure)] {
        if only_flow.is_none() && !steps.is_empty() {
            chart.section(title, steps);
        }
    }
    for flow in outline.flows.iter().filter(|flow| only_flow.is_none_or(|only| only == flow.label)) {
        chart.section(&format!("flow {}", flow.label), &flow.parts);
    }
    chart.lines.join("\n") + "\n"
}
