//! `import-config`: turns the configuration of a Salt master or minion into Brine's.

mod salt_files;
mod translate;

use std::path::{Path, PathBuf};

use brine_console::{Failure, note, print};
use brine_proto::Map;
use brine_proto::text::count;
use brine_render::yaml::{self, DumpOptions};
use clap::Args;

use crate::program::{File, Program};

const ABOUT: &str = "\
The file's .d folder and its includes are read too, and so are a minion's minion_id and grains files. Each key that is
not carried over is listed on standard error, with the reason.";

#[derive(Args)]
#[command(after_help = ABOUT)]
pub struct ImportConfig {
    /// Salt's configuration file, or the folder that holds it
    #[arg(default_value = "/etc/salt")]
    source: PathBuf,

    /// Save the settings as the drop-in 00-salt.yaml, instead of printing them
    #[arg(long)]
    write: bool,
}

fn to_yaml(settings: Map) -> String {
    let options = DumpOptions { sort_keys: false, allow_unicode: true, width: 1 << 20, ..DumpOptions::default() };
    yaml::dump(&settings.into(), &options)
}

impl ImportConfig {
    pub(crate) fn run(self, program: Program, folder: &Path) -> Result<(), Failure> {
        let source = std::path::absolute(&self.source).unwrap_or(self.source);
        let file = if source.is_dir() { source.join(program.name()) } else { source };
        let imported = translate::translate(program, salt_files::read(program, &file)?, &file);
        let carried = count(imported.settings.len(), "setting");
        let origin = brine_proto::text::one_line(&file.display().to_string(), 200);
        let text = format!("# Imported from Salt's {origin}.\n{}", to_yaml(imported.settings));
        if self.write {
            let path = folder.join(format!("{}.d/00-salt.yaml", program.name()));
            if std::fs::read(&path).is_ok_and(|earlier| earlier != text.as_bytes()) {
                let problem = format!("{} holds other settings\nhint: remove it to import again", path.display());
                return Err(Failure::usage(problem));
            }
            // A minion's grains can be private. A master's file must stay readable by its user and its operators.
            let has_credentials =
                ["gitfs_", "git_pillar_", "ext_pillar", "vault"].iter().any(|name| text.contains(name));
            File::new(&path, text)
                .with_mode(if program == Program::Minion || has_credentials { 0o600 } else { 0o644 })
                .write()?;
            print(&format!("Wrote {carried} to {}.\n", path.display()));
        } else {
            print(&text);
        }
        if !imported.left_out.is_empty() {
            note("Not carried over:");
            imported.left_out.iter().for_each(|(key, reason)| note(&format!("  {key}: {reason}")));
            note("Keys of your own, which templates read with `config.get`, go under `options`.");
        }
        imported.remarks.iter().for_each(|remark| brine_console::warn(remark));
        Ok(())
    }
}
