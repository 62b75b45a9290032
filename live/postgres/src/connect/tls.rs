//! TLS with the meanings of libpq's `sslmode`.

use std::sync::Arc;

use reparent_scenarios::Error;
use ring::digest;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912::{
    ECDSA_WITH_SHA_384, ECDSA_WITH_SHA_512, SHA_384_WITH_RSA_ENCRYPTION,
    SHA_512_WITH_RSA_ENCRYPTION,
};

use super::address::Address;

type Certificates = Vec<CertificateDer<'static>>;

/// How to open TLS to this address.
pub(super) fn tls_config(address: &Address) -> Result<ClientConfig, Error> {
    let mode = address.ssl_mode();
    let trusted = match address.file("sslrootcert", ".postgresql/root.crt") {
        Some(path) if path.as_os_str() == "system" => {
            Some(rustls_native_certs::load_native_certs().certs)
        }
        // With a root certificate, libpq takes `require` for `verify-ca`.
        Some(path) if mode != "prefer" && mode != "allow" => Some(certificates(&path)?),
        None if mode.starts_with("verify") => {
            return Err(Error::new(format!(
                "the sslmode `{mode}` needs a root certificate: give its file as `sslrootcert`, or `sslrootcert=system`"
            )));
        }
        _ => None,
    };
    #[allow(deprecated, reason = "the other provider needs cmake, and minutes to build")]
    let provider = rustls::crypto::ring::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { trusted, checks_name: mode == "verify-full", algorithms };
    let refuse = |error| Error::new(format!("cannot set up TLS: {error}"));
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().map_err(refuse)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some(certificate) = address.file("sslcert", ".postgresql/postgresql.crt") else {
        return Ok(builder.with_no_client_auth());
    };
    let key = address.file("sslkey", ".postgresql/postgresql.key").unwrap_or(certificate.clone());
    let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, error))?;
    builder.with_client_auth_cert(certificates(&certificate)?, key).map_err(refuse)
}

/// The hash that binds a login to this certificate. RFC 5929 has it use the hash of the
/// certificate's own signature, or SHA-256 if that is a weaker one.
pub(super) fn end_point(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    let algorithm = match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        SHA_384_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_384 => &digest::SHA384,
        SHA_512_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_512 => &digest::SHA512,
        _ => &digest::SHA256,
    };
    Some(digest::digest(algorithm, certificate).as_ref().into())
}

fn certificates(path: &std::path::Path) -> Result<Certificates, Error> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.map_err(|error| unreadable(path, error))
}

fn unreadable(path: &std::path::Path, error: rustls::pki_types::pem::Error) -> Error {
    Error::new(error.to_string()).within(&path.to_string_lossy())
}

#[derive(Debug)]
struct Verifier {
    /// `None` if the connection is only to be encrypted.
    trusted: Option<Certificates>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed certificate is its own root, which a chain may not be.
        if !trusted.contains(certificate) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.trusted.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), |_| {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.trusted.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), |_| {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
