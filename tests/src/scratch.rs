use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::binary;
use crate::processes::{MARKER, Process, marked, signal};

/// A temporary folder, and the owner of every process that is started through it.
pub struct Scratch {
    root: PathBuf,
    _folder: tempfile::TempDir,
}

impl Scratch {
    #[allow(clippy::new_without_default)]
    pub fn new() -> Self {
        // Expected modes assume it.
        rustix::process::umask(rustix::fs::Mode::from_bits_truncate(0o022));
        let folder = tempfile::Builder::new().prefix("brine-test-").tempdir().unwrap();
        Self { root: folder.path().canonicalize().unwrap(), _folder: folder }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Makes the folders above it. `@ROOT@` in the text stands for the scratch folder.
    pub fn write(&self, relative: &str, text: &str) -> &Self {
        self.write_bytes(relative, self.expand(text).as_bytes())
    }

    pub fn write_bytes(&self, relative: &str, content: &[u8]) -> &Self {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Empty if there is no such file.
    pub fn read(&self, relative: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative)).unwrap_or_default()).into_owned()
    }

    pub fn exists(&self, relative: &str) -> bool {
        self.path(relative).symlink_metadata().is_ok()
    }

    pub fn expand(&self, text: &str) -> String {
        text.replace("@ROOT@", self.root.to_str().unwrap())
    }

    /// `program -c CONFIG ARGUMENTS`, with `@ROOT@` expanded.
    pub fn command(&self, program: &str, config: &str, arguments: &[&str]) -> Command {
        let mut command = self.own(Command::new(binary(program)));
        command.arg("-c").arg(self.path(config)).args(arguments.iter().map(|argument| self.expand(argument)));
        command
    }

    /// The same as the user `nobody`, who is given the run of this folder. Only root can do this.
    pub fn command_as_nobody(&self, program: &str, config: &str, arguments: &[&str]) -> Command {
        const NOBODY: u32 = 65534;
        for folder in [self.root.clone(), self.path(config)] {
            fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
        }
        // The build's own folder may be closed to others. `cp` writes the copy, so that no thread here holds it open.
        let copy = self.path(&format!("{program}-for-nobody"));
        assert!(copy.exists() || Command::new("cp").arg(binary(program)).arg(&copy).status().unwrap().success());
        let mut command = self.own(Command::new(copy));
        command
            .args(self.command(program, config, arguments).get_args())
            .env("HOME", &self.root)
            .uid(NOBODY)
            .gid(NOBODY);
        command
    }

    /// Makes any command one of this folder's.
    pub fn own(&self, mut command: Command) -> Command {
        for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        command
            .env(MARKER, &self.root)
            .env_remove("BRINE_JOB")
            .env_remove("SUDO_USER")
            .current_dir(&self.root)
            .stdin(Stdio::null());
        command
    }

    /// The living processes that were started through this folder, and their descendants.
    pub fn processes(&self) -> Vec<Process> {
        marked(&self.root)
    }

    /// Those whose command line holds `text`.
    pub fn processes_with(&self, text: &str) -> Vec<Process> {
        self.processes().into_iter().filter(|process| process.command_line.contains(text)).collect()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        for _ in 0..50 {
            // A launcher ends by itself once its worker has, and cleans up after its command.
            let mut left = self.processes();
            left.retain(|process| !process.command_line.starts_with("brine-launcher"));
            if left.is_empty() {
                break;
            }
            left.iter().for_each(|process| signal(process.pid, "KILL"));
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}
