//! Setting up a host: services, imported configuration and `salt-call`.
