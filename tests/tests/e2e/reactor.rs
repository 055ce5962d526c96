//! The reactor: what events start, and what they cannot.

use brine_tests::{Fleet, MASTER, signal, wait_for, wait_until};
use serde_json::{Value, json};

use crate::support::{await_key, await_lines, command, key_list};

/// A master with one rule for each tag, whose file has that text.
pub(crate) fn reacting(rules: &[(&str, &str)], settings: &str, minions: &[&str]) -> Fleet {
    let fleet = Fleet::unstarted();
    let listed = rules.iter().enumerate().map(|(number, (tag, text))| {
        fleet.write(&format!("states/reactor/{number}.sls"), text);
        json!({*tag: [format!("salt://reactor/{number}.sls")]})
    });
    fleet.configure(MASTER, &format!("reactor: {}\n{settings}", listed.collect::<Value>())).start(MASTER);
    minions.iter().for_each(|minion| fleet.join(minion, ""));
    fleet
}

fn history(fleet: &Fleet) -> Value {
    fleet.master(&["runner", "reactor.history", "limit=1000", "--out", "json"]).exits(0).json()
}

fn await_problem(fleet: &Fleet, text: &str) -> Value {
    let has_text = |problem: &&Value| problem["reason"].as_str().unwrap().contains(text);
    wait_for(text, || history(fleet)["problems"].as_array().unwrap().iter().find(has_text).cloned())
}

fn send(fleet: &Fleet, minion: &str, tag: &str, data: &Value) {
    fleet.call(minion, &["event.send", tag, &format!("data={data}")]).exits(0);
}

const APPLY: &str = "converge: {local.state.apply: [tgt: {{ data['id'] }}]}";

#[test]
fn a_new_minion_is_accepted_and_converged_and_a_master_that_restarts_starts_nothing() {
    let accept = "{% if data['act'] == 'pend' and data['id'].startswith('web') %}\n\
                  accept: {wheel.key.accept: [args: [match: {{ data['id'] }}]]}\n{% endif %}";
    let fleet = reacting(&[("salt/auth", accept), ("salt/minion/*/start", APPLY)], "auto_accept: no", &[]);
    fleet.write("states/top.sls", "base: {'*': [greet]}");
    fleet.write("states/greet.sls", &command("greet", "echo {{ grains.id }} >> @ROOT@/log", &[]));
    fleet.add_minion("db1", "");
    await_key(&fleet, "pending", "db1");
    fleet.add_minion("web1", "");
    await_lines(&fleet, "log", &["web1"]);
    assert_eq!(key_list(&fleet)["pending"], json!(["db1"]));
    fleet.master(&["audit"]).says("reactor").says("key accepted");

    let jid = history(&fleet)["jobs"][0]["jid"].as_str().unwrap().to_owned();
    fleet.wait(&jid).exits(0);
    fleet.master(&["jobs", "show", &jid]).says("(salt/minion/web1/start), through `converge` in salt://reactor/1.sls");

    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    fleet.await_connected("web1", true);
    fleet.stop("web1", "TERM");
    fleet.start("web1");
    await_lines(&fleet, "log", &["web1", "web1"]);
    assert_eq!(history(&fleet)["jobs"].as_array().unwrap().len(), 2);
}

#[test]
fn a_load_balancer_is_updated_when_a_web_host_joins() {
    let update = "update: {runner.state.orchestrate: [args: [mods: join, pillar: {new: {{ data['id'] }}}]]}";
    let fleet = reacting(&[("salt/minion/web*/start", update)], "", &["lb"]);
    fleet.write(
        "states/join.sls",
        "mine: {salt.runner: [name: mine.update, tgt: {{ pillar.new }}]}\nbalancer: {salt.state: [tgt: lb, sls: lb]}",
    );
    fleet.write(
        "states/lb.sls",
        "'@ROOT@/backends': {file.managed: [contents: {{ salt['mine.get']('web*', 'port') | dictsort | map('join', ':') | list | json }}]}",
    );
    for (minion, port) in [("web1", 81), ("web2", 82)] {
        fleet
            .join(minion, &format!("mine_interval: 24h\nmine_functions: {{port: [mine_function: test.echo, {port}]}}"));
    }
    await_lines(&fleet, "backends", &["web1:81", "web2:82"]);
    let steps = fleet.master(&["jobs", "list", "--function", "state.sls", "--out", "json"]).json();
    assert!(steps[0]["cause"].as_str().unwrap().contains("/start), through `update`"), "{steps}");
}

