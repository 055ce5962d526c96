use std::sync::Mutex;

use brine_tests::cases;

/// `BRINE_CASES=jinja-` replays only the cases whose names hold that text.
#[test]
fn every_recorded_case_behaves_as_expected() {
    let wanted = std::env::var("BRINE_CASES").unwrap_or_default();
    let mut paths = cases::all();
    paths.retain(|path| path.file_name().unwrap().to_string_lossy().contains(&wanted));
    assert!(!paths.is_empty(), "no case matches {wanted:?}");
    let (paths, failures) = (Mutex::new(paths), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while let Some(path) = { paths.lock().unwrap().pop() } {
                    let (expected, seen) = cases::replay(&path);
                    if expected != seen {
                        failures
                            .lock()
                            .unwrap()
                            .push(format!("=== {}\n--- expected\n{expected}--- seen\n{seen}", path.display()));
                    }
                }
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}\n{} cases failed", failures.join("\n"), failures.len());
}
