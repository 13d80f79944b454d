//! `weir test`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use weir_runtime::OrFault;
use weir_runtime::config::{Setting, parse};

use super::terminal::one_line;
use crate::app::{is_test_file, read_text, render, yaml_files};
use crate::harness::TestFile;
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

struct TestResult {
    file: String,
    name: String,
    seconds: f64,
    differences: Vec<String>,
}

fn load(path: &Path) -> Result<(App, TestFile), Error> {
    let text = read_text(path)?;
    let mut found = Vec::new();
    let root = parse(&text, &mut found).map_err(|mistake| Error::Mistakes(render(path, &text, &[*mistake], false)))?;
    TestFile::SHAPE.validate(&root, &crate::registry(), &mut found);
    let tests = match TestFile::read(&root) {
        Some(tests) if found.is_empty() => tests,
        _ => return Err(Error::Mistakes(render(path, &text, &found, false))),
    };
    let usual = path.file_name().unwrap_or_default().to_string_lossy().replace(".test.", ".");
    Ok((App::load(path.with_file_name(tests.app.as_ref().unwrap_or(&usual)))?, tests))
}

fn test_files(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(yaml_files(&path)?.into_iter().filter(|file| is_test_file(file)));
        } else if is_test_file(&path) {
            files.push(path);
        } else {
            files.push(path.with_extension("test").with_added_extension(path.extension().unwrap_or_default()));
        }
    }
    Ok(files)
}

pub(super) fn run(arguments: Arguments, out: &mut dyn Write) -> Result<u8, Error> {
    let mut results = Vec::new();
    for path in test_files(arguments.paths)? {
        let (app, test_file) = load(&path)?;
        let file = path.strip_prefix(".").unwrap_or(&path).display().to_string();
        for case in test_file.tests.iter().filter(|case| case.name.contains(&arguments.only)) {
            let started = Instant::now();
            let differences =
                case.run(&app).unwrap_or_else(|error| error.to_string().lines().map(String::from).collect());
            let verdict = if differences.is_empty() { "ok  " } else { "FAIL" };
            writeln!(out, "{verdict} {file}: {}", one_line(&case.name))?;
            for line in &differences {
                writeln!(out, "     {}", one_line(line))?;
            }
            let seconds = started.elapsed().as_secs_f64();
            results.push(TestResult { file: file.clone(), name: case.name.clone(), seconds, differences });
        }
    }
    if results.is_empty() {
        return Err(Error::usage(
            "there is no test to run; write NAME.test.yaml beside NAME.yaml, as `weir test --help` shows",
        ));
    }
    let failed = results.iter().filter(|outcome| !outcome.differences.is_empty()).count();
    writeln!(out, "{} passed, {failed} failed", results.len() - failed)?;
    if let Some(path) = arguments.junit {
        std::fs::write(&path, junit(&results, failed)).or_fault(format_args!("cannot write {}", path.display()))?;
    }
    Ok(u8::from(failed > 0))
}

fn junit(results: &[TestResult], failed: usize) -> String {
    let escaped = |text: &str| {
        one_line(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
    };
    let case = |TestResult { file, name, seconds, differences }: &TestResult| {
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
    let cases: String = results.iter().map(case).collect();
    let count = results.len();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite name=\"weir\" tests=\"{count}\" failures=\"{failed}\">\n{cases}</testsuite>\n</testsuites>\n"
    )
}
