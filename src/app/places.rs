//! Shows mistakes at their places in the app file.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde_json::json;
use weir_runtime::Secrets;
use weir_runtime::config::Diagnostic;

use super::App;
use super::literal_secrets::secret_places;

/// `text` with stars for its secrets, byte for byte so that places still hold.
fn masked(text: &str, secrets: &[Range<usize>]) -> String {
    let mut bytes = text.as_bytes().to_vec();
    for secret in secrets {
        bytes[secret.clone()].fill(b'*');
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A mistake whose words quote none of the secrets at its place.
fn without_quoted_secrets(found: &Diagnostic, text: &str, secrets: &[Range<usize>]) -> Diagnostic {
    let quoted = Secrets::default();
    for secret in secrets.iter().filter(|secret| secret.start < found.at.end && found.at.start < secret.end) {
        for piece in text[secret.clone()].split(['"', '\'', ',', '{', '}', '[', ']']) {
            quoted.add(piece, "***");
        }
    }
    let help = found.help.as_ref().map(|help| quoted.scrub(help));
    Diagnostic { message: quoted.scrub(&found.message), help, ..found.clone() }
}

/// Mistakes for people, each with its lines of the file.
pub(crate) fn render(path: &Path, text: &str, found: &[Diagnostic], in_color: bool) -> String {
    let secrets = secret_places(text);
    let found: Vec<Diagnostic> = found.iter().map(|found| without_quoted_secrets(found, text, &secrets)).collect();
    let text = masked(text, &secrets);
    let path = path.display().to_string();
    let renderer = if in_color { Renderer::styled() } else { Renderer::plain() };
    let each = found.iter().map(|found| {
        let level = if found.is_error() { Level::ERROR } else { Level::WARNING };
        let start = text.floor_char_boundary(found.at.start);
        // A whole block is too much to underline.
        let line_end = text[start..].find(['\r', '\n']).map_or(text.len(), |len| start + len);
        let place = AnnotationKind::Primary.span(start..text.floor_char_boundary(found.at.end.clamp(start, line_end)));
        let report = level.primary_title(&found.message).element(Snippet::source(&text).path(&path).annotation(place));
        renderer.render(&[report.elements(found.help.iter().map(|help| Level::HELP.message(help)))])
    });
    each.collect::<Vec<_>>().join("\n\n")
}

impl App {
    pub(crate) fn render(&self, found: &[Diagnostic], in_color: bool) -> String {
        render(&self.path, &self.text, found, in_color)
    }

    /// A mistake as `weir check --json` gives it.
    pub(crate) fn finding(&self, found: &Diagnostic) -> serde_json::Value {
        let before = &self.text[..self.text.floor_char_boundary(found.at.start)];
        json!({
            "level": found.level,
            "flow": found.flow,
            "block": found.block,
            "line": before.matches('\n').count() + 1,
            "column": before.chars().rev().take_while(|c| *c != '\n').count() + 1,
            "message": without_quoted_secrets(found, &self.text, &secret_places(&self.text)).text(),
        })
    }
}
