//! Finds the chunks that a reference names, without going through them all.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use brine_proto::glob;

use crate::HighData;
use crate::chunk::Chunk;
use crate::extend::{DeclarationIndex, Finder};
use crate::reference::Reference;

pub(crate) struct Index<'a> {
    high: &'a HighData,
    chunks: &'a [Chunk],
    /// By ID and by name.
    by_label: HashMap<&'a str, Vec<usize>>,
    /// Each label as it reads forwards and backwards, sorted, so that a glob's fixed start or end narrows the search.
    sorted_labels: OnceCell<[Vec<(String, &'a str)>; 2]>,
    glob_matches: RefCell<HashMap<String, Vec<usize>>>,
    by_file: Vec<Vec<usize>>,
    files_by_sls: HashMap<&'a str, Vec<usize>>,
    finder: Finder,
}

impl<'a> Index<'a> {
    pub(crate) fn new(high: &'a HighData, chunks: &'a [Chunk]) -> Self {
        let mut by_label: HashMap<&str, Vec<usize>> = HashMap::new();
        let mut by_file = vec![Vec::new(); high.files.len()];
        for (index, chunk) in chunks.iter().enumerate() {
            let id = high.id(chunk);
            by_label.entry(id).or_default().push(index);
            if chunk.name != id {
                by_label.entry(&chunk.name).or_default().push(index);
            }
            by_file[chunk.file].push(index);
        }
        let mut files_by_sls: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, file) in high.files.iter().enumerate() {
            files_by_sls.entry(&file.sls).or_default().push(index);
        }
        let (sorted_labels, glob_matches, finder) = Default::default();
        Self { high, chunks, by_label, sorted_labels, glob_matches, by_file, files_by_sls, finder }
    }

    pub(crate) fn labels(&self) -> impl Iterator<Item = &'a str> {
        self.chunks.iter().flat_map(|chunk| [self.high.id(chunk), &chunk.name])
    }

    /// What `require` and the like find; `None` if the reference names nothing. `sls:` takes in the files that the
    /// named one brought into the run.
    pub(crate) fn targets(&self, reference: &Reference) -> Option<Vec<usize>> {
        if reference.scope == "sls" {
            return self.in_files(&reference.name, true);
        }
        let mut found = self.by_label.get(reference.name.as_str()).cloned().unwrap_or_default();
        if glob::is_pattern(&reference.name) {
            let mut cache = self.glob_matches.borrow_mut();
            found.extend(&*cache.entry(reference.name.clone()).or_insert_with(|| self.matching(&reference.name)));
            found.sort_unstable();
            found.dedup();
        }
        found.retain(|&index| {
            reference.scope == "id" || self.high.declaration(self.chunks[index].place).module == reference.scope
        });
        (!found.is_empty()).then_some(found)
    }

    /// What `require_in` and the like find. An ID wins over a name, and `sls:` is only the file's own states.
    pub(crate) fn reverse_targets(&self, reference: &Reference) -> Option<Vec<usize>> {
        if reference.scope == "sls" {
            return self.in_files(&reference.name, false);
        }
        let entry = self.high.entries.get_index_of(&reference.name);
        if let Some(entry) = entry.filter(|_| reference.scope == "id") {
            return Some(self.between((entry, 0), (entry, usize::MAX)).collect());
        }
        let declared = || {
            let places = self.finder.find(self.high, reference);
            (places.len() == 1).then(|| self.between(places[0], places[0]).collect())
        };
        if entry.is_some() {
            declared().or_else(|| self.targets(reference))
        } else {
            self.targets(reference).or_else(declared)
        }
    }

    /// The chunks of the declarations from `first` to `last`.
    fn between(&self, first: DeclarationIndex, last: DeclarationIndex) -> std::ops::Range<usize> {
        self.chunks.partition_point(|chunk| chunk.place < first)
            ..self.chunks.partition_point(|chunk| chunk.place <= last)
    }

    fn in_files(&self, pattern: &str, with_includes: bool) -> Option<Vec<usize>> {
        let files = &self.high.files;
        let named: Vec<usize> = if glob::is_pattern(pattern) {
            (0..files.len()).filter(|&file| glob::matches(pattern, &files[file].sls)).collect()
        } else {
            self.files_by_sls.get(pattern)?.clone()
        };
        let spans = named.into_iter().flat_map(|file| file..if with_includes { files[file].end } else { file + 1 });
        Some(spans.flat_map(|file| &self.by_file[file]).copied().collect())
    }

    fn matching(&self, pattern: &str) -> Vec<usize> {
        let reversed = |text: &str| text.chars().rev().collect::<String>();
        let sorted = self.sorted_labels.get_or_init(|| {
            [str::to_owned, reversed].map(|spell: fn(&str) -> String| {
                let mut labels: Vec<_> = self.by_label.keys().map(|label| (spell(label), *label)).collect();
                labels.sort_unstable();
                labels
            })
        });
        let fixed = [pattern.to_owned(), reversed(pattern)];
        let candidates = sorted.iter().zip(&fixed).map(|(labels, pattern)| {
            let prefix = pattern.split(['*', '?', '[', ']']).next().unwrap_or_default();
            let from = &labels[labels.partition_point(|(spelt, _)| spelt.as_str() < prefix)..];
            &from[..from.partition_point(|(spelt, _)| spelt.starts_with(prefix))]
        });
        let fewest = candidates.min_by_key(|labels| labels.len()).unwrap_or_default();
        let labels = fewest.iter().filter(|(_, label)| glob::matches(pattern, label));
        labels.flat_map(|(_, label)| &self.by_label[label]).copied().collect()
    }
}
