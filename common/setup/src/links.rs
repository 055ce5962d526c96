//! `master link`: the links under which the master takes Salt's command lines.

use std::fs;
use std::path::{Path, PathBuf};

use brine_console::{Failure, print, warn};
use brine_proto::job::Exit;
use clap::Args;

use crate::program::cannot;

const COMMANDS: [&str; 6] = ["salt", "salt-key", "salt-run", "salt-ssh", "salt-cp", "salt-cloud"];
pub(crate) const USUAL_FOLDER: &str = "/usr/local/bin";

#[derive(Args)]
#[command(
    after_help = "A file that Salt has installed is never replaced. /usr/local/bin comes before Salt's /usr/bin in PATH."
)]
#[group(skip)]
pub struct Link {
    /// Where to make the links
    #[arg(default_value = USUAL_FOLDER, value_name = "DIR")]
    folder: PathBuf,

    /// Remove them instead
    #[arg(long)]
    remove: bool,
}

fn is_link_to(link: &Path, program: &Path) -> bool {
    fs::read_link(link).is_ok_and(|target| target.file_name() == program.file_name())
}

/// Makes all the links, or none if one of the names is taken.
pub(crate) fn make(folder: &Path, names: &[&str], program: &Path) -> Result<(), Failure> {
    let links: Vec<PathBuf> = names.iter().map(|name| folder.join(name)).collect();
    if let Some(taken) = links.iter().find(|link| link.symlink_metadata().is_ok() && !is_link_to(link, program)) {
        let message = format!(
            "{} is not Brine's, and nothing was changed\nhint: remove Salt first, or choose another folder",
            taken.display()
        );
        return Err(Failure::new(Exit::Failure, message));
    }
    for (name, link) in names.iter().zip(&links) {
        let _ = fs::remove_file(link);
        std::os::unix::fs::symlink(program, link).map_err(|error| cannot("make the link", link, error))?;
        if folder == Path::new(USUAL_FOLDER) && Path::new("/usr/bin").join(name).exists() {
            warn(&format!("{} comes before Salt's own /usr/bin/{name} in PATH", link.display()));
        }
    }
    Ok(())
}

impl Link {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let program = std::env::current_exe().map_err(|error| cannot("find", Path::new("this program"), error))?;
        if !self.remove {
            make(&self.folder, &COMMANDS, &program)?;
            print(&format!(
                "{} in {} now lead to {}.\n",
                COMMANDS.join(", "),
                self.folder.display(),
                program.display()
            ));
            return Ok(());
        }
        for link in COMMANDS.iter().map(|name| self.folder.join(name)).filter(|link| is_link_to(link, &program)) {
            fs::remove_file(&link).map_err(|error| cannot("remove", &link, error))?;
            print(&format!("Removed {}.\n", link.display()));
        }
        Ok(())
    }
}