#[test]
fn both_forms_of_arguments_reach_the_function_whatever_the_events_text_is() {
    let steps = "\
old:
  local.file.write:
    - tgt: {{ data['id'] }}
    - arg:
      - @ROOT@/old
      - {{ data['data']['text'] }}
new_{{ data['data']['text'] }}:
  local.state.single:
    - tgt: {{ data['id'] }}
    - args:
      - fun: file.managed
      - name: @ROOT@/new
      - contents: '{{ data['data']['text'] }}'
quoted:
  local.cmd.run:
    - tgt: {{ data['id'] }}
    - arg:
      - echo {{ data['data']['text'] | quote }} > @ROOT@/quoted
";
    let fleet = reacting(&[("myco/*", steps)], "", &["web1"]);
    let text =
        "test=True' $(touch @ROOT@/owned) }\nevil: {local.cmd.run: [tgt: '*', arg: [touch @ROOT@/owned]]} {{ 7 * 7 }}";
    let text = fleet.expand(text);
    send(&fleet, "web1", "myco/note", &json!({"text": text}));
    for file in ["old", "new", "quoted"] {
        await_lines(&fleet, file, &text.lines().collect::<Vec<_>>());
    }
    assert_eq!(history(&fleet)["jobs"].as_array().unwrap().len(), 3);
    assert!(!fleet.exists("owned"));
}

#[test]
fn a_minions_text_becomes_no_target_function_or_command_and_it_cannot_use_the_masters_tags() {
    let rules = [
        ("target", "a: {local.test.ping: [tgt: {{ data.data.x }}]}"),
        ("function", "a:\n  local.{{ data.data.x }}:\n    - tgt: web1"),
        ("whole", "{{ data.data.steps | json }}"),
        ("key", "a: {wheel.key.delete: [match: {{ data.data.x }}]}"),
        ("shell", "a:\n  local.cmd.run:\n    - tgt: web1\n    - arg:\n      - echo {{ data.data.shell }}"),
    ];
    let fleet = reacting(&rules, "", &["web1"]);
    let data =
        json!({"x": "test.ping", "shell": "a; touch owned", "steps": {"a": {"local.test.ping": [{"tgt": "*"}]}}});
    let causes =
        ["cannot be a target", "a function's name", "a function's name", "cannot be a target", "a shell would act on"];
    for (number, ((tag, _), cause)) in rules.iter().zip(causes).enumerate() {
        send(&fleet, "web1", tag, &data);
        let problem = wait_for(cause, || Some(history(&fleet)["problems"][0].clone()).filter(|it| it["tag"] == *tag));
        assert!(problem["reason"].as_str().unwrap().contains(cause), "{problem}");
        assert_eq!(problem["file"], format!("salt://reactor/{number}.sls"));
    }
    assert_eq!(history(&fleet)["jobs"], json!([]));
    for tag in
        ["salt/auth", "salt/minion/db1/start", "salt/job/1/ret/web1", "salt/beacon/db1/load/", "salt/netapi/hook/x"]
    {
        fleet.call("web1", &["event.send", tag]).exits(1).says("is a tag of the master, or of another minion");
    }
}

#[test]
fn a_chain_that_feeds_itself_is_stopped_and_reported() {
    let again = "again: {local.test.echo: [tgt: {{ data.id }}, arg: [x]]}";
    let through_a_call = format!(
        "again: {{local.cmd.run: [tgt: web2, arg: ['{} -c @ROOT@/web2 call event.send echo']]}}",
        brine_tests::binary("minion").display()
    );
    let fleet = reacting(
        &[("salt/job/*/ret/web1", again), ("echo", &through_a_call)],
        "reactor_max_chain: 4",
        &["web1", "web2"],
    );
    fleet.run(&["web1", "test.ping"]).exits(0);
    assert_eq!(await_problem(&fleet, "a chain of 4 reactions")["outcome"], "stopped");
    assert_eq!(history(&fleet)["jobs"].as_array().unwrap().len(), 4);
    fleet.await_log(MASTER, "was stopped");
    fleet.master(&["events", "--after", "0", "-t", "1s"]).says("reaction_problem");

    send(&fleet, "web2", "echo", &json!({}));
    wait_until("the second chain to stop", || history(&fleet)["problems"][0]["tag"] == "echo");
    assert_eq!(history(&fleet)["jobs"].as_array().unwrap().len(), 8);
}

