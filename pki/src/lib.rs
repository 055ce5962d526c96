//! Ed25519 identities, trust decisions and TLS configuration.
