//! One TLS setup for every connector.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use weir_runtime::{Fault, OrFault};

/// The certificates in a PEM file, or else those that the system trusts.
pub(crate) fn roots(private_ca: Option<&Path>) -> Result<RootCertStore, Fault> {
    let mut roots = RootCertStore::empty();
    let certificates = match private_ca {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .or_fault(format_args!("cannot read {}", path.display()))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    roots.add_parsable_certificates(certificates);
    Ok(roots)
}

/// The start of a client's settings, with Weir's one crypto provider.
pub(crate) fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Fault> {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds with no C toolchain beyond cc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().or_fault("cannot set up TLS")
}

/// Settings for a client that checks the server against [`roots`].
pub(crate) fn verifying(private_ca: Option<&Path>) -> Result<ClientConfig, Fault> {
    let roots = roots(private_ca)?;
    if let Some(path) = private_ca
        && roots.is_empty()
    {
        return Err(Fault::new(format!("{} holds no certificate in PEM form", path.display())));
    }
    Ok(client()?.with_root_certificates(roots).with_no_client_auth())
}
