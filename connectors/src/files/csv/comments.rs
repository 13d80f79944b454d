//! Empties comment lines. Their line ends stay, so that line numbers hold.

use std::io::{self, Read};

use crate::files::stream::Bytes;

#[derive(Clone, Copy, PartialEq)]
enum State {
    LineStart,
    FieldStart,
    Bare,
    Quoted,
    Comment,
}

pub(super) struct WithoutComments {
    from: Bytes,
    comment: u8,
    delimiters: Vec<u8>,
    quote: Option<u8>,
    state: State,
}

impl WithoutComments {
    pub fn new(from: Bytes, comment: u8, delimiters: &[u8], quote: Option<u8>) -> WithoutComments {
        WithoutComments { from, comment, delimiters: delimiters.to_vec(), quote, state: State::LineStart }
    }

    fn after(&self, byte: u8) -> State {
        let is_quote = Some(byte) == self.quote;
        match self.state {
            // A second quote opens the field again.
            State::Quoted if is_quote => State::FieldStart,
            State::Quoted => State::Quoted,
            _ if byte == b'\r' || byte == b'\n' => State::LineStart,
            State::Comment => State::Comment,
            State::LineStart if byte == self.comment => State::Comment,
            State::LineStart | State::FieldStart if is_quote => State::Quoted,
            _ if self.delimiters.contains(&byte) => State::FieldStart,
            _ => State::Bare,
        }
    }
}

impl Read for WithoutComments {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let (read, mut kept) = (self.from.read(buffer)?, 0);
            for at in 0..read {
                (self.state, buffer[kept]) = (self.after(buffer[at]), buffer[at]);
                kept += usize::from(self.state != State::Comment);
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
