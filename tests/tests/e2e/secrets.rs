//! Encrypted pillar, and the places where a secret must not turn up.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use brine_tests::{Background, Fleet, Local, MASTER, Reply, Scratch, wait_until};
use serde_json::json;

use crate::support::{command, gate};

/// Every part of every secret here holds this, so that one search finds any of them.
pub(crate) const TRACE: &str = "zqx";
const TOP: &str = "base: {'*': [app]}";

fn with_input(scratch: &Scratch, mut command: Command, input: &[u8]) -> Reply {
    scratch.write_bytes("input", input);
    command.stdin(File::open(scratch.path("input")).unwrap());
    Background::start(command).finish()
}

/// `KEY: BLOCK` for the master in `master/`.
pub(crate) fn encrypted(scratch: &Scratch, key: &str, value: &[u8]) -> String {
    with_input(scratch, scratch.command("master", MASTER, &["encrypt", key]), value).exits(0).text()
}

pub(crate) fn files_with_trace(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| files_with_trace(&entry.unwrap().path())).collect();
    }
    // With its neighbours, since keys and hashes hold three given letters now and then.
    let holds = |bytes: Vec<u8>| bytes.windows(5).any(|window| window == format!("-{TRACE}-").as_bytes());
    fs::read(path).is_ok_and(holds).then(|| path.display().to_string()).into_iter().collect()
}

#[track_caller]
pub(crate) fn assert_no_trace(fleet: &Fleet) {
    assert!(!fleet.stored().contains(&format!("-{TRACE}-")), "the store holds a secret");
    for daemon in [MASTER, "web1"] {
        assert_eq!(files_with_trace(&fleet.path(&format!("{daemon}/data"))), [""; 0]);
        assert!(!fleet.log(daemon).contains(TRACE), "{}", fleet.log(daemon));
    }
}

const LEAKY_STATES: &str = r"
{% set host = grains.host_dir %}
{% do salt.log.warning('logged ' ~ pillar.plain) %}
{% do salt.cmd.run('sleep 0.02; echo ' ~ 'x' * 75 ~ pillar.plain) %}
named {{ pillar.plain }}:
  file.managed:
    - name: {{ host }}/{{ pillar.plain }}
    - contents_pillar: pem
named {{ pillar.db.password }}:
  test.succeed_with_changes
named {{ pillar.given.api_token }}:
  test.succeed_with_changes
{{ host }}/app.conf:
  file.managed:
    - contents: {{ ('port=1\npassword=' ~ pillar.db.password ~ '\n' ~ pillar.pem) | json }}
{% for format in ['yaml', 'json'] %}
{{ host }}/app.{{ format }}:
  file.serialize:
    - serializer: {{ format }}
    - dataset: {{ {'a': pillar.awkward, 'b': pillar.pem, 'c': pillar.passphrase} | json }}
{% endfor %}
printed:
  cmd.run:
    - name: {{ ('printf %s ' ~ pillar.awkward | quote ~ '; cat ' ~ host ~ '/app.* >&2') | json }}
    - unless: sleep 0.02; test {{ pillar.plain }} = other
cut:
  cmd.run:
    - name: for i in $(seq 1000); do printf {{ pillar.plain }}; done
failed:
  cmd.run:
    - name: /no/{{ pillar.plain }}
    - cwd: /no/{{ pillar.db.password }}
    - {{ pillar.plain }}: 1
    - watch:
      - file: named {{ pillar.plain }}
";

