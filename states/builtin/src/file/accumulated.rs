use std::collections::HashMap;
use std::path::{Path, PathBuf};

use brine_api::arguments::AbsolutePath;
use brine_api::{Offline, Plan, ReadHandle, Result, State, arguments, fail};
use brine_proto::{Map, Value};
use parking_lot::Mutex;

#[derive(Default)]
struct Accumulator {
    name: String,
    items: Vec<Value>,
    /// The ids of the states that it feeds.
    readers: Vec<String>,
}

/// What a job has gathered for each file. It lives in memory, so a dry run gathers too.
#[derive(Default)]
pub(super) struct Accumulators(Mutex<HashMap<PathBuf, Vec<Accumulator>>>);

impl Accumulators {
    pub(super) fn for_template(host: &ReadHandle, file: &Path) -> Option<Map> {
        let all = host.context.shared::<Self>();
        let all = all.0.lock();
        Some(all.get(file)?.iter().map(|gathered| (&gathered.name, gathered.items.clone())).collect())
    }

    /// The text of the accumulators that feed this state, or of all the file's if none does.
    pub(super) fn for_block(host: &ReadHandle, file: &Path) -> Vec<String> {
        let all = host.context.shared::<Self>();
        let all = all.0.lock();
        let gathered = all.get(file).map_or(&[][..], Vec::as_slice);
        let feeds = |accumulator: &Accumulator| accumulator.readers.iter().any(|id| id == host.state_id());
        let selective = gathered.iter().any(feeds);
        gathered
            .iter()
            .filter(|one| !selective || feeds(one))
            .flat_map(|one| &one.items)
            .map(Value::to_string)
            .collect()
    }
}

arguments! {
    /// Gathers text for a `file.managed` template, which sees it as `accumulator[name]`, or for a
    /// `file.blockreplace`. That state must require or watch this one.
    pub(super) struct Accumulated {
        /// The accumulator.
        name: String,
        /// The file that it is for.
        filename: AbsolutePath,
        /// What to add, unless it is there already.
        text: Value,
    }
}

impl State for Accumulated {
    type Facts = ();
    const OFFLINE: Offline =
        Offline { might_prevent: |own, later, _| own.get("filename") == later.get("name"), ..Offline::NONE };

    fn validate(&self, _: &[String]) -> Result<()> {
        if self.text.is_null() {
            fail!("`file.accumulated` needs the argument `text`");
        }
        Ok(())
    }

    fn check(&self, host: &ReadHandle) -> Result<()> {
        let readers: Vec<_> = host.dependants().filter(|state| state.module == "file").collect();
        if readers.is_empty() {
            fail!("no file state requires or watches the accumulator {}\nhint: give it a `require_in`", self.name);
        }
        let all = host.context.shared::<Accumulators>();
        let mut all = all.0.lock();
        let gathered = all.entry(self.filename.to_path_buf()).or_default();
        let index = gathered.iter().position(|one| one.name == self.name).unwrap_or_else(|| {
            gathered.push(Accumulator { name: self.name.clone(), ..Accumulator::default() });
            gathered.len() - 1
        });
        let accumulator = &mut gathered[index];
        accumulator.readers.extend(readers.iter().map(|state| state.id.clone()));
        for item in self.text.one_or_many() {
            if !accumulator.items.contains(item) {
                accumulator.items.push(item.clone());
            }
        }
        Ok(())
    }

    fn plan(&self, (): ()) -> Result<Plan> {
        Ok(Plan::nothing(format!("Text gathered in {} for {}", self.name, self.filename)))
    }
}
