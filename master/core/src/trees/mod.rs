//! The state tree and the pillar tree: where they come from, their snapshots, and the content of those.

mod content;
mod download;
mod extension_modules;
mod local;
mod mirror;
mod paths;
mod remotes;
mod roots;
mod sides;
mod snapshots;
mod substitute;
mod version;

pub use self::download::Download;
pub use self::local::LocalTrees;
pub use self::paths::content_folder;
pub(crate) use self::paths::private_paths;
pub(crate) use self::roots::PillarSeal;
pub use self::roots::Roots;
pub use self::sides::{Side, SideName};
pub(crate) use self::snapshots::pinned;
pub use self::snapshots::{Taken, Trees};