#[test]
fn a_secret_reaches_the_host_and_no_output_journal_log_or_store() {
    let fleet = Fleet::of(&[]);
    fleet.join("web1", "{max_output_size: 4001, log_level: debug}");
    let pem = "-----BEGIN KEY-----\nfirst-zqx-line\nsecond-zqx-line\n-----END KEY-----\n";
    let pillar = [
        "#!yaml|age\ndb: {password: db-zqx-pass, user: visible-user}\n".to_owned(),
        format!("passphrase: {}\n", "it's-zqx-é and ".repeat(12)),
        encrypted(&fleet, "plain", b"plain-zqx-value-zqx-end\n"),
        encrypted(&fleet, "awkward", "a-zqx-'b\"\\ é-zqx-\t$c".as_bytes()),
        encrypted(&fleet, "pem", pem.as_bytes()),
    ];
    fleet.write("pillar/top.sls", TOP).write("pillar/app.sls", &pillar.concat()).write("states/app.sls", LEAKY_STATES);
    fleet.write("states/broken.sls", "a: {{ pillar.plain }}\nb: [{{ 'x' * 143 }} {{ pillar.plain }}\nc: }");
    let given = "pillar={given: {api_token: given-zqx-token}}";

    for format in ["highstate", "json", "jsonl", "yaml", "raw"] {
        for file in ["app.conf", "app.yaml", "app.json", "plain-zqx-value-zqx-end"] {
            fleet.write(
                &format!("web1/host/{file}"),
                "port=1\npassword=former-zqx-pass\n".repeat(usize::from(file == "app.conf")).as_str(),
            );
        }
        let arguments = ["run", "web1", "state.apply", "app", given, "--follow", "--out", format];
        let reply = fleet.master(&arguments).exits(1).says("password=**********").never_says("zq");
        if format == "json" {
            assert_eq!(reply.states("web1").len(), 9, "states whose ids are hidden alike stay apart");
        }
    }
    assert_eq!(fleet.read("web1/host/app.conf"), format!("port=1\npassword=db-zqx-pass\n{pem}"));
    fleet.master(&["jobs", "profile", "last", "--out", "json"]).exits(0).never_says(TRACE);
    fleet.call("web1", &["state.apply", "app", given, "--follow"]).exits(1).never_says(TRACE);
    fleet.run(&["web1", "state.apply", "broken"]).exits(1).says("rendered as").never_says("plain-z");
    fleet.master(&["check", "--sls", "broken"]).exits(1).says("rendered as").never_says("plain-z");
    fleet.run(&["web1", "state.show_sls", "app", given]).exits(0).says("**********").never_says(TRACE);
    fleet.run(&["web1", "pillar.items", "unmask=True"]).exits(0).says("visible-user").never_says(TRACE);
    fleet.await_log("web1", "logged **********");
    assert_no_trace(&fleet);
    assert!(files_with_trace(&fleet.path("web1/host")).len() >= 4, "the search finds what is there");
    let key = fleet.path("master/data/pki/age.key").metadata().unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_running_command_shows_no_part_of_a_secret_that_it_is_slow_to_print() {
    let fleet = Fleet::of(&["web1"]);
    fleet.write("pillar/top.sls", TOP).write("pillar/app.sls", "token: first-zqx-half-zqx-second");
    let script =
        format!("printf 'begun %.12s' {{{{ pillar.token }}}}; {}; echo {{{{ pillar.token }}}} | cut -c13-", gate("go"));
    fleet.write("states/app.sls", &command("slow", &script, &[]));
    let following = fleet.start_master_command(&["run", "web1", "state.apply", "app", "--follow"]);
    wait_until("the unfinished line", || following.stderr_so_far().contains("begun"));
    fleet.await_entry("last", "web1", "the output", |entry| entry["running"][0]["output"] == "begun ");
    fleet.master(&["jobs", "show", "last"]).says("printf").never_says(TRACE);
    fleet.write("go", "");
    following.finish().exits(0).says("begun **********").never_says(TRACE);
}

#[test]
fn a_value_that_does_not_decrypt_stops_the_run_and_an_error_quotes_no_secret() {
    let (fleet, stranger) = (Fleet::of(&["web1"]), Fleet::unstarted());
    fleet.write("pillar/top.sls", TOP).write("states/app.sls", &command("touch", "touch @ROOT@/ran", &[]));
    let own = encrypted(&fleet, "value", b"own-zqx-value");
    let lines: Vec<&str> = own.lines().collect();
    let without = |line: usize| [&lines[..line], &lines[line + 1..]].concat().join("\n");
    for (pillar, cause) in [
        (encrypted(&stranger, "value", b"other-zqx-value"), "not for any key"),
        (without(3), "damaged"),
        (without(lines.len() - 1), "last line"),
        ("password: near-zqx-error\nb: ]\nprivate_key: one-zqx-line".to_owned(), "password: **********"),
        ("private_key: |\n  one-zqx-line\n  two-zqx-line\n{{ nothing }}".to_owned(), "nothing"),
    ] {
        fleet.write("pillar/app.sls", &format!("#!jinja|yaml|age\n{pillar}"));
        fleet.run(&["web1", "state.apply", "app"]).exits(1).says("app.sls:").never_says(TRACE);
        fleet.master(&["check"]).exits(1).says(cause).never_says(TRACE);
    }
    assert!(!fleet.exists("ran"));
    assert_no_trace(&fleet);
    with_input(&fleet, fleet.command("master", MASTER, &["encrypt"]), b"\n").exits(2).says("empty");
}

#[test]
fn a_minion_gets_no_block_decrypted_that_it_sends_itself() {
    let fleet = Fleet::configured("decrypt_pillar: [{app: age}]", &["web1"]);
    let as_json = |value: &[u8]| {
        let loaded = brine_render::yaml::load(&encrypted(&fleet, "app", value)).unwrap();
        serde_json::to_string(&loaded).unwrap()
    };
    fleet.write("pillar/top.sls", TOP).write("pillar/app.sls", &as_json(b"own-value"));
    assert_eq!(fleet.call("web1", &["pillar.get", "app", "unmask=True"]).exits(0).json()["local"], "own-value");
    let sent = format!("pillar={}", as_json(b"other-zqx-value"));
    fleet.call("web1", &["pillar.items", &sent, "unmask=True"]).exits(1).never_says(TRACE);
    fleet.await_log(MASTER, "not written in a pillar file");
}

#[test]
fn the_master_chooses_the_secret_keys_unless_the_minion_does() {
    let fleet = Fleet::configured("secret_keys: [licence]", &["follows"]);
    fleet.join("chooses", "secret_keys: [pin_code]");
    let pillar = "{password: value-1, Licence: [value-2], pinCode: 12345678, licence_file: /a/licence}";
    fleet.write("pillar/top.sls", TOP).write("pillar/app.sls", pillar);
    let shown = |licence, pin| json!({"password": "value-1", "Licence": [licence], "pinCode": pin, "licence_file": "/a/licence"});
    assert_eq!(
        fleet.run(&["*", "pillar.raw"]).exits(0).json(),
        json!({"chooses": shown("value-2", json!("**********")), "follows": shown("**********", json!(12_345_678))})
    );
}

#[test]
fn a_local_call_decrypts_with_a_given_key_and_shows_states_as_they_are() {
    let local = Local::new();
    local.write("master/master.yaml", "data_dir: data");
    let binary = encrypted(&local, "binary", b"\xff\x00bytes\n");
    let whole_file = with_input(&local, local.command("master", MASTER, &["encrypt"]), b"word: whole-zqx-file\nb: 1\n");
    local.write("pillar/top.sls", "base: {'*': [app, whole]}");
    local.write("pillar/app.sls", &format!("#!yaml|age\n{binary}").replace('\n', "\r\n"));
    local.write("pillar/whole.sls", &format!("#!age|yaml\n{}", whole_file.text()));
    let states = "@ROOT@/host/out: {file.managed: [contents_pillar: binary]}\necho {{ pillar.word }}: cmd.run";
    local.apply(states).exits(1).says("there is no key in");

    local.configure("age_key_file: ../master/data/pki/age.key");
    local.apply(states).exits(0).says("echo **********").never_says(TRACE);
    assert_eq!(fs::read(local.path("host/out")).unwrap(), b"\xff\x00bytes\n");
    local.call(&["state.show_sls", "app"]).exits(0).says("echo whole-zqx-file");
}

/// A keyring in `master/gpgkeys`, whose agent ends with the scratch folder.
struct Keyring<'a>(&'a Scratch);

