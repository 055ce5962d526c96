//! End-to-end tests, conformance cases and load tools.