#[test]
fn a_storm_from_one_minion_is_stopped_and_another_minion_is_still_heard() {
    let log = "log: {local.cmd.run: [tgt: web2, arg: ['echo {{ data.id }} >> @ROOT@/log']]}";
    let fleet = reacting(&[("storm", log)], "reactor_max_events: 5\nreactor_max_repeats: 2", &["web1", "web2"]);
    fleet.write(
        "states/storm.sls",
        "{% for n in range(50) %}{% do salt['event.send']('storm', {'n': n}) %}{% endfor %}",
    );
    fleet.call("web1", &["state.apply", "storm"]);
    await_problem(&fleet, "5 events of web1");
    (0..3).for_each(|_| send(&fleet, "web2", "storm", &json!({})));
    await_problem(&fleet, "web2 has sent the same event 2 times");
    wait_until("the reactions", || fleet.read("log").lines().count() == 7);
    assert_eq!(fleet.read("log").matches("web2").count(), 2);
    assert_eq!(history(&fleet)["problems"].as_array().unwrap().len(), 2);
}

#[test]
fn a_burst_is_more_than_a_minion_takes_at_once_and_every_event_reacts_once_across_a_kill() {
    let fleet = reacting(
        &[("n", "log: {local.file.append: [tgt: web1, arg: ['@ROOT@/logs/{{ data.data.n }}', x]]}")],
        "",
        &["web1"],
    );
    for number in 0..300 {
        fleet.write(&format!("logs/{number}"), "");
    }
    fleet.write("states/burst.sls", "{% for n in range(300) %}{% do salt['event.send']('n', {'n': n}) %}{% endfor %}");
    fleet.submit(&["web1", "state.apply", "burst"]);
    wait_until("the first reactions", || !fleet.read("logs/20").is_empty());
    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    let succeeded =
        || history(&fleet)["jobs"].as_array().unwrap().iter().filter(|job| job["minions"]["succeeded"] == 1).count();
    wait_until("all reactions", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        succeeded() >= 300
    });
    assert_eq!(history(&fleet)["jobs"].as_array().unwrap().len(), 300);
    assert!((0..300).all(|number| fleet.read(&format!("logs/{number}")) == "x\n"));
}

#[test]
fn a_command_shows_what_an_event_would_start_and_starts_nothing() {
    let deploy = "deploy: {local.state.sls: [tgt: 'web*', arg: [app, 'pillar={\"v\": \"{{ data.data.version }}\"}']]}";
    let fleet = reacting(
        &[("myco/deploy", deploy), ("broken", "a: {local.test.ping: [tgt_typ: grain]}")],
        "",
        &["web1", "db1"],
    );
    let show = |arguments: &[&str]| fleet.master(&[&["runner", "reactor.show", "--out", "json"], arguments].concat());
    let shown = show(&["myco/deploy", "minion=db1", "data={version: '1.10'}"]).exits(0).json();
    let step = &shown["reactions"][0]["steps"][0];
    assert_eq!(
        [&step["function"], &step["minions"], &step["kwargs"]],
        [&json!("state.sls"), &json!(["web1"]), &json!({"pillar": {"v": "1.10"}})]
    );
    show(&["myco/deploy", "minion=db1"]).exits(1).says("reactor/0.sls:1").says("version");
    show(&["broken"]).exits(1).says("the closest option is `tgt_type`");
    assert_eq!(show(&["other"]).exits(0).json()["reactions"], json!([]));
    assert_eq!(history(&fleet)["jobs"], json!([]));

    send(&fleet, "db1", "myco/deploy", &json!({"version": "2"}));
    let followed = fleet.master(&["runner", "state.event", "myco/*", "after=0", "count=1"]).exits(0).text();
    assert!(followed.starts_with("myco/deploy\t{") && followed.contains("\"id\":\"db1\""), "{followed}");
    fleet.master(&["runner", "state.event", "other/*", "count=1", "-t", "1s"]).exits(3);
    let stored = fleet.master(&["events", "--after", "0", "-t", "1s", "--out", "jsonl"]).stdout;
    let stored = String::from_utf8(stored)
        .unwrap()
        .lines()
        .map(|line| line.parse::<Value>().unwrap())
        .find(|it| it["tag"] == "myco/deploy");
    show(&[&format!("event={}", stored.unwrap()["id"])]).exits(0).says("\"v\": \"2\"");
}

