//! Rendered data, and the mapping from it back to the source.

use std::sync::Arc;

use brine_proto::{Location, Value};

/// Where a node stands in the rendered text. Its children follow a mapping's entries or a list's items.
#[derive(Clone, Debug, Default)]
pub struct Mark {
    pub(crate) line: u32,
    pub(crate) column: u32,
    pub(crate) children: Vec<Mark>,
}

impl Mark {
    /// The mark of an entry's key or of an item. If none was kept, the parent's mark is used.
    pub fn child(&self, index: usize) -> &Mark {
        self.children.get(index).unwrap_or(self)
    }
}

/// For each line of a template's output, the file and line that wrote it.
#[derive(Debug, Default)]
pub(crate) struct LineMap(pub(crate) Vec<(Arc<str>, u32)>);

/// What a file rendered to.
#[derive(Debug, Default)]
pub struct Document {
    pub value: Value,
    pub mark: Mark,
    pub(crate) file: String,
    /// One per template stage, in the order in which they ran.
    pub(crate) line_maps: Vec<LineMap>,
}

impl Document {
    /// Data that was never text, under the name `file`.
    pub fn of(value: Value, file: &str) -> Self {
        Self { value, file: file.to_owned(), ..Self::default() }
    }

    /// The place in the source, before any templating, that gave rise to `mark`.
    pub fn locate(&self, mark: &Mark) -> Location {
        let mut location = Location { file: self.file.clone(), line: mark.line, column: mark.column };
        for LineMap(lines) in self.line_maps.iter().rev() {
            let origin = (location.line as usize).checked_sub(1).and_then(|index| lines.get(index).or(lines.last()));
            location.column = 0;
            location.line = origin.map_or(0, |(_, line)| *line);
            if let Some((file, _)) = origin.filter(|(file, _)| **file != self.file) {
                location.file = file.to_string();
                break;
            }
        }
        location
    }
}