impl Keyring<'_> {
    fn gpg(&self, arguments: &str, input: &str) -> String {
        let mut gpg = self.0.own(Command::new("gpg"));
        gpg.args(["--batch", "--homedir", "master/gpgkeys"]).args(arguments.split(' '));
        with_input(self.0, gpg, input.as_bytes()).exits(0).text()
    }

    fn create(&self) {
        fs::create_dir_all(self.0.path("master/gpgkeys")).unwrap();
        self.gpg("--passphrase= --quick-generate-key brine future-default", "");
    }

    fn encrypt(&self, value: &str) -> String {
        self.gpg("--armor --encrypt --recipient brine", value)
    }
}

#[test]
fn salts_gpg_pillars_decrypt() {
    let fleet = Fleet::configured("decrypt_pillar: ['late:inner']", &["web1"]);
    let keyring = Keyring(&fleet);
    keyring.create();
    let (one, two) = (keyring.encrypt("one-zqx-value\n"), keyring.encrypt("two-zqx-value"));
    let indented = |text: &str| text.replace('\n', "\n    ");
    let pillar = format!(
        "#!jinja|yaml|gpg\nblock: |\n    {}\nlist:\n  - |\n    user:{}@{}\nescaped: '{}'\nclear: {{{{ 1 + 1 }}}}\n",
        indented(&one),
        indented(two.trim()),
        indented(&two),
        two.replace('\n', "\\n").trim_end_matches("\\n"),
    );
    fleet.write("pillar/top.sls", "base: {'*': [app, late]}").write("pillar/app.sls", &pillar);
    fleet.write("pillar/late.sls", &json!({"late": {"inner": [one], "other": "as it is"}}).to_string());
    let expected = |one: &str, two: &str| {
        json!({"block": one, "list": [format!("user:{two}@{two}")], "escaped": two, "clear": 2,
               "late": {"inner": [one], "other": "as it is"}})
    };
    assert_eq!(
        fleet.call("web1", &["pillar.raw"]).exits(0).json()["local"],
        expected("one-zqx-value", "two-zqx-value")
    );
    assert_eq!(fleet.run(&["web1", "pillar.raw"]).exits(0).json()["web1"], expected("**********", "**********"));
    assert_no_trace(&fleet);

    fs::create_dir(fleet.path("master/empty")).unwrap();
    fleet.configure(MASTER, "gpg_keydir: empty");
    fleet.master(&["check"]).exits(1).says("No secret key").says("app.sls:2");
    fleet.write("states/top.sls", "base: {'*': [app]}").write("states/app.sls", "{{ pillar.block | json }}: test.nop");
    fleet.master(&["check", "--no-decrypt"]).exits(0);
}

#[test]
fn neither_a_lock_nor_a_functions_name_nor_a_pillar_error_gives_a_secret_away() {
    let fleet = Fleet::of(&["web1"]);
    let hidden = "{file.append: [name: '@ROOT@/a-zqx-a', text: x, makedirs: true, parallel: true, no_log: true]}";
    fleet.write("pillar/top.sls", TOP).write("pillar/app.sls", "password: a-zqx-b");
    fleet.write("states/a.sls", &format!("p: {hidden}\nq: {hidden}\nz:\n  test.{{{{ pillar.password }}}}: []"));
    fleet.run(&["web1", "state.apply", "a"]).exits(1).never_says(TRACE);
    fleet.master(&["jobs", "profile", "last", "--minion", "web1"]).never_says(TRACE);
    for broken in ["private key: a-zqx-c: 12", "password: ab{{a_zqx_d}}cd"] {
        fleet.write("pillar/app.sls", broken);
        fleet.run(&["web1", "state.apply", "a"]).exits(1).never_says(TRACE);
    }
    assert!(!fleet.log(MASTER).contains(TRACE));
}
