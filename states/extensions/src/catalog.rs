//! Which files of the tree are extensions, and what names they might provide. Nothing is run to find out.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use brine_api::{Context, Error, Result};
use brine_host::system;
use brine_tree::{Roots, Tree};
use parking_lot::Mutex;

/// The tree's folders of extensions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Folder {
    Modules,
    States,
    Grains,
    Pillar,
    Utils,
    Executables,
    Runners,
    Beacons,
}

impl Folder {
    const ALL: [Self; 8] = [
        Self::Modules,
        Self::States,
        Self::Grains,
        Self::Pillar,
        Self::Utils,
        Self::Executables,
        Self::Runners,
        Self::Beacons,
    ];

    pub(crate) fn name(self) -> &'static str {
        ["_modules", "_states", "_grains", "_pillar", "_utils", "_extensions", "_runners", "_beacons"][self as usize]
    }
}

const FOR_MINIONS: [Folder; 4] = [Folder::Modules, Folder::States, Folder::Grains, Folder::Executables];

/// Whether a minion's job might use an extension from the tree's folder of this name.
pub fn is_for_minions(folder: &str) -> bool {
    FOR_MINIONS.iter().any(|known| known.name() == folder)
}

/// Whether a minion's job might use an extension from these roots.
pub fn has_extensions(roots: &Roots) -> bool {
    roots.values().flatten().any(|root| FOR_MINIONS.iter().any(|folder| system::is_dir(root.join(folder.name()))))
}

/// Whether the Python host serves the file at `path`. Any other file is run as a program.
pub(crate) fn is_python(path: &str) -> bool {
    path.split('/').next() != Some(Folder::Executables.name())
}

#[derive(Default)]
pub(crate) struct Catalog {
    tree: Option<Arc<dyn Tree>>,
    /// Every file in the folders, with the environment that it comes from.
    files: BTreeMap<String, String>,
    providers: [OnceLock<Vec<Provider>>; Folder::ALL.len()],
    /// Where the Python files, and where the executables, have been unpacked.
    pub(crate) unpacked: [OnceLock<Result<PathBuf>>; 2],
}

/// A file that may provide a module.
pub(crate) struct Provider {
    pub(crate) path: String,
    /// The module's name unless it says otherwise.
    pub(crate) stem: String,
    /// The other names that its source spells out.
    virtual_names: Vec<String>,
    /// Whether it might choose a name that its source does not spell out.
    pub(crate) computes_name: bool,
    /// `None` for an executable, or a file that cannot be read.
    source: Option<String>,
}

/// A job's catalog, and the environments that it was read from.
#[derive(Default)]
pub(crate) struct JobCatalog {
    /// Those that the job uses besides `base`. A later one's file hides an earlier one's.
    pub(crate) environments: Mutex<Vec<String>>,
    pub(crate) catalog: Mutex<Option<Arc<Catalog>>>,
}

/// The job's catalog, which is read on first use.
pub(crate) fn catalog(context: &Context) -> Arc<Catalog> {
    let job = context.shared::<JobCatalog>();
    let mut catalog = job.catalog.lock();
    catalog.get_or_insert_with(|| Arc::new(Catalog::read(context, &job.environments.lock()))).clone()
}

impl Catalog {
    pub(crate) fn read(context: &Context, environments: &[String]) -> Self {
        let Some(tree) = context.job.services.extension_tree(&context.job) else { return Self::default() };
        let mut files = BTreeMap::new();
        for environment in std::iter::once("base").chain(environments.iter().map(String::as_str)) {
            for folder in Folder::ALL {
                match tree.files_below(environment, folder.name()) {
                    Ok(paths) => {
                        let wanted = paths.into_iter().filter(|path| !is_litter(path));
                        files.extend(wanted.map(|path| (path, environment.to_owned())));
                    }
                    Err(error) => context.warn(&format!("the tree's extensions are left out: {error}")),
                }
            }
        }
        Self { tree: Some(tree), files, ..Self::default() }
    }