#[test]
fn rules_come_and_go_with_a_reload_and_may_name_python_and_files_outside_the_tree() {
    let fleet = Fleet::of(&["web1"]);
    send(&fleet, "web1", "go", &json!({"n": "early"}));
    let python = "#!py\ndef run():\n    return {'a': {'local.cmd.run': [{'tgt': data['id']}, {'arg': ['echo py >> @ROOT@/log']}]}}\n";
    let client = "#!py\nimport salt.client\ndef run():\n    local = salt.client.LocalClient()\n    \
                  said = local.cmd(data['id'], 'test.echo', ['client'])[data['id']]\n    \
                  local.cmd(data['id'], 'cmd.run', ['echo %s >> @ROOT@/log' % said])\n    return {}\n";
    fleet.write("master/reactions/a.sls", python).write("master/reactions/b.sls", client);
    fleet.write(
        "master/reactions/c.sls",
        "a: {cmd.cmd.run: [tgt: web1, arg: ['echo {{ data.data.n }} >> @ROOT@/log']]}",
    );
    fleet.configure(MASTER, "reactor: [go: reactions/*.sls, 'g*': [reactions/c.sls, salt://gone.sls]]");
    signal(fleet.pid(MASTER), "HUP");
    fleet.await_log(MASTER, "reloaded");
    send(&fleet, "web1", "go", &json!({"n": "late"}));
    await_problem(&fleet, "it is not in the environment `base`");
    wait_until("three reactions", || fleet.read("log").lines().count() == 3);
    let log = fleet.read("log");
    assert!(["py", "client", "late"].iter().all(|line| log.contains(line)), "{log}");

    fleet.configure(MASTER, "");
    signal(fleet.pid(MASTER), "HUP");
    wait_until("the rules to go", || fleet.master(&["runner", "reactor.list", "--out", "json"]).json() == json!([]));
    send(&fleet, "web1", "go", &json!({"n": "last"}));
    fleet.run(&["web1", "test.ping"]).exits(0);
    assert_eq!(fleet.read("log"), log);
}

#[test]
fn returns_presence_and_keys_have_salts_tags_and_data() {
    let log = |text: &str| format!("log: {{local.cmd.run: [tgt: watcher, arg: ['echo {text} >> @ROOT@/log']]}}");
    let rules = [
        (
            "salt/job/*/ret/web1",
            log("{{ data.fun }} {{ data.fun_args[0] }} {{ data.retcode }} {{ data.success }} {{ data.return }}"),
        ),
        ("salt/presence/change", format!("{{% if data.lost %}}{}{{% endif %}}", log("lost {{ data.lost[0] }}"))),
        ("salt/key", format!("{{% if data.act == 'delete' %}}{}{{% endif %}}", log("deleted {{ data.id }}"))),
    ];
    let fleet = reacting(&rules.each_ref().map(|(tag, text)| (*tag, text.as_str())), "", &["watcher", "web1"]);
    fleet.run(&["web1", "test.echo", "hello"]).exits(0);
    await_lines(&fleet, "log", &["test.echo hello 0 True hello"]);
    fleet.stop("web1", "TERM");
    await_lines(&fleet, "log", &["test.echo hello 0 True hello", "lost web1"]);
    fleet.master(&["key", "delete", "web1", "-y"]).exits(0);
    await_lines(&fleet, "log", &["test.echo hello 0 True hello", "lost web1", "deleted web1"]);
}

