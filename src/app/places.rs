//! Shows mistakes at their places in the app file.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde_json::json;
use weir_runtime::Secrets;
use weir_runtime::config::Diagnostic;

use super::App;

/// `text` with stars for its URLs' passwords, byte for byte so that places still hold.
fn masked(text: &str) -> String {
    let mask = |word: &str| {
        let hidden = Secrets::hide_passwords(word);
        let same_start = word.bytes().zip(hidden.bytes()).take_while(|(a, b)| a == b).count();
        let same_end = word[same_start..]
            .bytes()
            .rev()
            .zip(hidden[same_start..].bytes().rev())
            .take_while(|(a, b)| a == b)
            .count();
        let end = word.len() - same_end;
        format!("{}{}{}", &word[..same_start], "*".repeat(end - same_start), &word[end..])
    };
    text.split_inclusive(char::is_whitespace).map(mask).collect()
}

/// Mistakes for people, each with its lines of the file.
pub(crate) fn render(path: &std::path::Path, text: &str, found: &[Diagnostic], in_color: bool) -> String {
    let (text, path) = (masked(text), path.display().to_string());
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
            "message": found.text(),
        })
    }
}
