//! The stand-ins for Salt's Python package, by the examples in `tests/stand-ins`.

use brine_tests::Local;

#[test]
fn every_example_gets_its_answer() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/stand-ins");
    let minion = Local::new();
    minion.configure(&format!("file_roots: {{base: ['{folder}']}}"));
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let mut attempted = 0;
    for path in paths {
        let results = minion.call(&["examples.run", path.to_str().unwrap()]).exits(0).json()["local"].take();
        assert!(results["failures"] == "", "{}", results["failures"].as_str().unwrap());
        attempted += results["attempted"].as_u64().unwrap();
    }
    assert!(attempted > 150, "only {attempted} examples ran");
}
