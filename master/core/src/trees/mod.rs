//! The state tree and the pillar tree: where they come from, their snapshots, and the content of those.

mod download;
mod paths;
mod roots;
mod snapshots;

pub use self::download::Download;
pub use self::paths::content_folder;
pub(crate) use self::paths::private_paths;
pub(crate) use self::roots::PillarSeal;
pub use self::roots::Roots;
pub use self::snapshots::Trees;
pub(crate) use self::snapshots::pinned;
