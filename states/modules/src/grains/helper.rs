//! Asking a program for a grain, which happens before any job exists.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use brine_proto::{Arguments, Map, Value};
use brine_tree::MemoryTree;

use super::{DEADLINE, GrainSources};
use crate::function::Reach;
use crate::process::Command;
use crate::{Context, Job, JobSettings, PillarRequest, Result, Services, Unobserved};

pub(super) fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/bin", "/bin", "/usr/sbin", "/sbin"].map(PathBuf::from));
    folders
        .map(|folder| folder.join(name))
        .find(|path| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0))
}

/// What `program --version` prints. Starting it costs more than all other grains together, so the answer is kept
/// until the program's file changes.
pub(super) fn version_text(program: &Path, sources: &GrainSources) -> Result<String> {
    let identity = program.metadata().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec())).ok();
    let stamp = format!("{} {identity:?}\n", program.display());
    let cache = sources.data_dir.join(program.file_name().unwrap_or_default()).with_extension("version");
    if let Some(text) = fs::read_to_string(&cache).ok().as_deref().and_then(|text| text.strip_prefix(&stamp)) {
        return Ok(text.to_owned());
    }
    let command = Command { timeout: Some(DEADLINE), ..Command::new(program).arg("--version") };
    let text = command.run_checked(&bare_context(sources))?.stdout_text();
    // Without a writable folder, the program is only asked again next time.
    if let Ok(file) = tempfile::NamedTempFile::new_in(&sources.data_dir)
        && fs::write(&file, stamp + &text).is_ok()
    {
        let _ = file.persist(cache);
    }
    Ok(text)
}

fn bare_context(sources: &GrainSources) -> Context {
    let settings = JobSettings {
        minion_id: sources.minion_id.clone(),
        opts: Map::new(),
        data_dir: sources.data_dir.clone(),
        renderer: String::new(),
        nodegroups: brine_proto::target::Nodegroups::new(),
        reach: Reach::ReadsHost,
        strict: false,
        max_output_bytes: 1 << 16,
        proxy: crate::http::Proxy::default(),
    };
    Context::new(Job::new(
        settings,
        Map::new(),
        Arc::new(MemoryTree::default()),
        Arc::new(NoServices),
        Arc::new(Unobserved),
    ))
}

struct NoServices;

impl Services for NoServices {
    fn pillar(&self, _: &Context, _: &PillarRequest) -> Result<Map> {
        Ok(Map::new())
    }

    fn grains(&self, _: &Context) -> Result<Map> {
        Ok(Map::new())
    }

    fn call(&self, _: &Context, _: &str, _: Arguments) -> Option<Result<Value>> {
        None
    }

    fn functions(&self) -> Vec<(&'static str, &'static str)> {
        Vec::new()
    }
}
