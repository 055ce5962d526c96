//! `master encrypt`.

use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::path::Path;

use age::armor::{ArmoredWriter, Format};
use age::secrecy::ExposeSecret;
use brine_config::MasterConfig;
use brine_console::{Failure, note, print, print_bytes};
use brine_secrets::key_files::{age_key_file, read_age_keys};
use brine_transport::DataDir;
use clap::Args;
use rustix::termios::{self, LocalModes, OptionalActions};

use crate::program::cannot;

const MAX_VALUE_BYTES: usize = 8 << 20;

const EXAMPLES: &str = "\
Examples:
  master encrypt db_password >>/srv/pillar/db.sls       asks for the value, and appends it under that key
  master encrypt <server.key                            prints the block alone
  master encrypt --public-key                           for `age -a -r KEY` on another host

The pillar file's first line must be #!yaml|age, or #!jinja|yaml|age.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Encrypt {
    /// Print the value as YAML under this key
    key: Option<String>,

    /// Print the public key that values are encrypted to, instead
    #[arg(long, conflicts_with = "key")]
    public_key: bool,
}

impl Encrypt {
    pub(crate) fn run(self, config: &MasterConfig) -> Result<(), Failure> {
        let path = age_key_file(&config.opts().into());
        let keys = || load_or_create(&path, &config.data_dir);
        let keys = if path.starts_with(&config.data_dir) {
            crate::with_files_of_service(&config.data_dir, keys)?
        } else {
            keys()?
        };
        if self.public_key {
            let mut listed = Vec::new();
            keys.write_recipients_file(&mut listed).map_err(|error| cannot("use", &path, error))?;
            print_bytes(&listed);
            return Ok(());
        }
        let recipients = keys.to_recipients().map_err(|error| cannot("use", &path, error))?;
        let encryptor = age::Encryptor::with_recipients(recipients.iter().map(|key| &**key as &dyn age::Recipient));
        let encryptor = encryptor.map_err(|error| cannot("use", &path, error))?;
        let value = read_value()?;
        let block = armour(encryptor, &value).map_err(|error| Failure::usage(format!("cannot encrypt: {error}")))?;
        match self.key {
            None => print(&block),
            Some(key) => {
                let key = brine_render::yaml::dump(&key.into(), &brine_render::yaml::DumpOptions::default());
                print(&format!("{}: |\n", key.trim_end()));
                block.lines().for_each(|line| print(&format!("  {line}\n")));
            }
        }
        Ok(())
    }
}

fn load_or_create(path: &Path, data_dir: &Path) -> Result<age::IdentityFile<age::NoCallbacks>, Failure> {
    if let Some(keys) = read_age_keys(path).map_err(Failure::usage)? {
        return Ok(keys);
    }
    let create = || {
        if path.starts_with(data_dir) {
            DataDir::create(data_dir)?;
        }
        let folder = path.parent().unwrap_or(Path::new("/"));
        DataDir::create(folder)?;
        #[expect(deprecated, reason = "the `age` that distributions ship cannot use a post-quantum key")]
        let key = age::x25519::Identity::generate();
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "# public key: {}\n{}", key.to_public(), key.to_string().expose_secret())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        std::fs::File::open(folder)?.sync_all()
    };
    match create() {
        Ok(()) => note(&format!("Made the key {}. Back it up: nothing else can decrypt.", path.display())),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(cannot("create", path, error)),
    }
    read_age_keys(path).map_err(Failure::usage)?.ok_or_else(|| cannot("read", path, "it is a link to nothing"))
}

fn read_value() -> Result<Vec<u8>, Failure> {
    let mut value = Vec::new();
    let read = if io::stdin().is_terminal() {
        ask_unseen().map(|line| value = line.into_bytes())
    } else {
        io::stdin().take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut value).map(drop)
    };
    read.map_err(|error| Failure::usage(format!("cannot read the value: {error}")))?;
    match value.trim_ascii().len() {
        _ if value.len() > MAX_VALUE_BYTES => {
            return Err(Failure::usage(format!("the value is larger than {} MiB", MAX_VALUE_BYTES >> 20)));
        }
        0 => return Err(Failure::usage("the value on standard input is empty")),
        _ => {}
    }
    Ok(value)
}

fn ask_unseen() -> io::Result<String> {
    let usual = termios::tcgetattr(io::stdin())?;
    let mut unseen = usual.clone();
    unseen.local_modes.remove(LocalModes::ECHO);
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &unseen)?;
    note("Type the value, which is not shown, and press Enter.");
    let mut line = String::new();
    let read = io::stdin().read_line(&mut line);
    // What else was pasted must not reach the shell.
    termios::tcsetattr(io::stdin(), OptionalActions::Flush, &usual)?;
    read.map(|_| line)
}

fn armour(encryptor: age::Encryptor, value: &[u8]) -> io::Result<String> {
    let mut writer = encryptor.wrap_output(ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?)?;
    writer.write_all(value)?;
    Ok(String::from_utf8_lossy(&writer.finish()?.finish()?).into_owned())
}
