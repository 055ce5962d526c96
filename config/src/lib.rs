//! The configuration files of master and minion.
