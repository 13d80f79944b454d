//! Judges a server's certificate: by the web's rules, and then by those that libpq adds.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use weir_runtime::{Fault, OrFault};

use super::certificate::{Algorithms, Certificate, is_name_of};

/// The certificates that are trusted.
#[derive(Debug)]
pub(super) struct Authorities {
    trusted: Vec<Certificate>,
    /// `None` if none of them may sign others.
    web: Option<Arc<WebPkiServerVerifier>>,
    checks_revocation: bool,
}

fn refusal(why: &str) -> Error {
    Error::General(format!("the server's certificate {why}"))
}

impl Authorities {
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        revocations: Vec<CertificateRevocationListDer<'static>>,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Authorities, Fault> {
        let mut roots = RootCertStore::empty();
        let mut trusted = Vec::new();
        for der in certificates {
            let Ok(certificate) = Certificate::parse(&der) else { continue };
            // rustls takes a root as it is, and libpq does not.
            if certificate.is_authority() && certificate.check_dates(UnixTime::now()).is_ok() {
                roots.add_parsable_certificates([der]);
            }
            trusted.push(certificate);
        }
        let checks_revocation = !revocations.is_empty();
        let mut web = None;
        if !roots.is_empty() {
            let builder = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone());
            let built = builder.with_crls(revocations).enforce_revocation_expiration().build();
            web =
                Some(built.or_fault("cannot use the revocation list, which must be of version 2, with a CRL number")?);
        }
        Ok(Authorities { trusted, web, checks_revocation })
    }

    /// Checks all but the name.
    fn check_issuer(&self, shown: &Shown, algorithms: &Algorithms) -> Result<(), Error> {
        let own = Certificate::parse(shown.own)?;
        let is_trusted_itself = own.is_self_issued() && self.trusted.contains(&own);
        if is_trusted_itself || own.is_bare() {
            if self.checks_revocation {
                return Err(refusal(&format!("cannot be checked against a revocation list; {REISSUE}")));
            }
            own.check_dates(shown.now)?;
            return if is_trusted_itself { Ok(()) } else { self.check_bare(&own, shown.now, algorithms) };
        }
        let Some(web) = &self.web else { return Err(refusal(UNKNOWN_ISSUER)) };
        match web.verify_server_cert(shown.own, shown.chain, shown.host, &[], shown.now) {
            Ok(_) => Ok(()),
            // The name is the last thing that it checks.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(()),
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => Err(refusal(UNKNOWN_ISSUER)),
            Err(Error::InvalidCertificate(CertificateError::Other(cause))) => Err(refusal(&format!(
                "cannot be verified ({cause}); if it is self-signed, give it as `sslrootcert`, and if not, {REISSUE}"
            ))),
            Err(error) => Err(error),
        }
    }

    /// A certificate of version 1 is taken straight from a trusted authority, which leaves no path to validate.
    fn check_bare(&self, own: &Certificate, now: UnixTime, algorithms: &Algorithms) -> Result<(), Error> {
        let mut issuers = self.trusted.iter().filter(|issuer| issuer.is_authority() && issuer.check_dates(now).is_ok());
        if !self.limit_names() && issuers.any(|issuer| issuer.has_issued(own, algorithms)) {
            return Ok(());
        }
        Err(refusal(&format!(
            "is of X.509 version 1, and so must be signed directly by a valid authority in `sslrootcert`, with SHA-256 \
             or better and no name constraints; add its issuer to that file, or {REISSUE}"
        )))
    }

    fn limit_names(&self) -> bool {
        self.trusted.iter().any(Certificate::limits_names)
    }

    fn check_name(&self, shown: &Shown) -> Result<(), Error> {
        if ParsedCertificate::try_from(shown.own).is_ok_and(|own| verify_server_name(&own, shown.host).is_ok()) {
            return Ok(());
        }
        let names = Certificate::parse(shown.own)?.names_for(shown.host);
        if !names.iter().any(|name| is_name_of(name, shown.host)) {
            return Err(refusal(&format!(
                "is for {names:?}, not for {}; connect by one of its names, with `hostaddr` if that does not resolve",
                shown.host.to_str()
            )));
        }
        // Name constraints have been checked only against the alternative names.
        let limits_names = |issuer: &CertificateDer| Certificate::parse(issuer).map_or(true, |it| it.limits_names());
        if self.limit_names() || shown.chain.iter().any(limits_names) {
            return Err(refusal(&format!("has its name where name constraints cannot be checked; {REISSUE}")));
        }
        Ok(())
    }
}

const UNKNOWN_ISSUER: &str = "is not signed by an authority that is trusted and has not expired; give that authority's certificate as `sslrootcert`";
const REISSUE: &str = "have it issued again with a subjectAltName and basicConstraints=CA:FALSE";

/// What a server has shown, as which host, and when.
struct Shown<'a> {
    own: &'a CertificateDer<'a>,
    chain: &'a [CertificateDer<'a>],
    host: &'a ServerName<'a>,
    now: UnixTime,
}

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` for the modes that encrypt and check nothing.
    pub authorities: Option<Authorities>,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        host: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(authorities) = &self.authorities {
            let shown = Shown { own, chain, host, now };
            authorities.check_issuer(&shown, self.algorithms.all)?;
            if self.checks_name {
                authorities.check_name(&shown)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(own).is_ok() {
            return rustls::crypto::verify_tls12_signature(message, own, signed, &self.algorithms);
        }
        let own = Certificate::parse(own)?;
        let mut of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        if of_scheme.any(|(_, algorithms)| own.has_signed(message, signed.signature(), algorithms)) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(own).is_ok() {
            return rustls::crypto::verify_tls13_signature(message, own, signed, &self.algorithms);
        }
        let key = Certificate::parse(own)?.public_key()?;
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
