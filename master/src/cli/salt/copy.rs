//! `salt-cp`.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use brine_console::Failure;
use brine_console::salt::{SaltOptions, VERSION};
use brine_master_api::Submission;
use brine_proto::job::Exit;
use brine_proto::wire::MAX_ARGUMENT_BYTES;
use brine_proto::{Arguments, Map, Value};
use clap::Parser;

use crate::cli::target::TargetFlags;
use crate::cli::wait::WaitFlags;

/// Copies files to minions, for scripts that were written for Salt.
#[derive(Parser)]
#[command(name = "salt-cp", version = VERSION, args_override_self = true, infer_long_args = true)]
#[command(mut_arg("compound", |flag| flag.short(None)))]
pub(super) struct SaltCp {
    target: String,

    /// The files or folders to copy, and last the path on the minions
    #[arg(num_args = 2.., required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Copy each file's mode too
    #[arg(short = 'C', long)]
    chunked: bool,

    /// Accepted, and without effect
    #[arg(short = 'n', long = "no-compression")]
    _no_compression: bool,

    /// Accepted, and without effect
    #[arg(short = 't', long = "timeout", value_name = "SECONDS")]
    _timeout: Option<String>,

    #[command(flatten)]
    options: SaltOptions,

    #[command(flatten)]
    kind: TargetFlags,
}

/// The contents and the modes of files, by their relative paths.
#[derive(Default)]
struct Files {
    contents: Map,
    modes: Map,
}

/// Adds the file, or all files in the folder, under `name`. `room` is how many bytes the job can still take.
fn read(path: &Path, name: &Path, files: &mut Files, room: &mut u64) -> Result<(), Failure> {
    let unreadable = |error: std::io::Error| Failure::usage(format!("cannot read {}: {error}", path.display()));
    if path.is_dir() {
        for entry in std::fs::read_dir(path).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            read(&entry.path(), &name.join(entry.file_name()), files, room)?;
        }
        return Ok(());
    }
    let mut content = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(*room + 1).read_to_end(&mut content)).map_err(unreadable)?;
    *room = room.checked_sub(content.len() as u64).ok_or_else(|| {
        Failure::usage(format!(
            "the files are larger than {} MiB\nhint: put them in the file roots, and run `cp.get_file salt://FILE PATH`",
            MAX_ARGUMENT_BYTES >> 20
        ))
    })?;
    let name = name.to_str().ok_or_else(|| Failure::usage(format!("the name of {} is not UTF-8", path.display())))?;
    files.modes.insert(name, path.metadata().map_err(unreadable)?.permissions().mode() & 0o777);
    match files.contents.insert(name, Value::Bytes(content)) {
        Some(_) => Err(Failure::usage(format!("two of the files are called {name}"))),
        None => Ok(()),
    }
}

impl SaltCp {
    pub(super) fn execute(mut self) -> Result<Exit, Failure> {
        let (config, output) = super::begin(&self.options)?;
        let (destination, mut files, mut room) =
            (self.paths.pop().unwrap_or_default(), Files::default(), MAX_ARGUMENT_BYTES as u64);
        for path in &self.paths {
            read(path, Path::new(path.file_name().unwrap_or_default()), &mut files, &mut room)?;
        }
        // Joining nothing adds the slash that says that it is a folder.
        let destination = if self.paths.iter().any(|path| path.is_dir()) { destination.join("") } else { destination };
        let mut arguments =
            Arguments::positional([Value::from(files.contents), destination.to_string_lossy().into_owned().into()]);
        arguments.named.extend(self.chunked.then_some(("modes", files.modes)));
        let (job, wait) = (
            Submission::plain(self.kind.expression(self.target), "cp.recv", arguments),
            WaitFlags::for_salt(true, false),
        );
        super::publish::submit_job(&config, job, Some(&wait))?.wait(&config, &output, &wait)
    }
}
