//! What one render may use. Each is far above what real trees need.

/// The stack that a rendering thread needs to reach the limits below, in an unoptimised build too.
pub const STACK_BYTES: usize = 64 << 20;

/// How deep data may nest.
pub const MAX_DEPTH: usize = 100;

/// The nodes that aliases may add to one YAML document.
pub const MAX_ALIASED_NODES: usize = 1_000_000;

/// The nodes of one YAML or JSON document.
pub const MAX_NODES: usize = 2_000_000;

/// The text that one template produces, and the text that aliases may add to a YAML document.
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// The values that one template holds at once.
pub const MAX_MEMORY_BYTES: usize = 256 << 20;

/// The statements, expressions and items that one template goes through.
pub const MAX_STEPS: usize = 20_000_000;

/// One template's own time, leaving out the functions that it calls.
pub const MAX_SECONDS: u64 = 30;

/// How deep macros, includes and imports may call each other.
pub const MAX_CALL_DEPTH: usize = 200;

/// The items of one `range()`, as in Salt.
pub const MAX_RANGE: usize = 100_000;

/// Roughly the memory that `value` takes.
pub(crate) fn footprint(value: &brine_proto::Value) -> usize {
    use brine_proto::Value;
    size_of::<Value>()
        + match value {
            Value::List(items) => items.iter().map(footprint).sum(),
            Value::Map(map) => map.iter().map(|(key, value)| footprint(key) + footprint(value)).sum(),
            scalar => scalar.as_bytes().map_or(0, <[u8]>::len),
        }
}
