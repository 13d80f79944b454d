//! `request`: an HTTP call for each record, or for each batch.

mod per_record;
mod reply;
mod settings;
mod target;

use std::sync::Arc;

use reqwest::Method;
use weir_expr::{Formula, Type};
use weir_runtime::config::{Diagnostic, Node, Setting, Spec, Template};
use weir_runtime::{Binder, BlockKind, Role, Writer, locked};

use self::per_record::{Request, SimilarBlocks};
use self::reply::{ReplySlots, StubReply};
use self::settings::RequestSettings;
use self::target::KeyedRows;
use super::path::PathTemplate;

pub(super) static BLOCK: BlockKind = BlockKind {
    spec: Spec {
        name: "request",
        doc: "Calls an API. A call cannot be undone, so it is sent only once no earlier record can stop the flow. A 4xx about the record makes an error row.",
        shape: RequestSettings::SHAPE,
        beside: &[],
        example: "request: {connection: crm, put: \"/people/{id}\", fields: [name], as: reply}",
    },
    bind,
};

/// What the block's settings compile to. A part is `None` if it is not asked for, or has a mistake.
struct Compiled {
    path: Option<PathTemplate>,
    key: Option<Formula>,
    writer: Option<Writer>,
    reply: Option<ReplySlots>,
    /// Whether what it sends differs from run to run.
    is_volatile: bool,
}

fn bind(node: &Node, binder: &mut Binder) -> Option<()> {
    let map = node.get("request")?;
    let settings = RequestSettings::read(map)?;
    let Some((method, path)) = settings.method_and_path() else {
        let message = "`request` needs just one of `get`, `post`, `put`, `patch` and `delete`";
        return binder.report(Diagnostic::error(&settings.place, message));
    };
    if let Some(stubs) = binder.offline() {
        let compiled = compile(&settings, map, binder)?;
        if let Some(writer) = compiled.writer {
            binder.push(writer);
        }
        return binder.push(StubReply { slots: compiled.reply?, body: stubs.reply(settings.r#as.as_ref()?) });
    }

    let api = settings.api.find(&mut binder.discovery());
    let compiled = compile(&settings, map, binder)?;
    if settings.is_batched() {
        let writer = compiled.writer?;
        return match compiled.key {
            Some(key) => binder.push(KeyedRows { writer, key }),
            None => binder.push(writer),
        };
    }
    let similar_blocks = join_similar_blocks(node, &method, path, binder)?;
    let is_dry_run = binder.environment.dry_run;
    binder.push(Request {
        api: api?,
        path: compiled.path?,
        key: compiled.key,
        writer: compiled.writer,
        reply: compiled.reply,
        has_body: settings.has_body(),
        concurrency: settings.concurrency(),
        is_skipped: is_dry_run && method != Method::GET,
        may_use_skipped_reply: is_dry_run && path.as_text().is_some_and(|path| path.contains(".body")),
        is_in_loop: binder.is_in_loop(),
        similar_blocks,
        is_volatile: compiled.is_volatile,
        method,
    })
}

fn compile(settings: &RequestSettings, map: &Node, binder: &mut Binder) -> Option<Compiled> {
    let (method, path) = settings.method_and_path()?;
    let path = PathTemplate::compile(path, &mut binder.discovery());
    let path_formulas = path.as_ref().map_or(&[][..], |path| &path.formulas);
    let key = settings.idempotency_key.as_ref().map(|key| binder.formula_of(key, Type::Text));
    for conflict in settings.conflicts(!path_formulas.is_empty()) {
        binder.note(Diagnostic::error(&settings.place, conflict));
    }
    binder.can_fail();
    let columns = if settings.has_body() || settings.is_batched() { binder.columns(map) } else { Vec::new() };
    let body_formulas = columns.iter().map(|(_, formula)| formula);
    let is_volatile = path_formulas.iter().chain(&key).chain(body_formulas).any(Formula::is_volatile);
    let writer = if method == Method::GET { None } else { binder.writer(&target::KIND, map, columns, Role::Target) };
    let reply = settings.r#as.as_ref().map(|name| ReplySlots::define(name, binder));
    Some(Compiled { path, key, writer, reply, is_volatile })
}

fn join_similar_blocks(
    block: &Node,
    method: &Method,
    path: &Template,
    binder: &mut Binder,
) -> Option<Arc<SimilarBlocks>> {
    let name = format!("calls to {method} {}", path.as_text()?);
    let similar = binder.discovery().resource(&name, SimilarBlocks::default);
    locked(&similar).insert(block.at.start);
    Some(similar)
}
