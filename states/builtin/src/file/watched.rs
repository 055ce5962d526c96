//! What is watched for the drift of each file state.

use std::path::Path;

use brine_api::Traits;
use brine_api::watch::{Extent, Watch, Watched};
use brine_host::Host;
use brine_proto::{Map, Value};

const EDITS: [&str; 13] = [
    "append",
    "blockreplace",
    "comment",
    "keyvalue",
    "line",
    "prepend",
    "replace",
    "serialize",
    "uncomment",
    "options_absent",
    "options_present",
    "sections_absent",
    "sections_present",
];

pub(super) const TRAITS: Traits = Traits {
    watched,
    supplies_text: |function| function == "accumulated",
    acts_every_time: |function| function == "touch",
    ..Traits::NONE
};

fn watched(_: &Host, function: &str, arguments: &Map) -> Option<Watched> {
    let path = Path::new(arguments.get("name")?.as_str()?);
    let is_on = |name| arguments.get(name).is_some_and(Value::is_truthy);
    let extent = match function {
        "managed" => {
            let has_content = ["source", "contents", "contents_pillar", "contents_grains"]
                .iter()
                .any(|name| arguments.get(name).is_some_and(|value| !value.is_null()));
            // Such a file is often a log, which is written all the time.
            if has_content && arguments.get("replace") != Some(&false.into()) { Extent::Content } else { Extent::Entry }
        }
        "recurse" => Extent::Tree,
        "directory" if is_on("recurse") || is_on("clean") => Extent::Tree,
        "directory" | "symlink" | "absent" | "exists" | "missing" => Extent::Entry,
        _ if EDITS.contains(&function) => Extent::Content,
        _ => return None,
    };
    path.is_absolute().then(|| Watched { own: vec![Watch::new(path, extent)], ..Watched::default() })
}
