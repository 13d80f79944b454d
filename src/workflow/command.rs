//! Runs a program, and ends it with all that it started if the step is stopped.

use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;
use weir_runtime::config::Resolved;
use weir_runtime::{Cancel, Cause, Fault, OrFault};

const KEPT_BYTES: usize = 1 << 20;
/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct CommandResult {
    pub status: ExitStatus,
    pub stdout: CapturedOutput,
    pub stderr: CapturedOutput,
}

/// The end of what a program wrote, less its last line end.
pub(super) struct CapturedOutput {
    pub text: String,
    pub is_cut: bool,
}

impl CapturedOutput {
    /// As much as suits a message.
    pub fn tail(&self) -> &str {
        &self.text[self.text.ceil_char_boundary(self.text.len().saturating_sub(2000))..]
    }

    fn of(bytes: &[u8]) -> CapturedOutput {
        CapturedOutput {
            text: String::from_utf8_lossy(bytes).trim_end_matches(['\r', '\n']).to_owned(),
            is_cut: bytes.len() > KEPT_BYTES,
        }
    }
}

async fn keep_end(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    while pipe.read_buf(kept).await.is_ok_and(|read| read > 0) {
        if kept.len() > 4 * KEPT_BYTES {
            kept.drain(..2 * KEPT_BYTES);
        }
    }
}

pub(super) fn run(words: &[Resolved], folder: &Path, cancel: &Cancel) -> Result<CommandResult, Fault> {
    let (program, arguments) = words.split_first().ok_or_else(|| Fault::of(Cause::App, "`command` needs a program"))?;
    let path = if program.value.contains('/') { folder.join(&program.value) } else { program.value.clone().into() };
    let doing = format!("cannot run {}", program.shown);
    Cancel::default().wait(async {
        let mut child = tokio::process::Command::new(path)
            .args(arguments.iter().map(|word| &word.value))
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .or_fault(&doing)?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let status = {
            let read_stdout = keep_end(child.stdout.take(), &mut stdout);
            let read_stderr = keep_end(child.stderr.take(), &mut stderr);
            let mut reading = std::pin::pin!(async { tokio::join!(read_stdout, read_stderr) });
            let mut is_read = false;
            loop {
                tokio::select! {
                    _ = &mut reading, if !is_read => is_read = true,
                    status = child.wait() => {
                        // A program that it left running may hold the pipes open for good.
                        if !is_read {
                            let _ = timeout(Duration::from_millis(200), &mut reading).await;
                        }
                        break status.or_fault(&doing)?;
                    }
                    _ = cancel.canceled() => {
                        for signal in [Signal::TERM, Signal::KILL] {
                            if let Some(group) = group {
                                let _ = kill_process_group(group, signal);
                            }
                            let _ = timeout(GRACE, child.wait()).await;
                        }
                        return Err(Fault::of(Cause::Stopped, "the command was stopped"));
                    }
                }
            }
        };
        Ok(CommandResult { status, stdout: CapturedOutput::of(&stdout), stderr: CapturedOutput::of(&stderr) })
    })?
}
