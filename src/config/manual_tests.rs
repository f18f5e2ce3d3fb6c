//! The manual against the code.

use std::fs;

use super::Config;
use super::schema::{CHECK_KEYS, GATE_KEYS};
use crate::gate::Gate;
use crate::probe::KINDS;

const MAN_PAGE: &str = include_str!("../../packaging/man/nodegate.toml.5.in");

fn all_in(folder: &str) -> String {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.map(|path| fs::read_to_string(path).unwrap()).collect()
}

fn manual() -> String {
    all_in("docs") + include_str!("../../README.md")
}

/// The text after each opening fence, and the lines inside it.
fn blocks(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("\n```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

#[test]
fn every_sample_configuration_makes_a_gate() {
    let manual = manual();
    let samples = blocks(&manual).filter(|(kind, _)| kind.starts_with("toml"));
    let mut samples: Vec<_> = samples.map(|(_, text)| text).collect();
    samples.push(MAN_PAGE.split(".EX\n").nth(1).unwrap().split(".EE").next().unwrap());
    assert_eq!(samples.len(), manual.matches("```toml").count() + 1);
    for sample in samples {
        let config = Config::from_toml(sample).unwrap_or_else(|error| panic!("{error}: {sample}"));
        Gate::new(&config).unwrap();
    }
}

#[test]
fn every_block_of_commands_is_run_by_a_scenario() {
    let scenarios =
        all_in("tests/scenarios") + &fs::read_to_string("tests/patched-package.sh").unwrap();
    for (kind, text) in blocks(&manual()).filter(|(kind, _)| kind.starts_with("sh")) {
        let is_run = match kind.split_once(" test=") {
            Some((_, name)) => scenarios.contains(&format!(".md {name}")),
            // The tests themselves are started so.
            None => text.lines().all(|line| line.starts_with("make ")),
        };
        assert!(is_run, "no scenario runs:\n{text}");
    }
}

#[test]
fn every_key_is_in_the_man_page_and_the_manual() {
    let manual = manual();
    let kinds = KINDS.iter().filter(|kind| kind.name != "panic");
    let sections = kinds.map(|kind| (format!(".SS {}\n", kind.name), kind.keys)).chain([
        (".SH KEYS OF THE GATE\n".to_owned(), GATE_KEYS),
        (".SH KEYS OF EVERY CHECK\n".to_owned(), CHECK_KEYS),
    ]);
    for (heading, keys) in sections {
        let section = MAN_PAGE.split_once(&heading).unwrap().1.split("\n.S").next().unwrap();
        let mut listed: Vec<_> = section.lines().filter_map(|l| l.strip_prefix(".B ")).collect();
        let mut keys = keys.to_vec();
        listed.sort_unstable();
        keys.sort_unstable();
        assert_eq!(listed, keys, "{heading}");
        for key in keys {
            assert!(manual.contains(&format!("`{key}`")), "{key}");
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let pages = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain(["README.md".into()]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target = fs::read_to_string(path).unwrap_or_else(|_| panic!("{page:?}: {link}"));
            let mut headings = target.lines().filter(|line| line.starts_with('#'));
            assert!(
                wanted.is_empty() || headings.any(|heading| anchor(heading) == wanted),
                "{page:?}: {link}"
            );
        }
    }
}
