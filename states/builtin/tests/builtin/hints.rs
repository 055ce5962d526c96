//! Hints for names that Brine lacks.

use crate::REGISTRY;
use brine_api::hints::{Kind, for_missing};
use brine_api::state::StateFunction;

fn hint(kind: Kind, name: &str) -> String {
    match kind {
        Kind::State | Kind::Pillar | Kind::Beacon => {
            for_missing(kind, name, REGISTRY.states().map(StateFunction::name))
        }
        Kind::Function => for_missing(kind, name, REGISTRY.functions().map(|function| function.name)),
    }
}

#[test]
fn a_name_of_salts_is_never_taken_for_a_misspelling() {
    for name in ["mssql_user.absent", "postgres_language.present", "file.tidied", "gem.installed", "my_user.present"] {
        assert_eq!(hint(Kind::State, name), "", "{name}");
    }
    for name in ["pkg.list_repo_pkgs", "ip.get_interface", "ps.lsof", "network.traceroute"] {
        assert_eq!(hint(Kind::Function, name), "", "{name}");
    }
}

#[test]
fn a_slip_gets_the_nearest_name() {
    for (name, meant) in
        [("file.manged", "file.managed"), ("flie.managed", "file.managed"), ("pkgs.install", "pkg.installed")]
    {
        assert!(hint(Kind::State, name).contains(meant), "{name}");
    }
    assert!(hint(Kind::Function, "test.pign").contains("test.ping"));
}
