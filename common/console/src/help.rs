//! Parses a command line whose subcommands' help does not repeat the global options.

use clap::{Arg, Command, Parser};

/// Like [`Parser::parse`], but only the top-level help lists the global options. They are still accepted anywhere.
///
/// Manual pages and completions are made from `P::command()`, so they keep these options for every command.
pub fn parse_command_line<P: Parser>() -> P {
    let mut command = with_short_help(P::command());
    let mut matches = command.get_matches_mut();
    P::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.format(&mut command).exit())
}

fn with_short_help(program: Command) -> Command {
    let globals = program.get_arguments().filter(|option| option.is_global_set());
    let hidden: Vec<Arg> = globals.map(|option| option.clone().hide(true)).collect();
    let pointer = format!("See `{} --help` for the global options, such as -c, -t and --out.", program.get_name());
    // Clap does not pass a global option down to a subcommand that already has it. It passes that one's copy on instead.
    program.mut_subcommands(|command| end_help_with(command.args(&hidden), &pointer))
}

/// Adds a last line to the help of `command` and of all commands below it.
fn end_help_with(command: Command, line: &str) -> Command {
    let text = command.get_after_help().map_or_else(|| line.to_owned(), |examples| format!("{examples}\n\n{line}"));
    command.after_help(text).mut_subcommands(|below| end_help_with(below, line))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches, Subcommand};

    use super::*;
    use crate::{CommonOptions, Format};

    #[derive(Parser)]
    #[command(name = "master")]
    struct Cli {
        #[command(subcommand)]
        command: Top,
        #[command(flatten)]
        common: CommonOptions,
    }

    #[derive(Subcommand)]
    enum Top {
        #[command(subcommand)]
        Key(Key),
    }

    #[derive(Subcommand)]
    enum Key {
        #[command(after_help = "Example: master key accept -y")]
        Accept {
            #[arg(short, long)]
            yes: bool,
        },
    }

    fn matches(line: &str) -> Result<clap::ArgMatches, clap::Error> {
        with_short_help(Cli::command()).try_get_matches_from(line.split(' '))
    }

    fn help(line: &str) -> String {
        matches(line).unwrap_err().to_string()
    }

    #[test]
    fn only_the_top_level_help_lists_the_global_options() {
        let flags = ["--config-dir", "--log-level", "--timeout", "--out <", "--state-output", "--no-color"];
        let top = help("master --help");
        assert!(flags.iter().all(|flag| top.contains(flag)) && !top.contains("See `master --help`"), "{top}");
        for line in ["master key --help", "master key accept --help", "master key accept -h", "master help key accept"]
        {
            let text = help(line);
            assert!(!flags.iter().any(|flag| text.contains(flag)), "{text}");
            assert_eq!(text.matches("See `master --help`").count(), 1, "{text}");
        }
        let own = help("master key accept --help");
        assert!(own.contains("--yes") && own.contains("Example: master key accept -y"), "{own}");
    }

    #[test]
    fn global_options_are_accepted_anywhere() {
        for line in [
            "master -c here --out json key accept",
            "master key -c here --out json accept",
            "master key accept -c here --out json",
            "master --out json key accept -y -c here",
        ] {
            let Cli { common, .. } = Cli::from_arg_matches(&matches(line).unwrap()).unwrap();
            assert_eq!((common.config_dir, common.output.format), (Some("here".into()), Format::Json), "{line}");
        }
    }
}
