use brine_api::arguments::{AbsolutePath, Line};
use brine_api::text::{Lines, TextFile};
use brine_api::{Plan, ReadHandle, Resource, Result, State, arguments, fail};
use brine_proto::{Map, Value};

arguments! {
    /// Sets keys in a file of `key=value` lines.
    pub(super) struct KeyValue {
        /// The file.
        name: AbsolutePath,
        /// One key.
        key: Option<Line>,
        /// Its value.
        value: Option<Line>,
        /// Several keys and their values.
        key_values: Map,
        /// What stands between a key and its value, spaces included.
        separator: Line = "=",
        /// How many lines may set a key; later ones are removed. -1 sets them all.
        count: i64 = 1,
        /// Characters to strip from the start of a line, so that a commented key is taken into use.
        uncomment: Option<Line>,
        /// Match keys in any case.
        key_ignore_case: bool,
        /// Accept a value that differs only in case.
        value_ignore_case: bool,
        /// Add a missing key at the end.
        append_if_not_found: bool,
        /// Add a missing key at the start.
        prepend_if_not_found: bool,
        /// Remove the lines that set none of the keys.
        prune: bool,
        /// Only say whether the file differs.
        search_only: bool,
        /// Succeed if the file is missing.
        ignore_if_missing: bool,
        /// Make the file if it is missing.
        create_if_missing: bool,
        /// Show the difference.
        show_changes: bool = true,
    }
}

fn same(ours: &str, theirs: &str, ignore_case: bool) -> bool {
    ours == theirs || (ignore_case && ours.to_lowercase() == theirs.to_lowercase())
}

impl KeyValue {
    fn pairs(&self) -> Vec<(String, String)> {
        let single = self.key.iter().zip(&self.value).map(|(key, value)| (key.to_string(), value.to_string()));
        single.chain(self.key_values.iter().map(|(key, value)| (key.to_string(), value.to_string()))).collect()
    }

    fn edit(&self, mut lines: Lines, is_new: bool) -> String {
        let (pairs, separator) = (self.pairs(), &*self.separator);
        let mut seen = vec![0; pairs.len()];
        lines.retain(|line| {
            let bare = self
                .uncomment
                .as_ref()
                .map_or(line.trim_start(), |marks| line.trim_start_matches(|c| marks.contains(c)));
            let setting = bare.split_once(separator).and_then(|(key, value)| {
                Some((pairs.iter().position(|(wanted, _)| same(key, wanted, self.key_ignore_case))?, key, value))
            });
            let Some((index, key, value)) = setting else { return !self.prune };
            let dormant = bare.len() < line.len();
            if seen[index] == self.count || (dormant && self.count < 0) {
                return dormant;
            }
            seen[index] += 1;
            if dormant || !same(value.trim(), pairs[index].1.trim(), self.value_ignore_case) {
                *line = format!("{key}{separator}{}", pairs[index].1);
            }
            true
        });
        for ((key, value), _) in pairs.iter().zip(seen).filter(|(_, seen)| *seen == 0 && self.count != 0) {
            if self.append_if_not_found || is_new {
                lines.push(format!("{key}{separator}{value}"));
            } else if self.prepend_if_not_found {
                lines.insert(0, format!("{key}{separator}{value}"));
            }
        }
        lines.text()
    }
}

impl State for KeyValue {
    type Facts = TextFile;

    fn validate(&self, _: &[String]) -> Result<()> {
        if (self.key.is_some() && self.value.is_some()) != self.key_values.is_empty() {
            fail!("either `key` and `value`, or `key_values`, must be given");
        }
        if self.key_values.iter().any(|(key, value)| [key, value].map(Value::to_string).concat().contains(['\n', '\r']))
        {
            fail!("keys and values must be single lines");
        }
        if self.separator.is_empty() {
            fail!("`separator` cannot be empty");
        }
        Ok(())
    }

    fn resources(&self) -> Vec<Resource> {
        self.name.resources()
    }

    fn check(&self, host: &ReadHandle) -> Result<TextFile> {
        host.text_file(&*self.name)
    }

    fn plan(&self, file: TextFile) -> Result<Plan> {
        if !self.create_if_missing {
            if self.ignore_if_missing && !file.exists() {
                return Ok(Plan::nothing(format!("File {} is missing", self.name)));
            }
            file.path_info.existing()?;
        }
        let text = self.edit(file.lines(), !file.exists());
        if self.search_only && text != file.text {
            return Ok(Plan::nothing(format!("File {} differs, and `search_only` is on", self.name)));
        }
        file.plan_edit(&text, || file.diff(&text, self.show_changes), None)
    }
}
