//! Tests of the whole core on a paused clock, with a real SQLite store. Minions and other masters are played by the tests.

mod dispatch;
mod harness;
mod leases;
mod presence;
mod rollouts;