#[test]
fn an_events_text_reaches_a_shell_only_as_one_word() {
    let fleet = reacting(&[("go", "")], "", &["web1"]);
    let show = |function: &str, arguments: &str| {
        let call = format!(
            "local.{function}:\n    - tgt: web1\n    - args:\n      - {}",
            arguments.replace('\n', "\n      - ")
        );
        fleet.write("states/reactor/0.sls", &format!("{{% set d = data.data %}}\na:\n  {call}"));
        let data = "data={word: touch, words: 'a b', evil: '$(touch x); y'}";
        fleet.master(&["runner", "reactor.show", "go", "minion=web1", data])
    };
    for (function, arguments, cause) in [
        ("cmd.run", "cmd: echo \"got {{ d.evil | quote }}\"", "a shell would act on"),
        ("cmd.run", "cmd: rm /tmp/{{ d.words }}", "a shell would act on"),
        ("cmd.run", "cmd: [sh, -c, 'echo {{ d.evil }}']", "a shell would act on"),
        ("cmd.run", "cmd: cd /tmp && sudo /bin/{{ d.word }}", "the program"),
        ("cmd.run", "cmd: id\nshell: {{ d.word }}", "the program"),
        ("cmd.script", "source: {{ d.word }}", "the program"),
        ("state.single", "fun: cmd.run\nname: a\nnames: ['echo {{ d.evil }}']", "a shell would act on"),
        ("state.single", "fun: test.nop\nname: a\nunless: ['true', 'test -e {{ d.evil }}']", "a shell would act on"),
        ("schedule.add", "name: a\nfunction: {{ d.word }}", "an argument of `schedule.add`"),
    ] {
        show(function, arguments).exits(1).says(cause);
    }
    for (function, arguments) in [
        ("cmd.run", "cmd: echo {{ d.evil | quote }} \"(v{{ d.words }})\" > /tmp/{{ d.word }}"),
        ("cmd.run", "cmd: [echo, '{{ d.evil }}']"),
        ("cmd.run", "cmd: echo \"$A\"\nenv: {A: '{{ d.evil }}'}"),
        ("cmd.script", "source: salt://a.sh\nargs: {{ d.word }}"),
    ] {
        show(function, arguments).exits(0);
    }
}

#[test]
fn a_minions_text_stays_its_own_through_a_job_and_through_the_masters_event() {
    let first = "a: {local.test.echo: [tgt: web1, arg: [{{ data.data.text }}]]}\n\
                 b: {runner.event.send: [tag: relayed, data: {{ data.data | json }}]}";
    let on_return = "{% if data.fun == 'test.echo' %}\nlog:\n  local:\n    - file.write\n    - tgt: web1\n    - arg:\n      \
                     - @ROOT@/log\n      - {{ data.fun_args[0] }}\n{% endif %}";
    let rules =
        [("go", first), ("salt/job/*/ret/*", on_return), ("relayed", "a: {local.test.ping: [tgt: {{ data.who }}]}")];
    let fleet = reacting(&rules, "", &["web1"]);
    let lines = ["x", "added: {local.test.ping: [tgt: web1]}"];
    send(&fleet, "web1", "go", &json!({"text": lines.join("\n"), "who": "*"}));
    await_lines(&fleet, "log", &lines);
    await_problem(&fleet, "cannot be a target");
    assert!(!history(&fleet).to_string().contains("\"test.ping\""));
}

#[test]
fn an_orchestrations_return_is_wrapped_and_a_reactions_own_runner_sets_off_nothing() {
    let again = "{% if data['return']['data']['_master'] and data.fun_args %}a: {runner.state.orchestrate: [mods: orch]}{% endif %}";
    let fleet = reacting(&[("salt/run/*/ret", again), ("last", "a: runner.no.such")], "", &["web1"]);
    fleet.write("states/orch.sls", "a: test.nop");
    fleet.master(&["orchestrate", "orch"]).exits(0);
    let jid = wait_for("the reaction", || Some(history(&fleet)["jobs"][0]["jid"].as_str()?.to_owned()));
    fleet.wait(&jid).exits(0);
    send(&fleet, "web1", "last", &json!({}));
    await_problem(&fleet, "there is no runner `no.such`");
    assert_eq!(history(&fleet)["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_file_that_keeps_timing_out_is_given_up() {
    let slow = "#!py\nimport time\ndef run():\n    time.sleep(600)\n";
    let fleet = reacting(&[("slow", slow)], "", &["web1"]);
    (0..3).for_each(|_| send(&fleet, "web1", "slow", &json!({})));
    assert_eq!(await_problem(&fleet, "has timed out 2 times")["outcome"], "stopped");
}
