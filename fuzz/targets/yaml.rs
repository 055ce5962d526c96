//! Any text loads or gets a located error, and what loads comes back the same from a dump.

#![no_main]

use brine_proto::Value;
use brine_render::yaml::{self, DumpOptions, Style};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = brine_render::parse_argument(text);
    match yaml::load(text) {
        Err(error) => assert!(error.location.is_some(), "{error}"),
        Ok(value) if has_nan(&value) => {}
        Ok(value) => {
            let style = [Style::Block, Style::Flow, Style::Mixed][text.len() % 3];
            let dumped = yaml::dump(&value, &DumpOptions { style, ..DumpOptions::default() });
            assert_eq!(yaml::load(&dumped), Ok(value), "{dumped}");
        }
    }
});

/// Its sign is not written.
fn has_nan(value: &Value) -> bool {
    match value {
        Value::Float(number) => number.is_nan(),
        Value::List(items) => items.iter().any(has_nan),
        Value::Map(map) => map.keys().chain(map.values()).any(has_nan),
        _ => false,
    }
}
