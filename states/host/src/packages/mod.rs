//! apt and dnf behind one interface.

mod apt;
mod dnf;
mod forecast;
mod inventory;
mod joint;
mod lock;
mod manager;
mod prefetch;
mod refresh;
mod rpm_names;
mod transaction;
pub mod version;

pub use apt::stanzas;
pub use joint::{Installation, Joint, Portion, Verdict};
pub use manager::{Candidate, Dependencies, Family, Freshness, Inventory, Manager, Operation, Settings};
pub use refresh::{Outdate, Refresh};
pub use transaction::{DespiteHolds, Transaction};
