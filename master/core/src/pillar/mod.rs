//! Gives a minion its pillar: from the sources that its job is pinned to, and with only the secrets that it is
//! approved for.

mod activity;
mod approval;
mod confine;
mod functions;
mod gains;
mod keys;
mod operators_file;
mod pool;
pub(crate) mod render;
mod requests;
mod vault;
mod worker;

pub(crate) use self::approval::{ApprovedPillar, changed_grains};
pub use self::keys::{Keys, NoKeys, OwnKeys, RenderRequest, WithRunners};
pub use self::operators_file::render_operators_file;
pub use self::pool::PillarPool;
pub use self::render::PillarErrors;
pub use self::requests::PillarRequests;
pub use self::worker::{PillarWorker, Render, Setup};
