//! Answers the questions that Salt's file client would put to its master.

use brine_api::{Context, Result};
use brine_proto::{Arguments, Map, Value, map};

use crate::scope::Scope;

/// With a `path`, the answer is where that file lies. With only a `saltenv`, it is that environment's listing, and
/// with neither it is the environments' names.
pub(crate) fn answer_about_tree(context: &Context, question: &Arguments) -> Result<Value> {
    let tree = Scope::of(context).tree.unwrap_or_else(|| context.job.tree.clone());
    let text = |key| question.named.get(key).and_then(Value::as_str);
    Ok(match (text("saltenv"), text("path")) {
        (None, _) => tree.environments()?.into(),
        (Some(saltenv), None) => {
            let listing = tree.listing(saltenv)?;
            let (files, folders): (Value, Value) = (listing.files.iter().collect(), listing.folders.iter().collect());
            map! {"files" => files, "folders" => folders, "links" => listing.links.iter().collect::<Map>()}.into()
        }
        (Some(saltenv), Some(path)) => {
            let file = tree.locate(saltenv, path)?;
            file.map(|file| map! {"path" => file.local_path.to_string_lossy().into_owned(), "mode" => file.mode}).into()
        }
    })
}
