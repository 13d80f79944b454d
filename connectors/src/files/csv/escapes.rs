//! Rewrites CSV that has an escape character as standard CSV, so that the scanners know only one form.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::Dialect;
use crate::files::stream::MAX_RECORD_BYTES;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Bare,
    Quoted,
    /// Right after a quote that may close the field or be the first of a pair.
    Closed,
    /// In text after a closing quote, which is passed on as it is.
    Trailing,
}

pub(super) struct WithoutEscapes<R> {
    from: BufReader<R>,
    rewriter: Rewriter,
    ready: Cursor<Vec<u8>>,
}

struct Rewriter {
    dialect: Dialect,
    escape: u8,
    state: State,
    is_after_escape: bool,
    /// The unquoted field so far, which waits because it may need quotes.
    bare: Vec<u8>,
}

/// The quote of the rewritten text, which needs one even if the file has none.
pub(super) fn rewritten_quote(dialect: Dialect) -> u8 {
    dialect.quote.unwrap_or(b'"')
}

impl<R: Read> WithoutEscapes<R> {
    pub fn new(from: R, dialect: Dialect, escape: u8) -> WithoutEscapes<R> {
        let rewriter = Rewriter { dialect, escape, state: State::Bare, is_after_escape: false, bare: Vec::new() };
        WithoutEscapes { from: BufReader::new(from), rewriter, ready: Cursor::default() }
    }
}

impl Rewriter {
    fn take(&mut self, byte: u8, out: &mut Vec<u8>) {
        let is_quote = Some(byte) == self.dialect.quote;
        let ends_field = self.dialect.ends_field(byte);
        if std::mem::take(&mut self.is_after_escape) {
            // Before an ordinary character it is text itself, as in `C:\data` and `\N`.
            if !is_quote && !ends_field && byte != self.escape {
                self.add_text(self.escape, out);
            }
            return self.add_text(byte, out);
        }
        match self.state {
            State::Bare | State::Quoted if byte == self.escape => self.is_after_escape = true,
            State::Bare if ends_field => {
                self.end_bare_field(out);
                out.push(byte);
            }
            State::Bare if is_quote && self.bare.iter().all(|&byte| byte == b' ') => {
                self.bare.clear();
                self.state = State::Quoted;
                out.push(byte);
            }
            State::Bare => self.bare.push(byte),
            state => {
                self.state = match state {
                    State::Quoted if is_quote => State::Closed,
                    State::Quoted => State::Quoted,
                    State::Closed if is_quote => State::Quoted,
                    _ if ends_field => State::Bare,
                    _ => State::Trailing,
                };
                out.push(byte);
            }
        }
    }

    fn add_text(&mut self, byte: u8, out: &mut Vec<u8>) {
        match self.state {
            State::Bare => self.bare.push(byte),
            _ => self.push_quoted(byte, out),
        }
    }

    fn push_quoted(&self, byte: u8, out: &mut Vec<u8>) {
        if byte == rewritten_quote(self.dialect) {
            out.push(byte);
        }
        out.push(byte);
    }

    fn end_bare_field(&mut self, out: &mut Vec<u8>) {
        let quote = rewritten_quote(self.dialect);
        if self.bare.iter().any(|&byte| byte == quote || self.dialect.ends_field(byte)) {
            out.push(quote);
            for &byte in &self.bare {
                self.push_quoted(byte, out);
            }
            out.push(quote);
            self.bare.clear();
        } else {
            out.append(&mut self.bare);
        }
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.is_after_escape) {
            self.add_text(self.escape, out);
        }
        self.end_bare_field(out);
    }
}

impl<R: Read> Read for WithoutEscapes<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() {
            let raw = self.from.fill_buf()?;
            let mut out = Vec::new();
            let len = raw.len();
            for &byte in raw {
                self.rewriter.take(byte, &mut out);
            }
            self.from.consume(len);
            if self.rewriter.bare.len() > MAX_RECORD_BYTES {
                return Err(io::Error::other("it has a field that is longer than the limit of 64 MiB"));
            }
            if len == 0 {
                self.rewriter.finish(&mut out);
                if out.is_empty() {
                    return Ok(0);
                }
            }
            self.ready = Cursor::new(out);
        }
        self.ready.read(buffer)
    }
}
