//! Empties comment lines. Their line ends stay, so that line numbers hold.

use std::io::{self, Read};

use super::options::CsvOptions;
use crate::files::stream::Bytes;

#[derive(Clone, Copy, PartialEq)]
enum State {
    LineStart,
    FieldStart,
    Bare,
    Quoted,
    EscapedBare,
    EscapedQuoted,
    Comment,
}

pub(super) struct WithoutComments {
    from: Bytes,
    comment: u8,
    delimiters: Vec<u8>,
    quote: Option<u8>,
    escape: Option<u8>,
    state: State,
}

impl WithoutComments {
    pub fn new(from: Bytes, comment: u8, options: &CsvOptions) -> WithoutComments {
        let delimiters = options.possible_delimiters().to_vec();
        let quote = options.quote;
        let escape = options.escape;
        WithoutComments { from, comment, delimiters, quote, escape, state: State::LineStart }
    }

    fn after(&self, byte: u8) -> State {
        let is_quote = Some(byte) == self.quote;
        let is_escape = Some(byte) == self.escape;
        match self.state {
            State::EscapedBare => State::Bare,
            State::EscapedQuoted => State::Quoted,
            State::Quoted if is_escape => State::EscapedQuoted,
            // A second quote opens the field again.
            State::Quoted if is_quote => State::FieldStart,
            State::Quoted => State::Quoted,
            _ if byte == b'\r' || byte == b'\n' => State::LineStart,
            State::Comment => State::Comment,
            State::LineStart if byte == self.comment => State::Comment,
            State::LineStart | State::FieldStart if is_quote => State::Quoted,
            State::LineStart | State::FieldStart if byte == b' ' => State::FieldStart,
            _ if is_escape => State::EscapedBare,
            _ if self.delimiters.contains(&byte) => State::FieldStart,
            _ => State::Bare,
        }
    }
}

impl Read for WithoutComments {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.from.read(buffer)?;
            let mut kept = 0;
            for at in 0..read {
                self.state = self.after(buffer[at]);
                buffer[kept] = buffer[at];
                kept += usize::from(self.state != State::Comment);
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
