//! Plants generated secrets by every route, searches everything that is kept or served for them, and checks that the
//! data beside them is unchanged. `BRINE_SEED` picks other secrets.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use brine_tests::{Fleet, MASTER, wait_until};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::client::{Api, serving};
use crate::returners::Sink;
use crate::secrets::encrypted;

const KEYS: [&str; 10] =
    ["password", "db_pass", "pw", "apiToken", "ssl_key", "psk", "credentials", "bindpw", "community", "client-secret"];
const SETTINGS: [&str; 5] = ["token_ttl", "password_authentication", "bypass", "public_key", "secret_name"];
/// `K` stands for a key and `V` for its value.
const ASSIGNMENTS: [&str; 7] =
    ["K=V", "K = V", "K: 'V'", "\"K\": \"V\",", "<K>V</K>", "K V", "url = https://me:V@host/path"];
const FILTERS: [&str; 5] = ["string", "json", "e", "urlencode", "quote"];

struct Generator {
    random: Rng,
    /// The part of each secret that no escaping alters.
    planted: Vec<String>,
}

impl Generator {
    fn word(&mut self) -> String {
        (0..self.random.usize(10..20))
            .map(|_| self.random.alphanumeric())
            .fold("w".to_owned(), |word, letter| word + &letter.to_string())
    }

    fn secret(&mut self) -> String {
        let secret = self.word();
        self.planted.push(secret.clone());
        secret
    }

    fn awkward_secret(&mut self) -> String {
        format!("{}{}{}", self.secret(), self.pick(&["", " ", "'", "\"", "<&>", "é", "\\", "%/"]), self.secret())
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    fn assignment(&mut self) -> String {
        self.pick(&ASSIGNMENTS).replace('V', "\0").replace('K', self.pick(&KEYS)).replace('\0', &self.secret())
    }
}

/// Writes a pillar and states that print it. Returns the values that are no secrets, by their state's id.
fn plant_in_tree(fleet: &Fleet, generator: &mut Generator) -> Map<String, Value> {
    let (mut pillar, mut states, mut public) = ("#!yaml|age\n".to_owned(), String::new(), Map::new());
    for number in 0..12 {
        let (key, secret, word) = (generator.pick(&KEYS), generator.awkward_secret(), generator.word());
        let (entry, path) = match number % 4 {
            0 => (encrypted(fleet, &format!("p{number}"), secret.as_bytes()), String::new()),
            1 => (
                format!("p{number}: {}\n", json!({"secrets": {"app": secret, "host": word}})),
                ".secrets.app".to_owned(),
            ),
            2 => (
                format!("p{number}: {}\n", json!([{key: secret, generator.pick(&SETTINGS): word}])),
                format!("[0]['{key}']"),
            ),
            _ => (format!("p{number}: {}\n", json!({key: [secret], "other": word})), format!("['{key}'][0]")),
        };
        pillar += &entry;
        let printed = format!("pillar.p{number}{path} | {}", generator.pick(&FILTERS));
        writeln!(states, "print{number}: {{cmd.run: [name: cat, stdin: {{{{ ('<' ~ {printed} ~ '>') | json }}}}]}}")
            .unwrap();
        let amount = generator.random.u32(100_000..);
        writeln!(states, "{word}: {{cmd.run: [name: echo {word} {amount}]}}").unwrap();
        public.insert(word.clone(), format!("{word} {amount}").into());

        fleet.write(
            &format!("files/old{number}"),
            &format!("{word}\n{}\n{}\n", generator.assignment(), generator.secret()),
        );
        fleet.write(&format!("files/new{number}"), &format!("{word}\n{}\n", generator.assignment()));
        writeln!(
            states,
            "file{number}: {{file.managed: [name: '@ROOT@/files/old{number}', source: '@ROOT@/files/new{number}']}}"
        )
        .unwrap();
    }
    writeln!(pillar, "content: {}\nselector: {}", generator.secret(), generator.secret()).unwrap();
    fleet.write("files/content", &generator.secret());
    states += "content: {file.managed: [name: '@ROOT@/files/content', contents_pillar: content]}\n";
    fleet
        .write("pillar/top.sls", "base: {'*': [app]}")
        .write("pillar/app.sls", &pillar)
        .write("states/app.sls", &states);
    public
}

fn plant_in_arguments_and_errors(fleet: &Fleet, generator: &mut Generator, selector: &str) {
    for _ in 0..3 {
        let (named, in_url, assigned) = (generator.awkward_secret(), generator.secret(), generator.secret());
        let (url, word) = (format!("https://host/?token={in_url}"), generator.word());
        let nested = format!("env={}", json!({generator.pick(&KEYS): named, "other": word}));
        let returned = fleet.run(&["-I", &format!("selector:{selector}"), "test.arg", &url, &nested]).exits(0).json();
        assert_eq!(returned["web1"]["kwargs"]["env"]["other"], word);
        fleet.run(&["web1", "cmd.run", &format!("true; PASS={assigned}; echo $PASS >&2; false")]).exits(1);
    }
    let steps = "a: {salt.function: [name: test.echo, tgt: web1, arg: [{{ pillar.p0 | json }}]]}\n\
        b: {salt.state: [tgt: web1, sls: child, pillar: {renamed: {{ pillar.given.token | json }} }]}";
    fleet.write("states/steps.sls", steps).write("states/child.sls", "echo {{ pillar.renamed }}: cmd.run");
    fleet.master(&["orchestrate", "steps", &format!("pillar={{given: {{token: {}}}}}", generator.secret())]).exits(0);

    fleet.write("states/broken.sls", "a: {{ pillar.p0 }}\nb: ]");
    fleet.run(&["web1", "state.apply", "broken"]).exits(1);
    for fault in ["{{ nothing }}", "]", "{% if %}"] {
        let (before, after) = (generator.secret(), generator.secret());
        fleet.write("pillar/app.sls", &format!("{{% set a = '{before}' %}}b: {{{{ a }}}}\nc: {fault}\nd: {after}"));
        fleet.run(&["web1", "state.apply", "app"]).exits(1);
    }
}

fn read_files(path: &Path, into: &mut Vec<(String, String)>) {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().for_each(|entry| read_files(&entry.path(), into)),
        Err(_) => into
            .extend(fs::read(path).map(|bytes| (path.display().to_string(), String::from_utf8_lossy(&bytes).into()))),
    }
}

