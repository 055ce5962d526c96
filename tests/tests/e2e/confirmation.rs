//! A change counts only once a second check finds nothing left to do.

use brine_tests::Local;

#[test]
fn a_change_that_did_not_take_fails_and_holds_back_its_dependants() {
    let minion = Local::new();
    minion.write("host/old", "text");
    // The kernel reports success for a rename between two names of one file, and does nothing.
    std::fs::hard_link(minion.path("host/old"), minion.path("host/new")).unwrap();
    let reply = minion.apply(
        "move: {file.rename: [name: '@ROOT@/host/new', source: '@ROOT@/host/old', force: True]}\n\
         next: {file.managed: [name: '@ROOT@/host/next', require: [move]]}",
    );
    let moved = reply.exits(1).says("a second check does not confirm it").state("local", "move");
    assert!(moved["comment"].as_str().unwrap().contains("is still to be moved to"), "{moved}");
    assert!(!minion.exists("host/next"));
}

#[test]
fn the_second_check_renders_no_template_again() {
    let minion = Local::new();
    let template = "{{ salt['cmd.run']('echo x >> @ROOT@/renders; wc -l < @ROOT@/renders') }}\n";
    minion.write("states/site/a", template).write("states/site/b", template);
    let reply = minion.apply(
        "one: {file.managed: [name: '@ROOT@/host/one', source: 'salt://site/a', template: jinja]}\n\
         all: {file.recurse: [name: '@ROOT@/host/all', source: 'salt://site', template: jinja]}",
    );
    reply.exits(0);
    let written = ["one", "all/a", "all/b"].map(|name| minion.read(&format!("host/{name}")));
    assert_eq!(written, ["1\n", "2\n", "3\n"]);
    assert_eq!(minion.read("renders"), "x\nx\nx\n");
}

#[test]
fn the_second_check_compares_with_a_local_source_as_it_was_copied() {
    let minion = Local::new();
    // Each read of this file gives another number.
    let reply = minion.apply(
        "copy: {file.managed: [name: '@ROOT@/host/copy', source: /proc/sys/kernel/random/uuid, mode: 644]}\n\
         add: {file.append: [name: '@ROOT@/host/copy', source: /proc/sys/kernel/random/uuid]}",
    );
    reply.exits(0);
    assert_eq!(minion.read("host/copy").lines().map(str::len).collect::<Vec<_>>(), [36, 36]);
}

#[test]
fn an_edit_that_matches_its_own_result_is_made_once_and_succeeds() {
    let minion = Local::new();
    minion.write("host/grub", "OPTIONS=\"quiet\"\n");
    let edit = r#"grub: {file.replace: [name: '@ROOT@/host/grub', pattern: '"$', repl: ' audit=1"']}"#;
    minion.apply(edit).exits(0);
    assert_eq!(minion.read("host/grub"), "OPTIONS=\"quiet audit=1\"\n");
}

#[test]
fn a_dry_run_fails_below_a_file_unless_an_earlier_state_removes_it() {
    let minion = Local::new();
    minion.write("host/plain", "text");
    let below = "below: {file.managed: [name: '@ROOT@/host/plain/deep/file', makedirs: True]}";
    minion.write("states/app.sls", below);
    for mode in ["test=True", "test=False"] {
        minion.call(&["state.apply", "app", mode]).exits(1).says("host/plain is not a folder");
    }
    minion.write("states/app.sls", &format!("gone: {{file.absent: [name: '@ROOT@/host/plain']}}\n{below}"));
    minion.call(&["state.apply", "app", "test=True"]).exits(0).says("Depends on an earlier change");
    minion.call(&["state.apply", "app"]).exits(0);
}
