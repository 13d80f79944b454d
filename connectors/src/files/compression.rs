//! `.gz` and `.zst`.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::bufread::GzDecoder;

use super::stream::Bytes;

const BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// The compression that a name's last extension says, and the name without it.
    pub fn of(name: &str) -> (Option<Compression>, &str) {
        match name.rsplit_once('.').map(|(stem, extension)| (stem, extension.to_lowercase())) {
            Some((stem, extension)) if extension == "gz" => (Some(Compression::Gzip), stem),
            Some((stem, extension)) if extension == "zst" => (Some(Compression::Zstd), stem),
            _ => (None, name),
        }
    }

    /// What the bytes of a file hold, compressed or not.
    pub fn content(compression: Option<Compression>, bytes: impl Read + Send + 'static) -> io::Result<Bytes> {
        match compression {
            Some(compression) => compression.decompress(Box::new(bytes)),
            None => Ok(Box::new(bytes)),
        }
    }

    /// As [`Compression::content`], for a file that is only read. Tapes and some transfers pad gzip with zeros, after which
    /// other programs would see nothing that is added.
    pub fn padded_content(compression: Option<Compression>, bytes: Bytes) -> io::Result<Bytes> {
        if compression != Some(Compression::Gzip) {
            return Compression::content(compression, bytes);
        }
        Ok(Box::new(PaddedGzip(Some(GzDecoder::new(BufReader::with_capacity(BUFFER_BYTES, bytes))))))
    }

    /// A little content as a stream of its own.
    pub fn compress(compression: Option<Compression>, content: &[u8]) -> io::Result<Vec<u8>> {
        let mut compressor = Compressor::new(Vec::new(), compression)?;
        compressor.writer().write_all(content)?;
        compressor.finish()
    }

    fn decompress(self, compressed: Bytes) -> io::Result<Bytes> {
        let compressed = BufReader::with_capacity(BUFFER_BYTES, compressed);
        Ok(match self {
            Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(compressed)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(compressed)?),
        })
    }
}

/// Gzip streams one after another, each of which zeros may follow. It holds `None` after the last.
struct PaddedGzip(Option<GzDecoder<BufReader<Bytes>>>);

impl Read for PaddedGzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(stream) = &mut self.0 {
            let read = stream.read(buffer)?;
            if read > 0 || buffer.is_empty() {
                return Ok(read);
            }
            let rest = stream.get_mut().fill_buf()?;
            match rest.iter().take_while(|&&byte| byte == 0).count() {
                _ if rest.is_empty() => self.0 = None,
                0 => self.0 = self.0.take().map(|ended| GzDecoder::new(ended.into_inner())),
                zeros => stream.get_mut().consume(zeros),
            }
        }
        Ok(0)
    }
}

/// Bytes on their way to a `W`. Both formats allow one stream after another, so a file can be added to.
pub(super) enum Compressor<W: Write> {
    Plain(W),
    Gzip(Box<flate2::write::GzEncoder<W>>),
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Compressor<W> {
    pub fn new(to: W, compression: Option<Compression>) -> io::Result<Compressor<W>> {
        Ok(match compression {
            None => Compressor::Plain(to),
            Some(Compression::Gzip) => {
                Compressor::Gzip(Box::new(flate2::write::GzEncoder::new(to, flate2::Compression::new(3))))
            }
            Some(Compression::Zstd) => {
                let mut encoder = zstd::Encoder::new(to, 0)?;
                encoder.include_checksum(true)?;
                Compressor::Zstd(encoder)
            }
        })
    }

    pub fn writer(&mut self) -> &mut dyn Write {
        match self {
            Compressor::Plain(to) => to,
            Compressor::Gzip(to) => to,
            Compressor::Zstd(to) => to,
        }
    }

    /// What is written to it comes before the stream, if nothing has been written to that yet.
    pub fn destination(&mut self) -> &mut W {
        match self {
            Compressor::Plain(to) => to,
            Compressor::Gzip(to) => to.get_mut(),
            Compressor::Zstd(to) => to.get_mut(),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Compressor::Plain(to) => Ok(to),
            Compressor::Gzip(to) => to.finish(),
            Compressor::Zstd(to) => to.finish(),
        }
    }
}
