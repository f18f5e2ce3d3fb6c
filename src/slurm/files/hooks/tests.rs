use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use super::search::{Found, Programs};
use super::*;
use crate::slurm::{SlurmVersion, parse_folder};
use crate::worker::{Task, TaskContext};

const ON: Option<bool> = Some(true);
const OFF: Option<bool> = Some(false);

/// A folder with Slurm's files and an installed nodegate. In texts, `@` stands for it.
struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.write("bin/nodegate", "\x7fELF").write("lib/spank_nodegate_job.so", "");
        for name in ["prolog", "epilog", "health"] {
            site.link(&format!("bin/nodegate-{name}"), "bin/nodegate");
        }
        site
    }

    fn root(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn place(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, text: &str) -> &Self {
        fs::write(self.place(name), text.replace('@', self.root())).unwrap();
        fs::set_permissions(self.place(name), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    fn link(&self, name: &str, target: &str) -> &Self {
        symlink(self.place(target), self.place(name)).unwrap();
        self
    }

    fn look_as(&self, version: SlurmVersion, slurm_conf: &str) -> (HookStatus, Vec<String>) {
        self.write("slurm.conf", &format!("{slurm_conf}\nNodeName=n1\n"));
        let parsed = parse_folder(self.0.path(), Some(version));
        let found = FindHooks::of(&parsed.needs).run(&TaskContext::default());
        let (found, rules) = (Found { home: "/bin".into(), ..found }, parsed.hook_rules.unwrap());
        let mut status = judge::status(&found, &rules);
        status.summary = status.summary.replace(self.root(), "@");
        (status, judge::warnings(&found, &rules))
    }

    fn look(&self, slurm_conf: &str) -> (HookStatus, Vec<String>) {
        self.look_as(SlurmVersion(26, 5), slurm_conf)
    }

    fn on(&self, slurm_conf: &str) -> [Option<bool>; 2] {
        let (status, _) = self.look(slurm_conf);
        [status.at_start, status.at_end]
    }
}

#[test]
fn a_program_counts_by_what_it_leads_to() {
    let site = Site::new();
    site.link("a.d/10-check", "bin/nodegate").link("b.d/.hidden", "bin/nodegate-epilog");
    site.write("b.d/other", "\x7fELF").link("c.d/nodegate-prolog", "gone");
    assert_eq!(site.on("prolog = \"@/bin/nodegate-prolog\""), [ON, OFF]);
    assert_eq!(site.on("Prolog=@/b.d/*\nEpilog=@/a.d/*"), [OFF, ON]);
    assert_eq!(site.on("Prolog=@/c.d/*\nEpilog=@/bin/nodegate-health"), [OFF, OFF]);
    assert_eq!(site.on("#Prolog=@/bin/nodegate-prolog\nTaskEpilog=@/a.d/10-check"), [OFF, OFF]);
}

#[test]
fn a_line_that_the_release_passes_over_does_not_count() {
    let (site, two) = (Site::new(), "Prolog=@/bin/nodegate-prolog\nProlog=/bin/true");
    assert_eq!(site.look_as(SlurmVersion(24, 5), two).0.at_start, ON);
    assert_eq!(site.look_as(SlurmVersion(23, 11), two).0.at_start, OFF);
}

#[test]
fn a_script_counts_if_its_code_calls_a_hook_or_a_folder_that_has_one() {
    let site = Site::new();
    site.link("prolog.d/50-gate", "bin/nodegate-prolog").link("slurm/gate", "bin/nodegate");
    site.link("slurm/nodegate", "bin/nodegate").link("beside", "bin/nodegate-epilog");
    let calls =
        |code: &str| site.write("prolog", &format!("#!/bin/sh\n{code}\n")).on("Prolog=@/prolog")[0];
    for code in [
        "\"$BIN\"/nodegate-prolog || exit",
        "[ $# = 0 ] && exec nodegate-prolog",
        "subprocess.run(['/usr/bin/nodegate-prolog'])",
        "for part in @/prolog.d/*; do $part; done",
        "run-parts @/prolog.d",
        "run-parts \"$(dirname $0)/prolog.d\"",
        "@/slurm/gate",
    ] {
        assert_eq!(calls(code), ON, "{code}");
    }
    for code in [
        "  # nodegate-prolog",
        "true # @/prolog.d/*",
        "echo >/var/log/nodegate-prolog.log",
        "PATH=@/bin",
        "rm $PROLOG_STATE/*",
        "@/slurm/nodegate check",
        "exec @/prolog",
    ] {
        assert_eq!(calls(code), OFF, "{code}");
    }
}

#[test]
fn the_job_plugin_does_both_and_the_holding_plugin_neither() {
    let site = Site::new();
    site.write("lib/spank_nodegate.so", "").link("lib/job.so", "lib/spank_nodegate_job.so");
    site.write("plugstack.conf", "include stack.d/*");
    let with = |line: &str, slurm_conf| site.write("stack.d/a", line).on(slurm_conf);
    assert_eq!(with("required @/lib/spank_nodegate_job.so", ""), [ON, ON]);
    assert_eq!(with("required job.so", "PluginDir=/absent:@/lib"), [ON, ON]);
    assert_eq!(with("required @/lib/spank_nodegate.so", ""), [OFF, OFF]);
    assert_eq!(with("#required @/lib/spank_nodegate_job.so", ""), [OFF, OFF]);
    assert_eq!(with("required @/lib/spank_nodegate_job.so", "PrEpPlugins=site"), [OFF, OFF]);
    assert_eq!(with("optional @/spank_nodegate_job.so", ""), [OFF, OFF]);
    let (status, warnings) = site.look("");
    assert_eq!(
        status.summary,
        "Job hooks: off, since @/spank_nodegate_job.so is not on this node."
    );
    assert_eq!(warnings, [""; 0]);
}

#[test]
fn the_advice_keeps_a_sites_own_programs() {
    let site = Site::new();
    let summary = |slurm_conf| site.look(slurm_conf).0.summary;
    assert_eq!(
        summary(""),
        "Job hooks: off. To change that, add Prolog=/bin/nodegate-prolog to slurm.conf, and add \
         Epilog=/bin/nodegate-epilog to slurm.conf."
    );
    assert_eq!(
        summary("Prolog=@/own\nEpilog=@/own.d/*"),
        "Job hooks: off. To change that, call /bin/nodegate-prolog from @/own, and add a link to \
         /bin/nodegate-epilog to @/own.d/*."
    );
    assert!(summary("Epilog=@/bin/nodegate-epilog").starts_with(
        "Job hooks: on at a job's end, off at a job's start. To change that, add Prolog="
    ));
    assert_eq!(summary("PrEpPlugins=site"), "Job hooks: off, since PrEpPlugins lacks prep/script.");
}

#[test]
fn a_script_that_cannot_be_read_leaves_only_its_own_hook_unknown() {
    let programs = [Programs::Unreadable("/a".into()), Programs::Ours("/b".into())];
    let rules = HookRules { has_runner: true, limits: [None, None] };
    let status = judge::status(&Found { programs, ..Found::default() }, &rules);
    assert_eq!((status.at_start, status.at_end), (None, ON));
    assert!(
        status.summary.ends_with("not known at a job's start, since this user cannot read /a.")
    );
}

#[test]
fn a_short_limit_is_warned_of_only_where_it_limits_our_hook() {
    let site = Site::new();
    let keys = |limits: &str| {
        let (_, warnings) = site.look(&format!("Prolog=@/bin/nodegate-prolog\n{limits}"));
        Vec::from_iter(warnings.iter().map(|line| line.split(' ').next().unwrap().to_owned()))
    };
    assert_eq!(keys("PrologEpilogTimeout=59"), ["PrologEpilogTimeout=59"]);
    assert_eq!(keys("PrologEpilogTimeout=600\nprologtimeout=5"), ["PrologTimeout=5"]);
    assert_eq!(keys("PrologEpilogTimeout=5\nEpilog=@/bin/nodegate"), ["PrologEpilogTimeout=5"]);
    for harmless in [
        "PrologEpilogTimeout=60",
        "PrologEpilogTimeout=0",
        "EpilogTimeout=5",
        "PrologEpilogTimeout=5\nPrologTimeout=UNLIMITED",
    ] {
        assert_eq!(keys(harmless), [""; 0], "{harmless}");
    }
}

#[test]
fn an_optional_plugin_and_a_second_way_are_warned_of() {
    let site = Site::new();
    let warnings = |word: &str, slurm_conf| {
        let line = format!("{word} @/lib/spank_nodegate_job.so");
        site.write("plugstack.conf", &line).look(slurm_conf).1
    };
    assert_eq!(warnings("required", "Prolog=/bin/true"), [""; 0]);
    assert!(matches!(&warnings("optional", "")[..], [line] if line.contains("as optional")));
    let twice = warnings("required", "Epilog=@/bin/nodegate-epilog");
    assert!(matches!(&twice[..], [line] if line.contains("twice at a job's end")));
}
