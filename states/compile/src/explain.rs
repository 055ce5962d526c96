//! Which files and sources set a key of the pillar, and whose values last.

use std::cell::RefCell;

use brine_proto::{Map, Value, map};
use brine_render::merge::{Merge, Strategy};
use brine_render::{Document, Mark};

/// At most this many keys are named for one source.
const KEYS_NAMED: usize = 50;

/// Follows one key through a render of the pillar.
pub struct Trace {
    key: Vec<String>,
    /// In the order in which they were merged.
    layers: RefCell<Vec<Layer>>,
    /// What follows the names of the files that are being rendered, such as their repository.
    pub origin: RefCell<String>,
}

struct Layer {
    source: String,
    leaves: Vec<Leaf>,
}

/// A value that is not merged key by key, and that lies at, below or above the key.
struct Leaf {
    path: Vec<String>,
    is_list: bool,
    is_empty_map: bool,
}

fn overlaps(one: &[String], other: &[String]) -> bool {
    one.iter().zip(other).all(|(one, other)| one == other)
}

impl Trace {
    pub fn new(key: Vec<String>) -> Self {
        Self { key, layers: RefCell::default(), origin: RefCell::default() }
    }

    /// Notes that `data` is merged next.
    pub fn note(&self, source: &str, data: &Map) {
        self.note_below(source, data, &[]);
    }

    pub(crate) fn note_below(&self, source: &str, data: &Map, above: &[String]) {
        let mut leaves = Vec::new();
        self.collect(data, &mut above.to_vec(), &mut leaves);
        if !leaves.is_empty() {
            self.layers.borrow_mut().push(Layer { source: format!("{source}{}", self.origin.borrow()), leaves });
        }
    }

    /// The file and the line at which a document, which is included below `above`, comes closest to the key.
    pub(crate) fn place_in(&self, document: &Document, above: &[String]) -> String {
        let (mut value, mut mark): (_, &Mark) = (&document.value, &document.mark);
        for step in self.key.iter().skip(above.len()) {
            let mut entries = value.as_map().into_iter().flatten().enumerate();
            let Some((index, (_, inner))) = entries.find(|(_, (name, _))| name.to_string() == *step) else { break };
            (value, mark) = (inner, mark.child(index));
        }
        brine_proto::Location { column: 0, ..document.locate(mark) }.to_string()
    }

    fn collect(&self, data: &Map, path: &mut Vec<String>, leaves: &mut Vec<Leaf>) {
        for (name, value) in data {
            path.push(name.to_string());
            match value {
                _ if !overlaps(path, &self.key) => {}
                Value::Map(inner) if !inner.is_empty() => self.collect(inner, path, leaves),
                Value::Map(_) if path.len() < self.key.len() => {}
                _ => leaves.push(Leaf {
                    path: path.clone(),
                    is_list: value.as_list().is_some(),
                    is_empty_map: value.as_map().is_some(),
                }),
            }
            path.pop();
        }
    }

    /// Each source with its outcome. No value is given, since one that was overridden may be another minion's secret.
    pub fn origins(&self, pillar: &Map, merge: Merge) -> Vec<Map> {
        let (layers, pillar) = (self.layers.borrow(), Value::from(pillar.clone()));
        let replaces = |later: &Leaf, leaf: &Leaf| {
            let is_appended = merge.lists && later.is_list && leaf.is_list && later.path == leaf.path;
            let adds_nothing = later.is_empty_map && later.path.len() < leaf.path.len();
            overlaps(&later.path, &leaf.path) && !(merge.strategy == Strategy::Recurse && (is_appended || adds_nothing))
        };
        let exists = |path: &[String]| path.iter().try_fold(&pillar, |value, step| value.child(step)).is_some();
        let has_value = exists(&self.key);
        let lasting = |(index, layer): (usize, &Layer)| {
            let later = || layers[index + 1..].iter().flat_map(|later| &later.leaves);
            let is_there = |leaf: &&Leaf| exists(&leaf.path);
            let leaves =
                layer.leaves.iter().filter(is_there).filter(|leaf| !later().any(|later| replaces(later, leaf)));
            leaves.map(|leaf| leaf.path.join(":")).collect()
        };
        let lasting: Vec<Vec<String>> = layers.iter().enumerate().map(lasting).collect();
        let winners = lasting.iter().filter(|keys| !keys.is_empty()).count();
        let origin = |(layer, keys): (&Layer, &Vec<String>)| match (keys.len(), winners) {
            (0, _) => map! {"source" => &layer.source, "outcome" => "overridden"},
            _ if !has_value => map! {"source" => &layer.source, "outcome" => "removed"},
            (_, 1) => map! {"source" => &layer.source, "outcome" => "won"},
            _ => {
                map! {"source" => &layer.source, "outcome" => "merged", "keys" => keys.iter().take(KEYS_NAMED).collect::<Value>()}
            }
        };
        layers.iter().zip(&lasting).map(origin).collect()
    }
}
