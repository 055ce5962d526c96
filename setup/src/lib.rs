//! Sets a host up to run a master or a minion.
