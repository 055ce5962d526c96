//! The minion daemon, its job workers and its command line.
