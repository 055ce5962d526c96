//! `import-config`: turns the configuration of a Salt master or minion into Brine's, and says what becomes of each part.

mod reasons;
mod survey;
mod translate;

use std::path::{Path, PathBuf};

use brine_config::MinionConfig;
use brine_console::{Failure, OutputOptions, note, print, print_data};
use brine_proto::text::{count, one_line};
use brine_proto::{Map, Value, map};
use brine_render::yaml::{self, DumpOptions};
use brine_salt::SaltConfig;
use clap::Args;

pub use self::survey::{Survey, Verdict};
use crate::program::{File, Program};

const ABOUT: &str = "\
The file's .d folder and its includes are read too, and so are a minion's minion_id and grains files. The master also
surveys the trees, the reaction files, the minions that Salt knows, and the roster and cloud files. The survey goes to
standard error, or with --out json to standard output.";

/// The master reads no file with this ending, so salt-api keeps its port until the operator renames the file.
const API_FILE: &str = "master.d/01-salt-api.yaml.disabled";

#[derive(Args)]
#[command(after_help = ABOUT)]
pub struct ImportConfig {
    /// Salt's configuration file, or the folder that holds it
    #[arg(default_value = brine_salt::DEFAULT_DIR)]
    source: PathBuf,

    /// Save the settings as the drop-in 00-salt.yaml, instead of printing them
    #[arg(long)]
    write: bool,
}

/// One Salt daemon's settings in Brine's terms.
pub struct Import {
    program: Program,
    source: PathBuf,
    pub settings: Map,
    /// The settings of salt-api.
    api: Map,
    pub survey: Survey,
}

fn to_yaml(settings: Map) -> String {
    let options = DumpOptions { sort_keys: false, allow_unicode: true, width: 1 << 20, ..DumpOptions::default() };
    yaml::dump(&settings.into(), &options)
}

impl Import {
    /// It has the schedule and the beacons too, since standby holds them back, and it has no master.
    pub fn of_minion_on_standby(salt: &SaltConfig) -> Self {
        let mut import = translate::translate(Program::Minion, salt, true);
        import.settings.remove("master");
        import
    }

    /// The settings of a cloud machine's minion, which may be written in Salt's terms or in Brine's. It also returns a
    /// remark on each that needs attention.
    pub fn of_new_minion(written: Map) -> Result<(Map, Vec<String>), String> {
        let Self { mut settings, survey, .. } = Self::of_minion_on_standby(&SaltConfig::of_settings(written.clone()));
        let mut options = settings.remove("options").and_then(|options| options.as_map().cloned()).unwrap_or_default();
        for (key, value) in written {
            let (name, alone) = (key.to_string(), to_yaml(map! {key => value.clone()}));
            if MinionConfig::NAMES.contains(&name.as_str())
                && !settings.contains_key(&name)
                && MinionConfig::objection_to(&alone).is_none()
            {
                options.remove(&name);
                settings.insert(name, value);
            }
        }
        if !options.is_empty() {
            settings.merge(map! {"options" => options});
        }
        let remarks = survey
            .remarks()
            .filter(|(key, _)| !settings.contains_key(key))
            .map(|(key, remedy)| format!("`{key}` is left out: {remedy}"));
        let remarks = remarks.collect();
        MinionConfig::objection_to(&to_yaml(settings.clone())).map_or(Ok((settings, remarks)), Err)
    }

    /// Salt takes relative paths from the working folder, and decrypts a host's pillar under that host's settings.
    pub fn for_salt_ssh(salt: &SaltConfig) -> Self {
        let mut import = translate::translate(Program::Master, salt, false);
        let anchored = |path: &Value| {
            let path = PathBuf::from(path.to_string());
            let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
            Value::from(in_home.or(std::path::absolute(&path).ok()).unwrap_or(path).to_string_lossy().into_owned())
        };
        for key in ["file_roots", "pillar_roots"] {
            if let Some(Value::Map(environments)) = import.settings.get_mut(key) {
                environments
                    .entries_mut()
                    .values_mut()
                    .for_each(|roots| *roots = roots.one_or_many().iter().map(anchored).collect());
            }
        }
        for key in ["gpg_keydir", "extension_modules"] {
            let written =
                import.settings.get("ssh_minion_opts").and_then(|own| own.get(key)).or(import.settings.get(key));
            import.settings.extend(written.map(anchored).map(|path| (key, path)));
        }
        import
    }

    fn text_of(&self, settings: &Map) -> String {
        format!(
            "# Imported from Salt's {}.\n{}",
            one_line(&self.source.display().to_string(), 200),
            to_yaml(settings.clone())
        )
    }

    pub fn text(&self) -> String {
        self.text_of(&self.settings)
    }

    fn drop_in(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{0}.d/00-salt.yaml", self.program.name()))
    }

    /// Saves the settings over those of an earlier import, and returns whether they differ from those.
    pub fn replace(&self, folder: &Path) -> Result<bool, Failure> {
        let (path, text) = (self.drop_in(folder), self.text());
        let has_changed = !std::fs::read(&path).is_ok_and(|earlier| earlier == text.as_bytes());
        // A minion's grains can be private. A master's file must stay readable by its user and its operators.
        let has_credentials = ["gitfs_", "git_pillar_", "ext_pillar", "vault", "options", "passwd", "ssh_minion_opts"]
            .iter()
            .any(|name| text.contains(name));
        File::new(&path, text)
            .with_mode(if self.program == Program::Minion || has_credentials { 0o600 } else { 0o644 })
            .write()?;
        Ok(has_changed)
    }

    fn save(&self, folder: &Path) -> Result<String, Failure> {
        let (path, api_path) = (self.drop_in(folder), folder.join(API_FILE));
        if std::fs::read(&path).is_ok_and(|earlier| earlier != self.text().as_bytes()) {
            return Err(Failure::usage(format!(
                "{} holds other settings\nhint: remove it to import again",
                path.display()
            )));
        }
        self.replace(folder)?;
        if !self.api.is_empty() && !api_path.exists() && !api_path.with_extension("").exists() {
            File::new(api_path, self.text_of(&self.api)).write()?;
        }
        Ok(format!("Wrote {} to {}.\n", count(self.settings.len(), "setting"), path.display()))
    }
}

impl ImportConfig {
    /// `survey_more` adds what the program knows beyond the settings.
    pub(crate) fn run(
        self,
        program: Program,
        folder: &Path,
        output: &OutputOptions,
        survey_more: fn(&SaltConfig, &mut Import),
    ) -> Result<(), Failure> {
        let source = std::path::absolute(&self.source).unwrap_or(self.source);
        let file = if source.is_dir() { source.join(program.name()) } else { source };
        let salt = SaltConfig::read_as(program.name(), &file).map_err(Failure::usage)?;
        if !salt.exists() {
            return Err(Failure::usage(format!("there is no Salt configuration in {}", file.display())));
        }
        let mut import = translate::translate(program, &salt, false);
        let saved = self.write.then(|| import.save(folder)).transpose()?;
        survey_more(&salt, &mut import);
        if output.format == brine_console::Format::Json || output.format == brine_console::Format::Jsonl {
            saved.inspect(|saved| note(saved.trim_end()));
            print_data(output.format, &map! {"settings" => import.settings, "survey" => import.survey.data()}.into());
        } else {
            print(&saved.unwrap_or_else(|| import.text()));
            note(&format!("\n{}", import.survey.text()));
        }
        Ok(())
    }
}
