//! Where content comes from: the tree, a local file or a web server.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brine_host::checksum::Checksum;
use brine_host::content::{Content, store_copy};
use brine_host::download::{Answer, shown};
use brine_host::path::PathInfo;
use brine_host::{Error, Result, accounts, fail, system};
use brine_proto::{Digest, Map, Value};

use crate::arguments;
use crate::arguments::{Argument, Line};
use crate::handle::ReadHandle;
use crate::inputs::{Input, Supplied};
use crate::signature::Signatures;
use crate::state::Prefetched;
use crate::templating::{TemplateOrigin, render_file_template};

#[derive(Clone, Debug)]
pub enum Location {
    Tree { path: String, environment: Option<String> },
    Local(PathBuf),
    Web,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub url: String,
    pub location: Location,
    /// In a list of sources, each may come with its own `source_hash`.
    pub hash: Option<String>,
}

impl Source {
    pub fn new(url: &str) -> Result<Self> {
        let location = match url.split_once("://") {
            Some(("salt", rest)) => {
                let (path, environment) =
                    rest.split_once("?saltenv=").map_or((rest, None), |(path, name)| (path, Some(name)));
                // Salt wants a `|` in front of a path that holds a `?`.
                let path = path.strip_prefix('|').unwrap_or(path);
                let Some(path) = brine_tree::normalize(path) else { fail!("{url} lies outside the tree") };
                Location::Tree { path, environment: environment.map(str::to_owned) }
            }
            Some(("http" | "https", _)) => Location::Web,
            Some(("file", path)) if path.starts_with('/') => Location::Local(path.into()),
            None if url.starts_with(['/', '~']) => Location::Local(accounts::expand_home(url)),
            _ => fail!("{} is not a salt://, http://, https:// or file:// address or an absolute path", shown(url)),
        };
        Ok(Self { url: url.to_owned(), location, hash: None })
    }

    pub fn file_name(&self) -> &str {
        self.url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    pub fn is_web(&self) -> bool {
        matches!(self.location, Location::Web)
    }

    fn not_found(&self, host: &ReadHandle) -> Error {
        match &self.location {
            Location::Local(path) => brine_host::path::not_found(path),
            Location::Tree { environment, .. } => {
                let environment = environment.as_ref().unwrap_or(&host.context.saltenv);
                Error::new(format!("{self} was not found in the environment {environment}"))
            }
            Location::Web => Error::new(format!("{self} was not found (404)")),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shown(&self.url))
    }
}

impl Argument for Source {
    fn kind() -> String {
        "source".into()
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let (url, hash) = match value.as_map().filter(|map| map.len() == 1).and_then(|map| map.iter().next()) {
            Some((url, hash)) => (url, Some(hash).filter(|hash| !hash.is_null()).map(Value::to_string)),
            None => (value, None),
        };
        let source = Self::new(String::parse(url)?.trim()).map_err(|cause| format!("is wrong: {cause}"))?;
        Ok(Self { hash, ..source })
    }
}

arguments! {
    pub struct Verification {
        /// The digest that the source must have: bare, as `sha256=...`, or the address of a file that lists it.
        /// A source on the web needs this, `skip_verify` or `use_etag`.
        pub source_hash: Option<String>,
        /// The name under which that file lists the source, if not its own.
        source_hash_name: Option<Line>,
        /// Take the source without checking a digest.
        pub skip_verify: bool,
        /// Download again only when the server's ETag has changed.
        pub use_etag: bool,
        /// Check the server's TLS certificate.
        verify_ssl: bool = true,
        /// Keep a download in Brine's cache.
        keep_source: bool = true,
        signatures: Signatures,
    }
}

pub struct Fetched {
    pub source: Source,
    pub content: Content,
    /// The permission bits of the original, unless it came from the web.
    pub mode: Option<u32>,
}

/// What the caller knows that can spare a download.
#[derive(Clone, Copy, Default)]
pub struct Hints<'a> {
    /// The file that is to get the content. If it already has the right digest, nothing is downloaded.
    pub destination: Option<&'a PathInfo>,
    /// Without a digest to go by, any cached copy will do.
    pub trust_cache: bool,
}

