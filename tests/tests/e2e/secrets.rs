//! Encrypted pillar and redaction.
