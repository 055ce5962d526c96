//! The only code that writes to standard output and standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use brine_config::{ConfigError, LogLevel};
use brine_proto::Value;
use brine_proto::job::Exit;
use brine_proto::text::printable;
use brine_render::yaml::DumpOptions;
use tracing::level_filters::LevelFilter;

use crate::Format;
use brine_proto::text::is_unsafe;

/// Why a command could not do its work.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::usage(error)
    }
}

pub fn finish(result: Result<Exit, Failure>) -> ExitCode {
    let exit = result.unwrap_or_else(|failure| {
        note(&format!("error: {}", failure.message));
        failure.exit
    });
    ExitCode::from(exit as u8)
}

pub fn print(text: &str) {
    print_bytes(text.as_bytes());
}

/// Ignores a reader that has closed the pipe, as `head` does, so that the command still ends with the job's exit code.
pub fn print_bytes(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        note(&format!("error: cannot write the output: {error}"));
        std::process::exit(Exit::Failure as i32);
    }
}

/// Writes one document as YAML, as a line of JSON, or else as indented JSON.
pub fn print_data(format: Format, value: &Value) {
    match format {
        Format::Yaml => {
            print(&brine_render::yaml::dump(value, &DumpOptions { sort_keys: false, ..DumpOptions::default() }))
        }
        _ => print_view(format, value),
    }
}

/// Does the same as [`print_data`] for a typed value.
pub fn print_view(format: Format, view: &impl serde::Serialize) {
    match format {
        Format::Yaml => print_data(format, &Value::of(view)),
        Format::Jsonl => print(&json_line(serde_json::to_string(view))),
        _ => print(&json_line(serde_json::to_string_pretty(view))),
    }
}

/// JSON may hold DEL and the C1 controls as they are, and terminals obey some of them.
fn json_line(json: serde_json::Result<String>) -> String {
    let json = json.expect("values have text keys in JSON") + "\n";
    if !json.contains(is_unsafe) {
        return json;
    }
    json.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}

/// Text that follows a result: on standard output, unless that is kept for data or raw output.
pub fn print_aside(format: Format, text: &str) {
    if format == Format::Highstate { print(&format!("\n{text}")) } else { note(text.trim_end()) }
}

/// A line on standard error.
pub fn note(text: &str) {
    write_stderr(format!("{}\n", printable(text)).as_bytes());
}

pub fn warn(text: &str) {
    note(&format!("warning: {text}"));
}

pub(crate) fn write_stderr(bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}

/// Sends a command's logs to standard error.
pub fn start_logging(level: Option<LogLevel>) {
    let _ = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_max_level(level.map_or(LevelFilter::WARN, |level| level.0))
        .log_internal_errors(false)
        .without_time()
        .try_init();
}
