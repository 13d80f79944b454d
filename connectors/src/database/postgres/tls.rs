//! TLS as libpq's `sslmode` means it.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;
use weir_runtime::{Fault, OrFault};

use super::settings::{Settings, Trust};

pub(super) fn connector(settings: &Settings) -> Result<MakeRustlsConnect, Fault> {
    let builder = crate::tls::client()?;
    let verifier = Verifier {
        roots: (settings.trust != Trust::Any)
            .then(|| crate::tls::roots(settings.root_certificate.as_deref()))
            .transpose()?,
        checks_name: settings.trust == Trust::IssuerAndName,
        algorithms: builder.crypto_provider().signature_verification_algorithms,
    };
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((certificate, key)) = &settings.client_files else {
        return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
    };
    let chain =
        CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect).or_fault("cannot read `sslcert`")?;
    let key = PrivateKeyDer::from_pem_file(key).or_fault("cannot read `sslkey`")?;
    Ok(MakeRustlsConnect::new(builder.with_client_auth_cert(chain, key).or_fault("cannot use `sslcert`")?))
}

#[derive(Debug)]
struct Verifier {
    /// `None` for the modes that encrypt and check nothing.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let own = ParsedCertificate::try_from(own)?;
            rustls::client::verify_server_cert_signed_by_trust_anchor(&own, roots, chain, now, self.algorithms.all)?;
            self.checks_name.then(|| rustls::client::verify_server_name(&own, name)).transpose()?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
