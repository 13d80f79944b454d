//! Sends one request and reads its whole reply.

use std::error::Error;
use std::io::{self, Read};
use std::iter::successors;

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Response, StatusCode};

use super::api::Api;
use super::call::{Call, Reply};

const MOST_REPLY_BYTES: usize = 64 << 20;

/// Why a request got no whole reply.
pub(super) enum TransportError {
    /// It was not sent, but another try might be.
    CannotConnect(String),
    /// It may have arrived.
    Interrupted(String),
    /// It was not sent, and no other try would be.
    Unsendable(String),
    /// It was answered, and no other try would give a better answer.
    Unreadable(String),
}

impl TransportError {
    fn of_sending(error: reqwest::Error) -> TransportError {
        if error.is_builder() {
            TransportError::Unsendable(root_cause(error))
        } else if !error.is_connect() {
            TransportError::Interrupted(root_cause(error))
        } else if is_untrusted_certificate(&error) {
            TransportError::Unsendable(format!("{}; `ca` names a private authority", root_cause(error)))
        } else {
            TransportError::CannotConnect(root_cause(error))
        }
    }

    fn too_large(status: StatusCode) -> TransportError {
        let why = format!("the reply ({status}) is larger than the limit of 64 MiB; ask for smaller pages");
        TransportError::Unreadable(why)
    }
}

fn root_cause(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return "it timed out".into();
    }
    let error = error.without_url();
    let root = successors(Some(&error as &dyn Error), |&error| error.source()).last();
    root.map(ToString::to_string).unwrap_or_default()
}

fn is_untrusted_certificate(error: &(dyn Error + 'static)) -> bool {
    if let Some(error) = error.downcast_ref::<rustls::Error>() {
        return matches!(error, rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented);
    }
    // The `source` of an I/O error skips the error that it wraps.
    match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().is_some_and(|inner| is_untrusted_certificate(inner)),
        None => error.source().is_some_and(is_untrusted_certificate),
    }
}

pub(super) async fn send(api: &Api, call: &Call, token: Option<&str>) -> Result<Reply, TransportError> {
    let client = api.client().map_err(|fault| TransportError::Unsendable(fault.message))?;
    let mut request =
        client.request(call.method.clone(), call.url.clone()).headers(request_headers(api, call)).timeout(api.timeout);
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    if let Some(body) = &call.body {
        request = request.body(body.clone());
    }
    let mut response = request.send().await.map_err(TransportError::of_sending)?;
    let status = response.status();
    let body = read_body(&mut response).await?;
    let headers = std::mem::take(response.headers_mut());
    let body = decompress(body, &headers, status)?;
    let shown = format!("{} answered {status}", api.describe(call));
    Ok(Reply { status, headers, body, url: call.url.clone(), shown, refusal: None })
}

fn request_headers(api: &Api, call: &Call) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    if call.body.is_some() {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    // A gateway in front of the API stands in front of its token URL too.
    if api.is_own_origin(&call.url) {
        headers.extend(api.credentials.clone());
    }
    headers.extend(call.headers.clone());
    headers
}

async fn read_body(response: &mut Response) -> Result<Vec<u8>, TransportError> {
    let status = response.status();
    let cut_short =
        |error| TransportError::Interrupted(format!("the reply ({status}) was cut short: {}", root_cause(error)));
    let mut body = Vec::new();
    while let Some(part) = response.chunk().await.map_err(cut_short)? {
        let announced = response.content_length().unwrap_or(0) as usize;
        if announced.max(body.len() + part.len()) > MOST_REPLY_BYTES {
            return Err(TransportError::too_large(status));
        }
        body.extend_from_slice(&part);
    }
    Ok(body)
}

/// A body without its `Content-Encoding`. The limit holds for what it unpacks to.
fn decompress(body: Vec<u8>, headers: &HeaderMap, status: StatusCode) -> Result<Vec<u8>, TransportError> {
    if body.is_empty() {
        return Ok(body);
    }
    let coding = headers.get(CONTENT_ENCODING).map(|coding| coding.as_bytes().trim_ascii().to_ascii_lowercase());
    let decoder: Box<dyn Read> = match coding.as_deref() {
        Some(b"gzip" | b"x-gzip") => Box::new(MultiGzDecoder::new(&body[..])),
        Some(b"deflate") => Box::new(ZlibDecoder::new(&body[..])),
        _ => return Ok(body),
    };
    let mut plain = Vec::new();
    if let Err(why) = decoder.take(MOST_REPLY_BYTES as u64 + 1).read_to_end(&mut plain) {
        return Err(TransportError::Interrupted(format!("the reply ({status}) cannot be unpacked: {why}")));
    }
    if plain.len() > MOST_REPLY_BYTES { Err(TransportError::too_large(status)) } else { Ok(plain) }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_gzipped_reply_is_unpacked_up_to_the_limit() {
        let headers = HeaderMap::from_iter([(CONTENT_ENCODING, HeaderValue::from_static("GZIP"))]);
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(&[b' '; 1 << 20]).unwrap();
        let member = packer.finish().unwrap();
        let unpacked = |body: Vec<u8>| decompress(body, &headers, StatusCode::OK).map(|plain| plain.len());
        assert!(matches!(unpacked(member.repeat(2)), Ok(len) if len == 2 << 20));
        assert!(matches!(unpacked(member.repeat(65)), Err(TransportError::Unreadable(_))));
        assert!(matches!(unpacked(member[..99].to_vec()), Err(TransportError::Interrupted(_))));
    }
}
