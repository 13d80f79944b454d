//! The manual says what the program does.

use crate::support::Sandbox;
use crate::support::sandbox::{Done, project};

/// The fenced blocks of a page, each with the words after its opening fence.
fn fenced(page: &str) -> Vec<(String, String)> {
    let text = std::fs::read_to_string(project().join(page)).unwrap();
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'))
        .map(|(words, body)| (words.into(), body.into()))
        .collect()
}

#[test]
fn the_reference_is_not_stale() {
    let fresh = Sandbox::new().weir("reference").ends(0).out;
    assert!(
        std::fs::read_to_string(project().join("docs/reference.md")).unwrap() == fresh,
        "run `cargo run reference > docs/reference.md`"
    );
}

#[test]
fn every_app_and_example_in_the_docs_passes_its_check() {
    let pages =
        project().join("docs").read_dir().unwrap().map(|page| format!("docs/{}", page.unwrap().file_name().display()));
    let blocks = pages.filter(|page| page.ends_with(".md")).chain(["README.md".into()]).flat_map(|page| fenced(&page));
    let (sandbox, mut checked) = (Sandbox::new(), 0);
    for (_, yaml) in blocks.filter(|(words, yaml)| words.starts_with("yaml") && !yaml.starts_with("tests:")) {
        let head = "variables: {count: 0}\nconnections: {db: '${env.A}', crm: '${env.B}', bus: '${env.C}'}\nflows:\n  load:\n    query: {file: in.csv}";
        let inside = |key: &str| format!("{head}\n{key}:\n    {}", yaml.replace('\n', "\n    "));
        let apps =
            if yaml.starts_with("- ") { vec![inside("    for_each"), inside("workflow")] } else { vec![yaml.clone()] };
        let mut checks = apps.iter().map(|app| (sandbox.write("app.yaml", app), sandbox.weir("check app.yaml")).1);
        assert!(checks.clone().any(|done| done.code == Some(0)), "{}", checks.next().unwrap().said);
        checked += 1;
    }
    assert!(checked > 35);
}

/// A block marked `file=NAME` is saved, one marked `sh` is run, and one marked `text` must be in what that printed.
#[test]
fn the_tutorial_works_word_for_word() {
    let (sandbox, mut printed) = (Sandbox::new(), String::new());
    let path = format!(
        "{}:{}",
        std::path::Path::new(env!("CARGO_BIN_EXE_weir")).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    for (words, body) in fenced("docs/tutorial.md") {
        match words.split_once("file=") {
            Some((_, name)) => sandbox.write(name, body),
            None if words == "sh" => {
                printed =
                    Done::of(sandbox.command_of("sh").args(["-ec", &format!("exec 2>&1\n{body}")]).env("PATH", &path))
                        .ends(0)
                        .out
            }
            None if words == "text" => assert!(printed.contains(&body), "{body}is not in\n{printed}"),
            None => {}
        }
    }
    assert!(sandbox.has("shop.db"));
}
