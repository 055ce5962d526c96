//! Lists every Python file under `python/`, so that the binary holds its source.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "py") {
            files.push(path);
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=python");
    let mut files = Vec::new();
    collect(Path::new("python"), &mut files)?;
    files.sort();
    let mut list = String::from("&[\n");
    for path in files.iter().map(|path| path.to_string_lossy()) {
        list += &format!("({path:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n");
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("python_files.rs"), list + "]")
}
