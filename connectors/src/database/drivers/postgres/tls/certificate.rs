//! What a certificate says, for the kinds that libpq takes and the web's rules do not.

use std::net::IpAddr;

use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::{CertificateError, Error};
use x509_cert::der::asn1::Any;
use x509_cert::der::oid::db::rfc4519::CN;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, NameConstraints, SubjectAltName};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{TbsCertificate, Version};

pub(super) type Algorithms = [&'static dyn SignatureVerificationAlgorithm];

#[derive(Debug, PartialEq)]
pub(super) struct Certificate(x509_cert::Certificate);

impl Certificate {
    pub fn parse(der: &CertificateDer) -> Result<Certificate, Error> {
        x509_cert::Certificate::from_der(der).map(Certificate).map_err(|_| CertificateError::BadEncoding.into())
    }

    fn body(&self) -> &TbsCertificate {
        self.0.tbs_certificate()
    }

    /// Whether it is of version 1, which has no extensions.
    pub fn is_bare(&self) -> bool {
        self.body().version() == Version::V1 && self.body().extensions().is_none()
    }

    pub fn is_self_issued(&self) -> bool {
        self.body().issuer() == self.body().subject()
    }

    /// Whether it may sign others, once it is trusted.
    pub fn is_authority(&self) -> bool {
        let may_sign =
            self.body().get_extension::<KeyUsage>().is_ok_and(|usage| usage.is_none_or(|(_, it)| it.key_cert_sign()));
        match self.body().get_extension::<BasicConstraints>() {
            Ok(Some((_, constraints))) => may_sign && constraints.ca,
            Ok(None) => may_sign && self.is_self_issued(),
            Err(_) => false,
        }
    }

    pub fn limits_names(&self) -> bool {
        !matches!(self.body().get_extension::<NameConstraints>(), Ok(None))
    }

    pub fn check_dates(&self, now: UnixTime) -> Result<(), Error> {
        let validity = self.body().validity();
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        Ok(())
    }

    pub fn public_key(&self) -> Result<Vec<u8>, Error> {
        self.body().subject_public_key_info().to_der().map_err(|_| CertificateError::BadEncoding.into())
    }

    /// Whether its key made `signature`, by one of `algorithms`.
    pub fn has_signed(&self, message: &[u8], signature: &[u8], algorithms: &Algorithms) -> bool {
        let key = self.body().subject_public_key_info();
        let mut fitting = algorithms.iter().filter(|algorithm| is_same(&key.algorithm, &algorithm.public_key_alg_id()));
        fitting
            .any(|algorithm| algorithm.verify_signature(key.subject_public_key.raw_bytes(), message, signature).is_ok())
    }

    pub fn has_issued(&self, other: &Certificate, algorithms: &Algorithms) -> bool {
        let mut named = algorithms.to_vec();
        named.retain(|algorithm| is_same(other.body().signature(), &algorithm.signature_alg_id()));
        self.body().subject() == other.body().issuer()
            && other.body().to_der().is_ok_and(|body| self.has_signed(&body, other.0.signature().raw_bytes(), &named))
    }

    /// The names that libpq compares with `host`: the alternative ones, and the common name unless one of those is of
    /// the host's own kind.
    pub fn names_for(&self, host: &ServerName) -> Vec<String> {
        let Ok(alternatives) = self.body().get_extension::<SubjectAltName>() else { return Vec::new() };
        let is_address = matches!(host, ServerName::IpAddress(_));
        let mut names = Vec::new();
        let mut has_own_kind = false;
        for name in alternatives.into_iter().flat_map(|(_, names)| names.0) {
            match name {
                GeneralName::DnsName(name) => {
                    has_own_kind |= !is_address;
                    names.push(name.to_string());
                }
                GeneralName::IpAddress(bytes) => {
                    has_own_kind |= is_address;
                    names.extend(address(bytes.as_bytes()).map(|address| address.to_string()));
                }
                _ => {}
            }
        }
        if !has_own_kind {
            let mut parts = self.body().subject().iter();
            names.extend(
                parts.find(|part| part.oid == CN).map(|part| String::from_utf8_lossy(part.value.value()).into()),
            );
        }
        names
    }
}

/// `contents` is an identifier less its tag and length.
fn is_same(identifier: &AlgorithmIdentifierOwned, contents: &[u8]) -> bool {
    Any::encode_from(identifier).is_ok_and(|encoded| encoded.value() == contents)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// A leading `*` stands for one label of a name.
pub(super) fn is_name_of(name: &str, host: &ServerName) -> bool {
    let text = host.to_str();
    match (name.strip_prefix("*."), host) {
        (Some(domain), ServerName::DnsName(_)) => {
            text.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
        }
        _ => name.eq_ignore_ascii_case(&text),
    }
}
