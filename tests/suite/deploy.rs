//! The files in `deploy/`, and the series that Prometheus reads.

use crate::support::Sandbox;
use crate::support::sandbox::{Done, numbers, project};

fn deployed(file: &str) -> String {
    std::fs::read_to_string(project().join("deploy").join(file)).unwrap()
}

#[test]
fn the_manifests_name_the_image_that_is_built_and_keep_pods_apart() {
    let image = concat!("weir:", env!("CARGO_PKG_VERSION"));
    assert!(deployed("Dockerfile").contains(&format!("-t {image} ")));
    for file in ["kubernetes/deployment.yaml", "kubernetes/indexed-job.yaml"] {
        assert!(deployed(file).contains(&format!("image: {image}\n")), "{file}");
    }
    assert!(deployed("kubernetes/deployment.yaml").contains("clusterIP: None"));
    let config = project().join("deploy/prometheus/kubernetes.yml");
    Done::of(Sandbox::new().command_of("promtool").args(["check", "config", "--syntax-only"]).arg(config)).ends(0);
}

#[test]
fn every_container_restarts_and_the_unit_hides_no_folder() {
    let compose = deployed("compose.yaml");
    let services = compose.matches("\n    image:").count() + compose.matches("\n    build:").count();
    assert_eq!(compose.matches("\n    restart:").count(), services);
    let unit = deployed("weir.service");
    assert!(!unit.contains("DynamicUser") && !unit.contains("PrivateTmp"));
}

#[test]
fn flows_whose_names_differ_have_series_that_differ() {
    let names = [(r"a\b", r"a\\b"), (r"a\\b", r"a\\\\b"), (r#"a"b"#, r#"a\"b"#), (r#"a\"b"#, r#"a\\\"b"#)];
    let flows: String = names.iter().map(|(name, _)| format!("  '{name}': {{query: {{file: n.csv}}}}\n")).collect();
    let sandbox = Sandbox::new();
    sandbox.write("n.csv", numbers(1));
    sandbox.write("app.yaml", format!("flows:\n{flows}"));
    sandbox.weir("run app.yaml --metrics-file out.prom").ends(0);
    let metrics = sandbox.read("out.prom");
    for (_, escaped) in names {
        assert!(
            metrics.contains(&format!("weir_source_rows_total{{app=\"app\",flow=\"{escaped}\"}} 1\n")),
            "{metrics}"
        );
    }
}
