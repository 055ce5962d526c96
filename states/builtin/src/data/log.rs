//! Writing to the log from a template.

use brine_api::function::{Function, computes};

macro_rules! logger {
    ($name:literal, $level:ident) => {
        computes($name, "message, *args", "Writes the message to the log at that level.", |context, call| {
            if !context.job.observer.hides(context.host.task) {
                tracing::$level!("{}", context.job.secrets.redact(&call.value("message").to_string()));
            }
            Ok(true.into())
        })
    };
}

pub(super) const FUNCTIONS: &[Function] = &[
    logger!("log.trace", trace),
    logger!("log.debug", debug),
    logger!("log.info", info),
    logger!("log.warning", warn),
    logger!("log.error", error),
    logger!("log.critical", error),
    logger!("log.exception", error),
];
