//! What the links `salt`, `salt-call` and the like share: Salt's flags, and output in the shapes that scripts expect.

mod highstate;
mod options;
mod output;

pub use self::options::{SaltOptions, VERSION, is_called};
pub use self::output::{Outputter, SaltOutput};
