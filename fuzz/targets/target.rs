//! Any text is refused or is a target of each kind, which then answers for a minion.

#![no_main]

use brine_proto::target::{Candidate, Nodegroups, Target, TargetKind};
use brine_proto::{Value, map};

const KINDS: [TargetKind; 11] = {
    use TargetKind::*;
    [Glob, Pcre, List, Grain, GrainPcre, Pillar, PillarPcre, PillarExact, Ipcidr, Nodegroup, Compound]
};

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let (kind, text) = input;
    let kind = KINDS.get(usize::from(kind % 32)).copied().unwrap_or(TargetKind::Compound);
    let groups = Nodegroups::from([
        ("web".to_owned(), "web* or G@roles:web".into()),
        ("ids".to_owned(), vec!["a", "b"].into()),
        ("loop".to_owned(), "N@loop".into()),
        ("own".to_owned(), text.into()),
    ]);
    let Ok(target) = Target::parse(kind, text, &groups) else { return };
    let data = Value::from(map! {
        "os" => "Debian",
        "roles" => vec!["web", "db"],
        "ipv4" => vec!["10.0.0.1"],
        "site" => map! {"rack" => 7, "a:b" => vec![map! {"c" => true}]},
    });
    let matches = |grains, pillar| target.matches(Candidate { id: "web1.example.com", grains, pillar });
    // The master skips rendering pillar, and `master check` its warning, on the strength of these two.
    let answer = matches(&data, &data);
    assert!(target.reads_grains() || matches(&Value::Null, &data) == answer);
    assert!(target.reads_pillar() || matches(&data, &Value::Null) == answer);
});
