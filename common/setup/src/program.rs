//! The two programs, and the files that each comes with.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use brine_console::Failure;
use brine_proto::job::Exit;
use clap_complete::Shell;

/// Where packages put things, and so what the units in `packaging/` say.
pub(crate) const PACKAGE_PREFIX: &str = "/usr";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Program {
    Master,
    Minion,
}

pub(crate) struct File {
    pub(crate) path: PathBuf,
    content: Vec<u8>,
    mode: u32,
}

impl File {
    pub(crate) fn new(path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), content: content.into(), mode: 0o644 }
    }

    pub(crate) fn with_mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    /// The same file in a tree that stands for `/`.
    pub(crate) fn under(self, root: &Path) -> Self {
        Self { path: root.join(self.path.strip_prefix("/").unwrap_or(&self.path)), ..self }
    }

    /// Replaces the file in one step, which works for a program that is running too.
    pub(crate) fn write(&self) -> Result<(), Failure> {
        let write = || {
            let folder = self.path.parent().unwrap_or(Path::new("/"));
            fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&self.content)?;
            file.as_file().set_permissions(fs::Permissions::from_mode(self.mode))?;
            file.persist(&self.path)?;
            io::Result::Ok(())
        };
        write().map_err(|error| cannot("write", &self.path, error))
    }
}

pub(crate) fn cannot(action: &str, path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(Exit::Failure, format!("cannot {action} {}: {cause}", path.display()))
}

impl Program {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Master => "master",
            Self::Minion => "minion",
        }
    }

    pub(crate) fn unit_name(self) -> String {
        format!("brine-{}.service", self.name())
    }

    /// `master.yaml` or `minion.yaml`, with every setting explained and none set.
    pub(crate) fn sample_configuration(self) -> String {
        let own = match self {
            Self::Master => include_str!("../../../packaging/config/master.yaml"),
            Self::Minion => include_str!("../../../packaging/config/minion.yaml"),
        };
        [own, include_str!("../../../packaging/config/shared.yaml")].join("\n")
    }

    pub(crate) fn configuration(self, folder: &Path) -> File {
        File::new(folder.join(format!("{}.yaml", self.name())), self.sample_configuration())
    }

    /// A copy of the running program.
    pub(crate) fn binary(self, prefix: &str) -> Result<File, Failure> {
        let running = Path::new("/proc/self/exe");
        let content = fs::read(running).map_err(|error| cannot("read", running, error))?;
        Ok(File::new(format!("{prefix}/bin/{}", self.name()), content).with_mode(0o755))
    }

    /// What systemd needs to run the program in `prefix`. `home` is `/usr/lib` or `/etc`.
    pub(crate) fn service_files(self, prefix: &str, home: &str) -> Vec<File> {
        let unit = match self {
            Self::Master => include_str!("../../../packaging/systemd/brine-master.service"),
            Self::Minion => include_str!("../../../packaging/systemd/brine-minion.service"),
        };
        let unit = unit.replace(&format!("{PACKAGE_PREFIX}/bin/"), &format!("{prefix}/bin/"));
        let mut files = vec![File::new(format!("{home}/systemd/system/{}", self.unit_name()), unit)];
        if self == Self::Master {
            let user = include_str!("../../../packaging/systemd/brine-master.sysusers");
            files.push(File::new(format!("{home}/sysusers.d/brine-master.conf"), user));
            let buffer = include_str!("../../../packaging/systemd/brine-master.sysctl");
            files.push(File::new(format!("{home}/sysctl.d/30-brine-master.conf"), buffer));
        }
        files
    }

    /// A manual page for each command, and each shell's completions.
    pub(crate) fn help_files(self, prefix: &str, command_line: &clap::Command) -> Vec<File> {
        let name = self.name();
        let completions = [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ];
        let completions = completions
            .map(|(shell, path)| File::new(format!("{prefix}/share/{path}"), self.completions(shell, command_line)));
        let mut files = Vec::from(completions);
        let mut top = command_line.clone().disable_help_subcommand(true);
        top.build();
        let mut commands = vec![top];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
            let page = clap_mangen::Man::new(command).source(concat!("Brine ", env!("CARGO_PKG_VERSION")));
            let mut roff = Vec::new();
            page.render(&mut roff).expect("memory takes any length");
            files.push(File::new(format!("{prefix}/share/man/man1/{}", page.get_filename()), roff));
        }
        files
    }

    pub(crate) fn completions(self, shell: Shell, command_line: &clap::Command) -> Vec<u8> {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command_line.clone(), self.name(), &mut script);
        script
    }
}

#[cfg(test)]
mod tests {
    use brine_config::{MasterConfig, MinionConfig};

    use super::*;

    /// A setting's line starts with `#` and no space. One that is not the default says `# example`.
    fn uncommented(program: Program, with_examples: bool) -> String {
        let sample = program.sample_configuration();
        let settings = sample.lines().filter_map(|line| line.strip_prefix('#')).filter(|line| !line.starts_with(' '));
        settings.filter(|line| with_examples || !line.ends_with("# example")).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn the_samples_have_every_setting_and_no_other() {
        for (program, names) in [(Program::Master, MasterConfig::NAMES), (Program::Minion, MinionConfig::NAMES)] {
            assert!(brine_render::yaml::load(&program.sample_configuration()).unwrap().is_null());
            let all = brine_render::yaml::load(&uncommented(program, true)).unwrap();
            let mut shown: Vec<_> = all.as_map().unwrap().keys().map(|key| key.as_str().unwrap()).collect();
            let missing: Vec<_> = names.iter().filter(|name| !shown.contains(name)).collect();
            shown.retain(|name| !names.contains(name));
            assert!(missing.is_empty() && shown.is_empty(), "packaging/config lacks {missing:?} and has {shown:?}");
        }
        assert_eq!(MasterConfig::objection_to(&uncommented(Program::Master, true)), None);
        assert_eq!(MinionConfig::objection_to(&uncommented(Program::Minion, true)), None);
    }

    #[test]
    fn the_samples_show_the_real_defaults() {
        let folder = tempfile::tempdir().unwrap();
        let settings = || {
            let folder = Some(folder.path());
            let both = [
                format!("{:?}", MasterConfig::load(folder).unwrap()),
                format!("{:?}", MinionConfig::load(folder).unwrap()),
            ];
            both.map(|text| text.split_once(", written: ").unwrap().0.to_owned())
        };
        let defaults = settings();
        for program in [Program::Master, Program::Minion] {
            fs::write(program.configuration(folder.path()).path, uncommented(program, false)).unwrap();
        }
        assert_eq!(settings(), defaults);
    }
}
