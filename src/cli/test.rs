//! `weir test`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use weir_runtime::OrFault;
use weir_runtime::config::{Node, Shape, parse};

use super::terminal::one_line;
use crate::app::{is_test_file, read_text, render, yaml_files};
use crate::harness::{TEST_FILE_KEYS, run_case};
use crate::{App, Error};

/// Run your tests of your flows, with no file or server
#[derive(clap::Args)]
#[command(after_help = "Example, as orders.test.yaml beside orders.yaml:
  tests:
    - name: totals are worked out
      rows: [{qty: 2, price: 1.5}]
      expect: {targets: {out.csv: [{total: 3}]}}")]
pub(super) struct Arguments {
    /// Test files, app files with a NAME.test.yaml beside them, or folders
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Only tests whose name holds this text
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    only: String,
    /// Write a JUnit XML report too
    #[arg(long, value_name = "PATH")]
    junit: Option<PathBuf>,
}

struct Outcome {
    file: String,
    name: String,
    seconds: f64,
    differences: Vec<String>,
}

fn load(path: &Path) -> Result<(App, Node), Error> {
    let (text, mut found) = (read_text(path)?, Vec::new());
    let root = parse(&text, &mut found).map_err(|mistake| Error::Mistakes(render(path, &text, &[*mistake], false)))?;
    Shape::Map(TEST_FILE_KEYS).validate(&root, &crate::registry(), &mut found);
    if !found.is_empty() {
        return Err(Error::Mistakes(render(path, &text, &found, false)));
    }
    let usual = path.file_name().unwrap_or_default().to_string_lossy().replace(".test.", ".");
    Ok((App::load(path.with_file_name(root.text("app").unwrap_or(&usual)))?, root))
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let (mut files, mut outcomes) = (Vec::new(), Vec::new());
    for path in arguments.paths {
        match () {
            _ if path.is_dir() => files.extend(yaml_files(&path)?.into_iter().filter(|file| is_test_file(file))),
            _ if is_test_file(&path) => files.push(path),
            _ => files.push(path.with_extension("test").with_added_extension(path.extension().unwrap_or_default())),
        }
    }
    for file in files {
        let (app, root) = load(&file)?;
        for (case, name) in root
            .list("tests")
            .iter()
            .filter_map(|case| Some((case, case.text("name").filter(|name| name.contains(&arguments.only))?)))
        {
            let (started, file) = (Instant::now(), file.strip_prefix(".").unwrap_or(&file).display().to_string());
            let differences =
                run_case(&app, case).unwrap_or_else(|error| error.to_string().lines().map(String::from).collect());
            writeln!(out, "{} {file}: {}", if differences.is_empty() { "ok  " } else { "FAIL" }, one_line(name))?;
            differences.iter().try_for_each(|line| writeln!(out, "     {}", one_line(line)))?;
            outcomes.push(Outcome {
                file,
                name: name.to_owned(),
                seconds: started.elapsed().as_secs_f64(),
                differences,
            });
        }
    }
    if outcomes.is_empty() {
        return Err(Error::usage(
            "there is no test to run; write NAME.test.yaml beside NAME.yaml, as `weir test --help` shows",
        ));
    }
    let failed = outcomes.iter().filter(|outcome| !outcome.differences.is_empty()).count();
    writeln!(out, "{} passed, {failed} failed", outcomes.len() - failed)?;
    if let Some(path) = arguments.junit {
        std::fs::write(&path, junit(&outcomes, failed)).or_fault(format_args!("cannot write {}", path.display()))?;
    }
    Ok(u8::from(failed > 0))
}

fn junit(outcomes: &[Outcome], failed: usize) -> String {
    let escaped = |text: &str| {
        one_line(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
    };
    let case = |Outcome { file, name, seconds, differences }: &Outcome| {
        let lines: Vec<String> = differences.iter().map(|line| escaped(line)).collect();
        let failure = lines
            .first()
            .map_or(String::new(), |first| format!("<failure message=\"{first}\">{}</failure>", lines.join("\n")));
        format!(
            "<testcase classname=\"{}\" name=\"{}\" time=\"{seconds:.3}\">{failure}</testcase>\n",
            escaped(file),
            escaped(name)
        )
    };
    let (cases, count): (String, _) = (outcomes.iter().map(case).collect(), outcomes.len());
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite name=\"weir\" tests=\"{count}\" failures=\"{failed}\">\n{cases}</testsuite>\n</testsuites>\n"
    )
}
