//! The `file_tree` source: folders become mappings, and each file's content becomes a value.

use std::path::Path;
use std::sync::Arc;

use brine_api::{Error, Result, fail, templating};
use brine_proto::{Map, Value, glob};
use brine_render::Origin;
use brine_render::merge::Merge;
use brine_tree::{FolderTree, Roots, Tree};

use super::{Options, Source};

const OPTIONS: [&str; 8] = [
    "root_dir",
    "follow_dir_links",
    "debug",
    "keep_newline",
    "render_default",
    "renderer_blacklist",
    "renderer_whitelist",
    "template",
];

pub(super) fn fetch(source: &Source<'_>) -> Result<Map> {
    let (options, job, mut added) = (source.options(&OPTIONS)?, source.job, Map::new());
    let Some(root) = options.get::<String>("root_dir")? else { fail!("it needs `root_dir`") };
    if options.0.iter().any(|(name, value)| name.to_string().starts_with("renderer_") && value.is_truthy()) {
        fail!("it cannot limit the renderers, so leave out `renderer_blacklist` and `renderer_whitelist`");
    }
    // A file system that is not mounted must not pass for a tree without secrets.
    if !exists(&*job.tree, &root)? {
        fail!("the folder {root} does not exist");
    }
    let mut groups = source.nodegroups()?;
    groups.sort();
    let folders = groups.iter().map(|group| format!("nodegroups/{group}"));
    for folder in folders.chain([format!("hosts/{}", job.context.job.settings.minion_id)]) {
        let place = format!("{}/{folder}", root.trim_end_matches('/'));
        let found = if root.starts_with('/') {
            let tree = FolderTree::new(Roots::from([("base".to_owned(), vec![Path::new(&place).to_owned()])]));
            Folder { source, options: &options, tree: Arc::new(tree), environment: "base", prefix: String::new() }
                .read()
        } else {
            let Some(path) = brine_tree::normalize(&place) else {
                fail!("a relative `root_dir` must lie within the pillar roots")
            };
            let environment = job.request.pillarenv.as_deref().unwrap_or("base");
            Folder { source, options: &options, tree: job.tree.clone(), environment, prefix: path + "/" }.read()
        }?;
        source.note(&place, &found);
        Merge::recursive(false).apply(&mut added, found);
    }
    Ok(added)
}

/// A relative `root` may be in any environment. One that leads out of the pillar roots gets its own error later.
fn exists(tree: &dyn Tree, root: &str) -> Result<bool> {
    if root.starts_with('/') {
        return Ok(brine_host::system::is_dir(root));
    }
    let path = brine_tree::normalize(root).unwrap_or_default();
    let has_folder = |environment: &str| tree.listing(environment).is_ok_and(|it| it.folders.contains(&path));
    Ok(tree.environments()?.iter().any(|environment| path.is_empty() || has_folder(environment)))
}

struct Folder<'a> {
    source: &'a Source<'a>,
    options: &'a Options,
    tree: Arc<dyn Tree>,
    environment: &'a str,
    /// Empty, or a path that ends in a slash.
    prefix: String,
}

impl Folder<'_> {
    fn read(&self) -> Result<Map> {
        let (listing, mut found) = (self.tree.listing(self.environment)?, Map::new());
        let follows_links = self.options.get("follow_dir_links")?.unwrap_or(false);
        for path in listing.folders.iter().chain(&listing.files) {
            let Some(relative) = path.strip_prefix(&self.prefix) else { continue };
            let mut above = relative.match_indices('/').map(|(end, _)| &path[..self.prefix.len() + end]);
            if follows_links || !above.any(|folder| listing.links.contains_key(folder)) {
                let value =
                    if listing.folders.contains(path) { Map::new().into() } else { self.value(path, relative)? };
                let nested = relative.rsplit('/').fold(value, |inner, name| Map::from_iter([(name, inner)]).into());
                Merge::recursive(false).apply(&mut found, nested.as_map().cloned().unwrap_or_default());
            }
        }
        Ok(found)
    }

    fn value(&self, path: &str, relative: &str) -> Result<Value> {
        let mut content = self.tree.read(self.environment, path)?.unwrap_or_default();
        // Salt matches a file that is not in a subfolder as `./NAME`.
        let is_named = |pattern: &Value| {
            [relative, &format!("./{relative}")].iter().any(|it| glob::matches(&pattern.to_string(), it))
        };
        let keeps_newline = match self.options.0.get("keep_newline") {
            Some(Value::List(patterns)) => patterns.iter().any(is_named),
            _ => self.options.get("keep_newline")?.unwrap_or(false),
        };
        content.pop_if(|last| *last == b'\n' && !keeps_newline);
        let pipeline = self.options.get::<String>("render_default")?;
        let has_pipeline = pipeline.is_some() || (content.starts_with(b"#!") && !content.starts_with(b"#!/"));
        if !(has_pipeline && self.options.get("template")?.unwrap_or(false)) {
            return Ok(Value::from_bytes(content));
        }
        let mut render = templating::pillar_render_context(self.source.job.context, self.tree.clone())?;
        render.default_pipeline = pipeline.unwrap_or(render.default_pipeline);
        let origin = Origin { saltenv: self.environment, path, sls: "" };
        // The cause may quote the file, all of which may be a secret.
        render.render_data(&content, origin, &Map::new()).map(|document| document.value).map_err(|errors| {
            let line = errors.first().and_then(|error| error.location.as_ref()).map_or(0, |at| at.line);
            Error::new(format!("{relative} does not render, at line {line}"))
        })
    }
}
