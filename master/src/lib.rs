//! The master daemon and the operator's command line.