impl Verification {
    /// For functions that have no arguments for this. `source_hash` is checked if there is one.
    pub fn by_hash(source_hash: Option<&str>, required: bool) -> Result<Self> {
        let skip_verify = source_hash.is_none() && !required;
        crate::arguments::Fields::from_named(
            "",
            &brine_proto::map! {"source_hash" => source_hash, "skip_verify" => skip_verify},
        )
    }

    fn stated_hash<'a>(&'a self, source: &'a Source) -> Option<&'a str> {
        let stated = source.hash.as_deref().or(self.source_hash.as_deref()).map(str::trim);
        stated.filter(|stated| !stated.is_empty() && !self.skip_verify)
    }

    pub fn checksum(&self, host: &ReadHandle, source: &Source, destination: Option<&str>) -> Result<Option<Checksum>> {
        let Some(stated) = self.stated_hash(source) else {
            if source.is_web() && !self.skip_verify && !self.use_etag {
                fail!("{source} needs a `source_hash`, or `skip_verify: True`");
            }
            return Ok(None);
        };
        if let Some(checksum) = Checksum::parse(stated) {
            return Ok(Some(checksum));
        }
        let Ok(list) = Source::new(stated) else {
            fail!("the `source_hash` {:?} is neither a digest nor the address of a file", shown(stated));
        };
        let content = host.fetch_plain(&list, self.verify_ssl)?.ok_or_else(|| list.not_found(host))?.0;
        let text = match self.signatures.verify(host, self.signatures.source_hash_sig.as_ref(), &content, true)? {
            Some(signed) => signed,
            None => String::from_utf8_lossy(&content.load()?).into_owned(),
        };
        let names: Vec<_> =
            [self.source_hash_name.as_deref(), Some(source.file_name()), destination].into_iter().flatten().collect();
        match Checksum::find_in(&text, &names) {
            Some(checksum) => Ok(Some(checksum)),
            None => fail!("{list} has no digest for {}", names[0]),
        }
    }

    /// The first of `sources` that exists.
    pub fn fetch(&self, host: &ReadHandle, sources: &[Source], hints: Hints) -> Result<Fetched> {
        for source in sources {
            if let Some((content, mode)) = self.fetch_one(host, source, hints)? {
                self.signatures.verify(host, self.signatures.signature.as_ref(), &content, false)?;
                return Ok(Fetched { source: source.clone(), content, mode });
            }
        }
        match sources {
            [only] => Err(only.not_found(host)),
            _ => fail!(
                "none of the sources exists: {}",
                sources.iter().map(Source::to_string).collect::<Vec<_>>().join(", ")
            ),
        }
    }

    /// Downloads the first of `sources` into the cache, unless `destination` has its content.
    ///
    /// Only a stated digest proves later that the copy is right. An address with a password or a query may hold a
    /// secret, which must not be sent before the states that set up the network have run.
    pub fn prefetch(&self, host: &ReadHandle, sources: &[Source], destination: Option<&Path>) -> Result<Prefetched> {
        let is_plain = |source: &&Source| source.is_web() && !source.url.contains(['@', '?']);
        let source =
            sources.first().filter(is_plain).filter(|source| self.keep_source && !host.has_cached(&source.url));
        let Some((source, checksum)) = source.zip(source.and_then(|source| Checksum::parse(self.stated_hash(source)?)))
        else {
            return Ok(Prefetched::Done);
        };
        let installed = destination.map(|path| host.inspect(path)).transpose()?.filter(PathInfo::is_file);
        if !installed.map_or(Ok(false), |found| checksum.matches(host, &Content::Local(found.path)))?
            && let Answer::Body { file, .. } = host.download(&source.url, self.verify_ssl, None)?
            && checksum.matches(host, &Content::Stored(file.to_path_buf()))?
        {
            host.add_to_cache(&source.url, file)?;
        }
        Ok(Prefetched::Done)
    }

    pub fn fetch_if_there(&self, host: &ReadHandle, source: &Source) -> Result<Option<Content>> {
        Ok(self.fetch_one(host, source, Hints::default())?.map(|(content, _)| content))
    }

