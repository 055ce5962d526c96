//! A daemon's log on standard error, with a level that can change. In the journal each line carries its priority.

use std::sync::OnceLock;
use std::{fmt, io};

use brine_config::LogLevel;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, reload};

static LEVEL: OnceLock<reload::Handle<LevelFilter, Registry>> = OnceLock::new();

/// Starts the log, or changes its level.
pub fn log_at(level: Option<LogLevel>) {
    let level = level.map_or(LevelFilter::INFO, |level| level.0);
    let _ = LEVEL.get_or_init(start).reload(level);
}

fn start() -> reload::Handle<LevelFilter, Registry> {
    let (level, handle) = reload::Layer::new(LevelFilter::INFO);
    let logs = tracing_subscriber::registry().with(level);
    let _ = if goes_to_journal() {
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        logs.with(lines.event_format(WithPriority)).try_init()
    } else {
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
        logs.with(lines.with_target(false)).try_init()
    };
    handle
}

/// Child processes inherit the variable, so it counts only if it names this process's own standard error.
fn goes_to_journal() -> bool {
    let own = rustix::fs::fstat(io::stderr()).ok().map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
    own.is_some() && own == std::env::var("JOURNAL_STREAM").ok()
}

struct WithPriority;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for WithPriority {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        // Each line is an entry of its own, and a peer's text must not choose its priority.
        message.lines().try_for_each(|line| writeln!(writer, "<{priority}>{line}"))
    }
}
