//! Runs the files of `tests/contracts`, whose README describes them.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Reply;

const PRELUDE: &str = r#"set -euo pipefail; umask 022; cd "$H"
trap 'echo "failed: $BASH_COMMAND" >&2' ERR
brine() { "$MINION" -c "$CONFIG" call --local --out json "$@"; }
value() { brine "$@" | tr -d ' \n' | sed "s/^{\"local\"://; s/}$//; s|$H||g"; }
apply() { cat >"$S/step.sls"; brine state.apply step "$@"; }
is() { [ "$1" = "$2" ] || { echo "expected <$1>, found <$2>" >&2; return 1; }; }
holds() { cmp -s "$1" <(printf -- "$2") || { echo "$1 holds:" >&2; cat -A "$1" >&2; return 1; }; }
no() { if "$@"; then echo "unexpected success: $*" >&2; return 1; fi; }
listing() {
    find "$@" \( -type d -printf '%p %m %U %G\n' \) -o -printf '%p %y %m %U %G %s %i %C@ %l\n' 2>/dev/null | sort || true
}
"#;

/// Where a contract runs.
pub trait Target {
    /// Runs a bash script with `H`, `S`, `MINION` and `CONFIG` set.
    fn bash(&self, script: &str) -> Reply;

    /// A script that prints everything which a state might have touched.
    fn snapshot_script(&self) -> &'static str;

    fn install(&self, packages: &[&str]);

    /// [`Target::bash`], with the contracts' shell functions.
    fn script(&self, script: &str) -> Reply {
        self.bash(&format!("{PRELUDE}{script}"))
    }
}

pub fn folder(kind: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("contracts").join(kind)
}

/// Each step with its line number.
fn steps(text: &str) -> Vec<(usize, String)> {
    let mut steps: Vec<(usize, String)> = Vec::new();
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        match (line.strip_prefix("  "), steps.last_mut()) {
            (Some(more), Some((_, step))) => step.extend(["\n", more]),
            _ => steps.push((index + 1, line.to_owned())),
        }
    }
    steps
}

struct Runner<'a> {
    target: &'a dyn Target,
    /// The file and the line, for messages.
    place: String,
    last: String,
}

impl Runner<'_> {
    fn snapshot(&self) -> String {
        self.target.script(self.target.snapshot_script()).exits(0).text()
    }

    /// Requires the result, and whether there are changes. Returns the comment.
    fn run(&mut self, state: &str, dry: bool, result: Option<bool>, changes: Option<bool>) -> String {
        let state = state.replace('\n', " ");
        let script = format!("sed \"s|\\$H|$H|g\" <<'END' | apply test={dry}\nstep:\n  {state}\nEND\n");
        let reply = self.target.script(&script);
        let (found, place) = (reply.state("local", "step"), &self.place);
        assert_eq!(found["result"], result.map_or(Value::Null, Value::Bool), "{place}, dry: {dry}: {found:#}");
        let has_changes = found["changes"].as_object().is_some_and(|changes| !changes.is_empty());
        assert!(changes.is_none_or(|changes| changes == has_changes), "{place}, dry: {dry}: {found:#}");
        assert!(!reply.stderr.contains("has no argument"), "{place}: {reply:?}");
        if !dry {
            self.last = found.to_string();
        }
        found["comment"].as_str().unwrap_or_default().to_owned()
    }

    fn leaving_untouched(&mut self, work: impl FnOnce(&mut Self)) {
        let before = self.snapshot();
        work(self);
        let after = self.snapshot();
        let only_in = |ours: &str, theirs: &str| {
            ours.lines().filter(|line| !theirs.contains(line)).collect::<Vec<_>>().join("\n")
        };
        assert!(
            before == after,
            "{} touched the host:\n{}\nbecame\n{}",
            self.place,
            only_in(&before, &after),
            only_in(&after, &before)
        );
    }

    fn settled(&mut self, state: &str) {
        self.leaving_untouched(|runner| {
            for dry in [true, false] {
                runner.run(state, dry, Some(true), Some(false));
            }
        });
    }

    fn fails(&mut self, state: &str, dry: bool, text: &str) {
        let comment = self.run(state, dry, Some(false), None);
        assert!(comment.contains(text), "{}: expected {text:?} in {comment:?}", self.place);
    }

    fn step(&mut self, step: &str) {
        let (verb, rest) = step.split_once(' ').unwrap_or((step, ""));
        let (text, state) = rest.strip_prefix('"').and_then(|rest| rest.split_once("\" ")).unwrap_or(("", rest));
        if ["changes", "acts", "fails-late"].contains(&verb) {
            self.leaving_untouched(|runner| drop(runner.run(state, true, None, None)));
        }
        match verb {
            "$" => {
                let reply = self.target.script(rest);
                assert_eq!(reply.code, Some(0), "{}:\n{}\n{}", self.place, reply.text(), reply.stderr);
            }
            "needs" => self.target.install(&rest.split(' ').collect::<Vec<_>>()),
            "acts" => drop(self.run(state, false, Some(true), Some(true))),
            "changes" => {
                self.run(state, false, Some(true), Some(true));
                let changed = self.last.clone();
                self.settled(state);
                self.last = changed;
            }
            "settled" => self.settled(state),
            "fails" => self
                .leaving_untouched(|runner| [true, false].into_iter().for_each(|dry| runner.fails(state, dry, text))),
            "fails-late" => self.fails(state, false, text),
            "reports" | "hides" => {
                assert_eq!(self.last.contains(rest), verb == "reports", "{}: {}", self.place, self.last);
            }
            _ => panic!("{}: there is no step `{verb}`", self.place),
        }
    }
}

/// Runs `contracts/KIND/NAME.contract`.
pub fn check(target: &dyn Target, kind: &str, name: &str) {
    let text = std::fs::read_to_string(folder(kind).join(name).with_extension("contract")).unwrap();
    let mut runner = Runner { target, place: String::new(), last: String::new() };
    for (line, step) in steps(&text) {
        runner.place = format!("{kind}/{name}.contract:{line}");
        runner.step(&step);
    }
}

/// Declares a test for each contract of a kind, and one that notices a file without a test. `attribute` is put on each.
#[macro_export]
macro_rules! contracts {
    ($kind:literal, $attribute:meta, $target:expr, $($name:ident),+) => {
        $(
            #[test]
            #[$attribute]
            fn $name() {
                $crate::contract::check(&$target, $kind, stringify!($name));
            }
        )+

        #[test]
        fn every_contract_has_a_test() {
            let files = std::fs::read_dir($crate::contract::folder($kind)).unwrap().count();
            assert_eq!(files, [$(stringify!($name)),+].len());
        }
    };
}