    fn fetch_one(&self, host: &ReadHandle, source: &Source, hints: Hints) -> Result<Option<(Content, Option<u32>)>> {
        let destination = hints.destination.and_then(|path_info| path_info.path.file_name()?.to_str());
        let require = |content: &Content, wanted: Option<&Checksum>| {
            let Some(wanted) = wanted else { return Ok(()) };
            let found = Checksum::of(host, content, wanted.algorithm)?;
            if found == *wanted {
                Ok(())
            } else {
                fail!("{source} has the digest {found}, but `source_hash` asks for {wanted}")
            }
        };
        if !source.is_web() {
            let Some(found) = host.fetch_plain(source, true)? else { return Ok(None) };
            require(&found.0, self.checksum(host, source, destination)?.as_ref())?;
            return Ok(Some(found));
        }
        let checksum = self.checksum(host, source, destination)?;
        let cached = Some(host.cache_path(&source.url)).filter(|path| system::is_file(path)).map(Content::Stored);
        if let Some(checksum) = &checksum {
            let installed = hints
                .destination
                .filter(|path_info| path_info.is_file())
                .map(|path_info| Content::Local(path_info.path.clone()));
            for candidate in installed.into_iter().chain(cached.clone()) {
                if checksum.matches(host, &candidate)? {
                    return Ok(Some((candidate, None)));
                }
            }
        } else if hints.trust_cache && !self.use_etag && cached.is_some() {
            return Ok(cached.map(|content| (content, None)));
        }
        let etag = host.cached_etag(&source.url).filter(|_| checksum.is_none());
        let content =
            host.once(Input::Download(source.url.clone(), checksum.as_ref().map(Checksum::to_string)), || {
                Ok(match host.download(&source.url, self.verify_ssl, etag.as_deref())? {
                    Answer::NotFound => None,
                    Answer::NotModified => cached,
                    Answer::Body { file, etag } => {
                        require(&Content::Stored(file.to_path_buf()), checksum.as_ref())?;
                        Some(if self.keep_source {
                            Content::Stored(host.keep_in_cache(&source.url, file, etag)?)
                        } else {
                            Content::Temporary(Arc::new(file))
                        })
                    }
                })
            })?;
        Ok(content.map(|content| (content, None)))
    }
}

/// Whether a state's `source` is written as an address on the web.
pub fn has_web_source(_function: &str, arguments: &Map) -> bool {
    let first = arguments.get("source").and_then(|sources| sources.one_or_many().first());
    first.and_then(|source| Source::parse(source).ok()).is_some_and(|source| source.is_web())
}

/// Fails if `url` is a `salt://` address that the tree does not have.
pub fn require_in_tree(context: &crate::context::Context, url: &str) -> Result<()> {
    Source::new(url).map_or(Ok(()), |source| ReadHandle::new(context).fetch_from_tree(&[source]).map(drop))
}

impl ReadHandle<'_> {
    fn fetch_plain(&self, source: &Source, verify_tls: bool) -> Result<Option<(Content, Option<u32>)>> {
        Ok(match &source.location {
            Location::Tree { path, environment } => {
                let file = self.context.job.tree.locate(environment.as_ref().unwrap_or(&self.context.saltenv), path)?;
                file.map(|file| (Content::Stored(file.local_path), Some(file.mode)))
            }
            Location::Local(path) => {
                let path_info = self.inspect(path)?;
                if path_info.is_folder() {
                    fail!("the source {source} is a folder");
                }
                path_info.entry.map(|entry| (Content::Local(path_info.path), Some(entry.mode & 0o7777)))
            }
            Location::Web => {
                let download = || match self.download(&source.url, verify_tls, None)? {
                    Answer::Body { file, .. } => Ok(Some(Content::Temporary(Arc::new(file)))),
                    Answer::NotModified | Answer::NotFound => Ok(None),
                };
                self.once(Input::Download(source.url.clone(), None), download)?.map(|content| (content, None))
            }
        })
    }

    /// A copy of `source` under its own name in Brine's cache, which the caller may change or remove. A local file is
    /// its own copy.
    pub fn cache_copy(&self, source: &Source, verification: &Verification) -> Result<Option<PathBuf>> {
        let content = match verification.fetch_one(self, source, Hints::default())? {
            None => return Ok(None),
            Some((Content::Local(path), _)) => return Ok(Some(path.to_path_buf())),
            Some((content, _)) => content,
        };
        let key = Digest::of(format!("{}\n{}", self.context.saltenv, source.url).as_bytes());
        let folder = self.data_folder(&format!("copies/{key}"))?;
        let path = folder.join(Path::new(source.file_name()).file_name().unwrap_or("index".as_ref()));
        store_copy(self, &content, &path)?;
        Ok(Some(path))
    }

    /// The first of `sources` that is in the tree. `None` if one before it lies elsewhere, where only a minion can look.
    pub fn fetch_from_tree(&self, sources: &[Source]) -> Result<Option<Fetched>> {
        let in_tree = sources.iter().take_while(|source| matches!(source.location, Location::Tree { .. })).count();
        let fetched = Verification::by_hash(None, false)?.fetch(self, &sources[..in_tree], Hints::default());
        if in_tree == sources.len() && in_tree > 0 { fetched.map(Some) } else { Ok(fetched.ok()) }
    }

    /// For a source that comes with no digest, such as a script or a key.
    pub fn fetch_unverified(&self, source: &Source) -> Result<Content> {
        Ok(self.fetch_plain(source, true)?.ok_or_else(|| source.not_found(self))?.0)
    }
}

