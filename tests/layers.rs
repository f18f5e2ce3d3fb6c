//! The modules of `src` import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The code of a module, without its tests.
fn code(path: &Path) -> String {
    let name = path.file_stem().unwrap().to_str().unwrap();
    if name.ends_with("tests") {
        return String::new();
    }
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
        Err(_) => {
            let text = fs::read_to_string(path).unwrap();
            let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let is_code = |line: &&str| !line.trim_start().starts_with("//");
            before_tests.lines().filter(is_code).collect()
        }
    }
}

/// The first name of each path that begins with `crate::`.
fn imports(code: &str) -> BTreeSet<&str> {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split_once('}').unwrap().0.split(',').collect(),
        None => vec![rest],
    });
    paths.map(|path| path.trim_start().split(|c| !is_in_name(c)).next().unwrap()).collect()
}

#[test]
fn no_import_runs_in_a_circle() {
    let name = |path: &Path| path.file_stem().unwrap().to_str().unwrap().to_owned();
    let paths = fs::read_dir("src").unwrap().map(|entry| entry.unwrap().path());
    let sources: BTreeMap<_, _> = paths.map(|path| (name(&path), code(&path))).collect();
    let mut left: BTreeMap<_, _> =
        sources.iter().map(|(name, code)| (name.as_str(), imports(code))).collect();
    assert!(left["watch"].contains("store") && left["hold"].contains("sys"));
    // What lib.rs exports would hide where it comes from, so only the callers may use that.
    for (module, imports) in &left {
        let is_caller = ["bin", "ffi", "fuzz", "simulation"].contains(module);
        let export = imports.iter().find(|name| name.starts_with(char::is_uppercase));
        assert!(is_caller || export.is_none(), "{module} imports {export:?} through lib.rs");
    }
    let is_leaf = |name: &str, left: &BTreeMap<&str, BTreeSet<&str>>| {
        left[name].iter().all(|import| *import == name || !left.contains_key(import))
    };
    while let Some(leaf) = left.keys().copied().find(|name| is_leaf(name, &left)) {
        left.remove(leaf);
    }
    assert!(left.is_empty(), "these are in a circle, or depend on one: {left:#?}");
}
