//! `weir graph`, `weir schema`, `weir reference` and `weir completions`.

use std::io::Write;
use std::path::PathBuf;

use crate::describe::{Outline, json_schema, mermaid, reference};
use crate::{App, Error};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print an app's workflow and flows as a Mermaid chart
    Graph {
        /// The app file
        app: PathBuf,
        /// Only this flow
        #[arg(long)]
        flow: Option<String>,
    },
    /// Print the JSON Schema of app files, for editors
    #[command(
        after_help = "Example:\n  weir schema > weir.schema.json\nThen start an app file with:\n  # yaml-language-server: $schema=weir.schema.json"
    )]
    Schema,
    /// Print every key, block, step and function, as Markdown
    Reference,
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(weir completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub(super) fn run(command: Command, mut program: clap::Command, out: &mut dyn Write) -> Result<u8, Error> {
    let text = match command {
        Command::Graph { app, flow } => {
            let app = App::load(app)?;
            if let Some(flow) = &flow {
                app.flow(flow)?;
            }
            let checked = app.check_offline(&[])?;
            if checked.has_errors() {
                return Err(Error::Mistakes(app.render(&checked.found, false)));
            }
            mermaid(&Outline::of(&app, &checked.plans), flow.as_deref()).into_bytes()
        }
        Command::Schema => format!("{:#}\n", json_schema(&crate::registry())).into_bytes(),
        Command::Reference => reference(&crate::registry()).into_bytes(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program, "weir", &mut script);
            script
        }
    };
    out.write_all(&text)?;
    Ok(0)
}