/// All that is stored, logged, sent on, served or exported, each with its name.
fn everything_kept(fleet: &Fleet, sinks: &[Sink]) -> Vec<(String, String)> {
    let (api, mut kept) = (Api::new(fleet, &["reader", "--read-only"]), Vec::new());
    let (jobs, mut returns) = (fleet.master(&["jobs", "list", "--limit", "100", "--out", "json"]).json(), 0);
    for jid in jobs.as_array().unwrap().iter().map(|job| job["jid"].as_str().unwrap()) {
        let page = fleet.expand(&format!("@ROOT@/exported/{jid}.html"));
        fs::create_dir_all(fleet.path("exported")).unwrap();
        fleet.master(&["jobs", "profile", jid, "--html", &page]).exits(0);
        for path in ["", "/timeline", "/profile", "/minions/web1", "/minions/web1/output", "/minions/_master"] {
            kept.push((format!("GET jobs/{jid}{path}"), api.get(&format!("jobs/{jid}{path}")).text()));
        }
        returns += 1;
    }
    kept.extend(["jobs", "minions", "minions/web1", "/metrics"].map(|path| (path.to_owned(), api.get(path).text())));
    let last = fleet.submit(&["web1", "test.echo", "last"]);
    let events: Vec<Value> = api.events("?after=0", &[]).take_while(|event| event["jid"] != *last).collect();
    kept.push(("the events".to_owned(), json!(events).to_string()));
    kept.extend(sinks.iter().map(|sink| ("a returner".to_owned(), json!(sink.await_requests(returns)).to_string())));
    wait_until("the file returner", || fleet.read("master/returns.jsonl").contains(&last));
    kept.push(("the audit log".to_owned(), fleet.master(&["audit"]).exits(0).text()));
    kept.push(("the store".to_owned(), fleet.stored()));
    kept.extend([MASTER, "web1"].map(|daemon| (format!("the log of {daemon}"), fleet.log(daemon))));
    for folder in ["master/data", "master/returns.jsonl", "web1/data", "exported"] {
        read_files(&fleet.path(folder), &mut kept);
    }
    kept
}

#[test]
fn no_planted_secret_is_kept_anywhere_and_nothing_else_changes() {
    let seed = std::env::var("BRINE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let generator = &mut Generator { random: Rng::with_seed(seed), planted: Vec::new() };
    let sinks = [Sink::start(200), Sink::start(200)];
    let returners = format!("returners: [file: returns.jsonl, webhook: '{}', otlp: '{}']", sinks[0].url, sinks[1].url);
    let fleet = serving("", &format!("log_level: debug\n{returners}"), &[]);
    fleet.join("web1", "log_level: debug");

    let public = plant_in_tree(&fleet, generator);
    let selector = generator.planted[generator.planted.len() - 2].clone();
    fleet.run(&["web1", "state.apply", "app", "test=True"]);
    let applied = fleet.run(&["web1", "state.apply", "app"]).exits(0);
    for (id, printed) in &public {
        assert_eq!(&applied.state("web1", id)["changes"]["stdout"], printed, "with the seed {seed}");
    }
    (0..12).for_each(|number| {
        assert_eq!(fleet.read(&format!("files/old{number}")), fleet.read(&format!("files/new{number}")))
    });
    fleet.run(&["web1", "mine.send", "all", &json!(public).to_string(), "mine_function=test.echo"]).exits(0);
    assert_eq!(fleet.run(&["web1", "mine.get", "web1", "all"]).json()["web1"]["web1"], json!(public));
    fleet.run(&["web1", "mine.send", "pillar.raw"]).exits(1).says("holds a secret");
    plant_in_arguments_and_errors(&fleet, generator, &selector);

    let kept = everything_kept(&fleet, &sinks);
    for (name, content) in &kept {
        for secret in &generator.planted {
            let excerpt = |at: usize| &content[content.floor_char_boundary(at.saturating_sub(200))..at + secret.len()];
            assert_eq!(content.find(secret).map(excerpt), None, "in {name}, with the seed {seed}");
        }
    }
    // The search would have found them: it finds the data that stood beside them.
    let beside = public.keys().next().unwrap();
    for place in ["the store", "journal", "returns.jsonl", "a returner", "/minions/web1", ".html"] {
        assert!(kept.iter().any(|(name, content)| name.contains(place) && content.contains(beside)), "{place}");
    }
}
