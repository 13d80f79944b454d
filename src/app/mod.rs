//! An app file, read but not yet checked.

mod literal_secrets;
mod places;
mod schedule;
mod settings;
mod values;

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use literal_secrets::without_secrets;
pub(crate) use places::render;
pub(crate) use schedule::Schedule;
pub(crate) use settings::{AppSettings, FileSourceKeys, query_of};
pub(crate) use values::{accepted_type, assign};
use weir_expr::did_you_mean;
use weir_runtime::bind::{Bound, FlowDefinition, bind_flow};
use weir_runtime::config::{Content, Diagnostic, Node, Setting, parse};
use weir_runtime::{BindMode, Cancel, Cause, Connections, Environment, Fault, Registry, Secrets};

use crate::Error;

const MOST_BYTES: u64 = 4 << 20;

/// An app: params, connections, flows and a workflow. Cloning it is cheap.
#[derive(Clone)]
pub struct App(Arc<Parts>);

/// What an [`App`] holds.
#[doc(hidden)]
pub struct Parts {
    pub(crate) name: String,
    /// The file, as the user named it.
    pub(crate) path: PathBuf,
    pub(crate) folder: PathBuf,
    pub(crate) text: String,
    root: Node,
    pub(crate) settings: AppSettings,
    pub(crate) registry: Arc<Registry>,
    /// What the YAML reader found.
    yaml_findings: Vec<Diagnostic>,
}

impl std::ops::Deref for App {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

/// The YAML files in a folder, but for hidden ones, in name order.
pub(crate) fn yaml_files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = folder
        .read_dir()
        .map_err(|error| Error::usage(format!("cannot read the folder {}: {error}", folder.display())))?;
    let shown = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<PathBuf> = shown
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml"))
        .collect();
    files.sort();
    Ok(files)
}

/// Whether a file is named as `NAME.test.yaml`.
pub(crate) fn is_test_file(path: &Path) -> bool {
    path.with_extension("").extension().is_some_and(|extension| extension == "test")
}

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| Error::usage(format!("cannot read {}: {error}", path.display())))?;
    if text.len() as u64 > MOST_BYTES {
        return Err(Error::usage(format!("{} is larger than the limit of 4 MiB for an app file", path.display())));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

impl App {
    /// Reads an app file that uses Weir's own blocks and connectors.
    pub fn load(path: impl AsRef<Path>) -> Result<App, Error> {
        App::load_with(path, crate::registry())
    }

    /// Reads an app file that may use whatever `registry` holds.
    pub fn load_with(path: impl AsRef<Path>, registry: Registry) -> Result<App, Error> {
        let (app, unreadable) = App::read(path.as_ref(), registry)?;
        match unreadable {
            None => Ok(app),
            Some(found) => Err(Error::Mistakes(app.render(&found, false))),
        }
    }

    /// As [`App::load_with`], but YAML that does not parse gives an empty app and its mistakes.
    pub(crate) fn read(path: &Path, registry: Registry) -> Result<(App, Option<Vec<Diagnostic>>), Error> {
        App::of_text(path, read_text(path)?, registry)
    }

    /// As [`App::read`], for a file that would hold `text`.
    pub(crate) fn of_text(
        path: &Path,
        text: String,
        registry: Registry,
    ) -> Result<(App, Option<Vec<Diagnostic>>), Error> {
        let mut yaml_findings = Vec::new();
        let mut unreadable = None;
        let root = match parse(&text, &mut yaml_findings) {
            Ok(root) => root,
            Err(mistake) => {
                unreadable = Some(yaml_findings.iter().cloned().chain([*mistake]).collect());
                Node { content: Content::Map(Vec::new()), at: 0..0 }
            }
        };
        // Every key is optional, so any value can be read. Validation reports what is wrong with it.
        let settings = AppSettings::read(&root).ok_or_else(|| Fault::of(Cause::Bug, "cannot read the app's keys"))?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let absolute = std::path::absolute(path)
            .map_err(|error| Fault::new(format!("cannot find {}: {error}", path.display())))?;
        let parts = Parts {
            name: settings.name.clone().unwrap_or_else(|| stem.into_owned()),
            path: path.to_owned(),
            folder: absolute.parent().unwrap_or(Path::new("/")).to_owned(),
            registry: Arc::new(registry),
            text,
            root,
            settings,
            yaml_findings,
        };
        Ok((App(Arc::new(parts)), unreadable))
    }

    /// Its `name`, or else its file's.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn flows(&self) -> impl Iterator<Item = (&str, &Node)> + Clone {
        self.settings.flows.iter().flat_map(|flows| flows.iter()).map(|(name, flow)| (name.as_str(), &flow.0))
    }

    pub(crate) fn flow(&self, name: &str) -> Result<&Node, Error> {
        let names = || self.flows().map(|(name, _)| name);
        self.flows().find(|(known, _)| *known == name).map(|(_, flow)| flow).ok_or_else(|| {
            let listed = || format!("its flows are {}", names().collect::<Vec<_>>().join(", "));
            Error::usage(format!(
                "the app has no flow `{name}`; {}",
                did_you_mean(names(), name).unwrap_or_else(listed)
            ))
        })
    }

    /// Where its history and saved state live.
    pub(crate) fn state_folder(&self, chosen: Option<&Path>) -> PathBuf {
        chosen.map_or_else(|| self.folder.join(".weir"), Path::to_owned)
    }

    /// What its flows are bound in, with the mistakes outside its flows and steps.
    pub(crate) fn environment(
        &self,
        mode: BindMode,
        params: &[(String, String)],
        cancel: &Cancel,
    ) -> Result<(Environment, Vec<Diagnostic>), Error> {
        let mut found = self.yaml_findings.clone();
        AppSettings::SHAPE.validate(&self.root, &*self.registry, &mut found);
        if self.root.is_map() && self.settings.flows.is_none() && self.settings.workflow.is_none() {
            found.push(
                Diagnostic::error(&self.root.at, "an app needs `flows`").help("`weir init` writes one to start from"),
            );
        }
        if let Some(schedule) = &self.settings.schedule
            && let Err(mistake) = Schedule::of(schedule)
        {
            found.push(*mistake);
        }
        let secrets = Secrets::default();
        let environment = Environment {
            app: self.name.clone(),
            folder: self.folder.clone(),
            mode,
            variables: values::declare(&self.settings, params, mode, &secrets, &mut found)?,
            connections: Arc::new(Connections::declare(
                self.settings.connections.as_deref(),
                &self.registry.connections,
                &*self.registry,
                &mut found,
            )),
            secrets: Arc::new(secrets),
            cancel: cancel.clone(),
            dry_run: false,
            memory: Default::default(),
            threads: 1,
            recalled: Vec::new(),
            shard: None,
            changed_earlier: HashSet::new(),
            anything_changed_earlier: false,
        };
        Ok((environment, found))
    }

    /// One of its flows, as the runtime takes it.
    pub(crate) fn definition<'a>(&'a self, name: &'a str, node: &'a Node) -> FlowDefinition<'a> {
        FlowDefinition { name, node, registry: &self.registry, stubs: None }
    }

    /// Binds a flow to learn its plan and its mistakes, with no saved state.
    pub(crate) fn bind(&self, name: &str, node: &Node, environment: &Environment) -> Bound {
        bind_flow(environment, &self.definition(name, node), &[], None, None)
    }
}
