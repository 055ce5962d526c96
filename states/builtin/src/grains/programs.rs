//! Asking a program for a grain, which happens before any job exists.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use brine_api::{Result, Unobserved};
use brine_host::http::Proxy;
use brine_host::process::Command;
use brine_host::{Host, HostSettings, own_files, system};

use super::sources::{DEADLINE, GrainSources};

pub(super) fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/bin", "/bin", "/usr/sbin", "/sbin"].map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|path| system::is_executable(path))
}

/// What `program --version` prints. Starting it costs more than all other grains together, so the answer is kept
/// until the program's file changes.
pub(super) fn version_text(program: &Path, sources: &GrainSources) -> Result<String> {
    let identity = system::stat(program).map(|file| (file.ino, file.size, file.ctime, file.ctime_nsec)).ok();
    let stamp = format!("{} {identity:?}\n", program.display());
    let cache = sources.data_dir.join(program.file_name().unwrap_or_default()).with_extension("version");
    if let Some(text) = system::read_to_string(&cache).ok().as_deref().and_then(|text| text.strip_prefix(&stamp)) {
        return Ok(text.to_owned());
    }
    let command = Command { timeout: Some(DEADLINE), ..Command::new(program).arg("--version") };
    let settings =
        HostSettings { data_dir: sources.data_dir.clone(), max_output_bytes: 1 << 16, proxy: Proxy::default() };
    let text = command.run_checked(&Host::new(settings, Arc::new(Unobserved)))?.stdout_text();
    // Without a writable folder, the program is only asked again next time.
    let _ = own_files::replace(&cache, (stamp + &text).as_bytes());
    Ok(text)
}