    pub(crate) fn has_same_files(&self, other: &Self) -> bool {
        self.files == other.files
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub(crate) fn content(&self, path: &str) -> Result<Vec<u8>> {
        let found = self.tree.as_ref().zip(self.files.get(path));
        let content = found.map(|(tree, environment)| tree.read(environment, path)).transpose()?.flatten();
        content.ok_or_else(|| Error::new(format!("{path} is no longer in the tree")))
    }

    pub(crate) fn is_executable(&self, path: &str) -> Result<bool> {
        let found = self.tree.as_ref().zip(self.files.get(path));
        let file = found.map(|(tree, environment)| tree.locate(environment, path)).transpose()?.flatten();
        Ok(file.is_some_and(|file| file.mode & 0o111 != 0))
    }

    pub(crate) fn providers(&self, folder: Folder) -> &[Provider] {
        self.providers[folder as usize].get_or_init(|| {
            let provider = |path: &str| {
                let name = path.strip_prefix(folder.name())?.strip_prefix('/')?;
                let (stem, source) = if folder == Folder::Executables {
                    (name.split('.').next().filter(|_| !name.contains('/'))?, None)
                } else {
                    let stem = name.strip_suffix("/__init__.py").or_else(|| name.strip_suffix(".py"));
                    let stem = stem.filter(|stem| !stem.starts_with('_') && !stem.contains(['/', '.']))?;
                    (stem, self.content(path).ok().map(|content| String::from_utf8_lossy(&content).into_owned()))
                };
                Some(Provider::new(path, stem, source))
            };
            self.paths().filter_map(provider).collect()
        })
    }
}

/// What Python and editors leave beside a source file.
fn is_litter(path: &str) -> bool {
    path.split('/').any(|part| part == "__pycache__" || part.starts_with('.') || part.ends_with('~'))
}

/// What stands between quotes on a line.
fn quoted(line: &str) -> impl Iterator<Item = &str> {
    line.split(['"', '\'']).skip(1).step_by(2)
}

impl Provider {
    fn new(path: &str, stem: &str, source: Option<String>) -> Self {
        let (mut virtual_names, mut computes_name) = (Vec::new(), false);
        let mut in_virtual = false;
        let text = source.as_deref().filter(|source| source.contains("__virtual")).unwrap_or_default();
        for line in text.trim_start_matches('\u{feff}').lines() {
            if line.starts_with(|first: char| !first.is_whitespace() && first != '#') {
                in_virtual = line.starts_with("def __virtual__");
            }
            let named = line.trim_start().starts_with("__virtual").then(|| line.split_once('=')).flatten();
            let returned = line.split_once("return ").filter(|_| in_virtual);
            let Some((_, value)) = named.or(returned) else { continue };
            let value = value.trim_start_matches([' ', '(', '[']);
            if !value.starts_with("False") {
                virtual_names.extend(quoted(value).map(str::to_owned));
                let is_plain = ["True", "__virtualname__", "\"", "'"].iter().any(|plain| value.starts_with(plain));
                computes_name |= !is_plain || value.contains(['+', '%', '{']);
            }
        }
        Self { path: path.to_owned(), stem: stem.to_owned(), virtual_names, computes_name, source }
    }

    pub(crate) fn is_named(&self, module: &str) -> bool {
        self.stem == module || self.virtual_names.iter().any(|name| name == module)
    }

    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.source.as_ref().is_some_and(|source| source.contains(word))
    }

    /// False only if the source plainly has no such function, so that a built-in one need not wait for Python.
    pub(crate) fn might_define(&self, function: &str) -> bool {
        let Some(source) = &self.source else { return true };
        let aliases = source.contains("__func_alias__");
        source.lines().filter(|line| line.contains(function) || line.contains('*')).any(|line| {
            let words = || line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
            match words().next() {
                Some("def") => words().nth(1) == Some(function),
                Some("from") => line.contains('*') || words().any(|word| word == function),
                first => first == Some(function) || (aliases && quoted(line).any(|name| name == function)),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Provider;

    fn scanned(source: &str) -> Provider {
        Provider::new("_modules/own.py", "own", Some(source.to_owned()))
    }

    #[test]
    fn finds_the_names_that_a_source_spells_out() {
        let named = scanned("\u{feff}__virtualname__ = 'pkg'\r\ndef __virtual__():\r\n    return __virtualname__\r\n");
        assert!(named.is_named("pkg") && named.is_named("own") && !named.computes_name);
        let returned = scanned(
            "def __virtual__():\n    if x:\n        return (False, 'cmd')\n# why\n    return \"web\"\n\
             def other():\n    return 'file'\n",
        );
        assert!(returned.is_named("web") && !returned.is_named("cmd") && !returned.is_named("file"));
        assert!(!returned.computes_name);
        assert!(scanned("def __virtual__(): return pick()").computes_name);
        assert!(scanned("__virtualname__ = 'a' + SUFFIX").computes_name);
    }

    #[test]
    fn tells_a_definition_from_a_use() {
        let source = scanned("__func_alias__ = {'list_': 'list'}\ndef items (a):\n    return a.get('x')\nls = items\n");
        assert!(["list", "items", "ls"].iter().all(|name| source.might_define(name)));
        assert!(!source.might_define("get") && !source.might_define("item"));
        assert!(scanned("from helpers import *").might_define("get"));
    }
}
