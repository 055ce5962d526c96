//! The generated reference is current, and every state documents itself.

use crate::REGISTRY;
use brine_api::StateCall;
use brine_api::reference::{example_arguments, pages};
use std::fs;
use std::path::Path;

#[test]
fn the_reference_is_current() {
    let (folder, pages) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference"), pages(&REGISTRY));
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        for kind in ["states", "functions"] {
            let _ = fs::remove_dir_all(folder.join(kind));
            fs::create_dir_all(folder.join(kind)).unwrap();
        }
        for (path, text) in &pages {
            fs::write(folder.join(path), text).unwrap();
        }
    }
    let advice = "run `UPDATE_REFERENCE=1 cargo test -p brine-builtin reference`";
    for (path, text) in &pages {
        assert!(
            fs::read_to_string(folder.join(path)).is_ok_and(|written| written == *text),
            "{path} is out of date: {advice}"
        );
    }
    let written: usize =
        ["states", "functions"].iter().map(|kind| fs::read_dir(folder.join(kind)).unwrap().count()).sum();
    assert_eq!(written + 1, pages.len(), "a page has no module: {advice}");
}

#[test]
fn every_state_accepts_its_example_and_documents_its_arguments() {
    for state in REGISTRY.states() {
        let call = StateCall { arguments: example_arguments(state), ..StateCall::default() };
        assert!(call.arguments.contains_key("name"), "the example of {} is not YAML with a name", state.name());
        if let Err(error) = state.prepare(&call, true) {
            panic!("{} refuses its example: {error}", state.name());
        }
        let parameters = state.parameters();
        for parameter in &parameters {
            assert!(!parameter.doc.is_empty(), "`{}` of {} is not documented", parameter.name, state.name());
            assert_eq!(parameters.iter().filter(|other| other.name == parameter.name).count(), 1, "{}", parameter.name);
        }
    }
}
