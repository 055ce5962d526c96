//! The one feed of events, and those of its readers that serve operators.

mod counts;
mod feed;
mod subscription;
mod tagged;

pub use self::counts::{Ended, EndedWork, StateOutcome};
pub use self::feed::{Batch, DurableReader, Feed, FeedReader};
pub use self::subscription::{Events, Subscription};
pub use self::tagged::{TaggedEvent, Tagger};
pub(crate) use self::tagged::{function_of, listed_arguments, orchestration_return, return_of};