arguments! {
    pub struct Variables {
        /// Variables for the template.
        defaults: Map,
        /// Variables that replace those of `defaults`, each as a whole.
        context: Map,
    }
}

impl Variables {
    /// Adds those of `variables` that are not set already.
    pub(crate) fn underlay(&mut self, mut variables: Map) {
        variables.entries_mut().retain(|name, _| {
            !self.defaults.entries().contains_key(name) && !self.context.entries().contains_key(name)
        });
        self.defaults.extend(variables);
    }

    /// Renders `text`. `given` are the variables that the state itself supplies, such as `name`.
    pub fn render(
        &self,
        host: &ReadHandle,
        engine: &str,
        text: &[u8],
        source: Option<&Source>,
        mut given: Map,
    ) -> Result<Content> {
        let input = Input::Rendering {
            template: source.map_or_else(|| String::from_utf8_lossy(text).into_owned(), |source| source.url.clone()),
            destination: given.get("name").map(Value::to_string),
        };
        given.insert("source", source.map(|source| &source.url));
        given.extend(self.defaults.clone());
        given.extend(self.context.clone());
        let label = source.map_or_else(|| "contents".to_owned(), Source::to_string);
        let (path, saltenv) = match source.map(|source| &source.location) {
            Some(Location::Tree { path, environment }) => (path, environment.as_ref()),
            _ => (&label, None),
        };
        let origin = TemplateOrigin { path, saltenv: saltenv.unwrap_or(&host.context.saltenv) };
        let render = || Ok(Some(render_file_template(host.context, engine, text, origin, &given)?.into()));
        Ok(host.once(input, render)?.expect("a template renders to something"))
    }

    /// Finds and renders the source as [`ReadHandle::fetch_from_tree`] allows.
    pub fn check_template(
        &self,
        host: &ReadHandle,
        engine: Option<&str>,
        sources: &[Source],
        given: Map,
    ) -> Result<()> {
        let Some(fetched) = host.fetch_from_tree(sources)? else { return Ok(()) };
        let name = given.get("name").map_or_else(|| fetched.source.to_string(), Value::to_string);
        let content = self.render_file(host, engine, fetched.content, &fetched.source, given)?;
        host.supply(Supplied { mode: fetched.mode.unwrap_or(0), ..Supplied::new(name, content) });
        Ok(())
    }

    /// A command, rendered if there is an `engine`.
    pub fn render_line(&self, host: &ReadHandle, engine: Option<&str>, line: &str) -> Result<String> {
        let Some(engine) = engine else { return Ok(line.to_owned()) };
        self.render(host, engine, line.as_bytes(), None, Map::new())?.load_text()
    }

    /// `content`, rendered if there is an `engine`.
    pub fn render_file(
        &self,
        host: &ReadHandle,
        engine: Option<&str>,
        content: Content,
        source: &Source,
        given: Map,
    ) -> Result<Content> {
        let Some(engine) = engine else { return Ok(content) };
        self.render(host, engine, &content.load()?, Some(source), given)
    }
}
