//! The model controller makes the transitions that the lab sees the real one make.

use super::slurmctld::{NextState, Registration, SetState, Slurmctld, VERSIONS};

const CASES: &str = include_str!("../../tests/lab/transitions.txt");
const SCENARIOS: &str = include_str!("../../tests/scenarios/transitions.sh");

struct Cluster {
    controller: Slurmctld,
    booted_at: u64,
    /// Whether it registers validly, if slurmd runs.
    slurmd: Option<bool>,
}

impl Cluster {
    fn registration(&self) -> Option<Registration> {
        let uptime = self.controller.now - self.booted_at;
        self.slurmd.map(|is_valid| Registration { uptime, started_at: 1, is_valid })
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.controller.tick(self.registration());
        }
    }

    fn apply(&mut self, event: &str) {
        let value = |key: &str| event.split(' ').find_map(|word| word.strip_prefix(key));
        match event.split(' ').next().unwrap() {
            "start" | "start-invalid" => {
                self.slurmd = Some(event == "start");
                self.controller.register(self.registration().unwrap());
            }
            "stop" => self.slurmd = None,
            "wait" => {}
            "boot" => {
                self.slurmd = None;
                self.run(4);
                self.booted_at = self.controller.now;
            }
            "allocate" | "submit" => self.controller.allocate(),
            "end-job" => self.controller.node.has_job = false,
            "fail-epilog" => self.controller.fail_epilog(),
            "update" => {
                let state = value("State=").map(|word| match word {
                    "NoResp" => SetState::NoResp,
                    "DRAIN" => SetState::Drain,
                    "FAIL" => SetState::Fail,
                    "UNDRAIN" => SetState::Undrain,
                    "DOWN" => SetState::Down,
                    "IDLE" => SetState::Idle,
                    "POWER_DOWN" => SetState::PowerDown,
                    "POWER_UP" => SetState::PowerUp,
                    _ => SetState::Resume,
                });
                self.controller.update(
                    state,
                    value("Reason="),
                    value("Comment=").map(str::as_bytes),
                );
            }
            "reboot" => {
                let next_state = value("nextstate=DOWN").map(|_| NextState::Down);
                self.controller.reboot(value("ASAP").is_some(), next_state, value("reason="));
            }
            "restart" => {
                self.controller.save();
                self.controller.restart();
            }
            other => panic!("no event is called {other}"),
        }
    }

    fn shown(&self, expected: &str) -> String {
        let (node, mut state) = (&self.controller.node, self.controller.state());
        if self.slurmd.is_none() && !expected.contains("NOT_RESPONDING") {
            state = state.replace("+NOT_RESPONDING", "");
        }
        state += if node.slurmd_started_at.is_none() { "?" } else { "" };
        let line = format!("{state} | {} | {}", node.reason, node.comment.escape_ascii());
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

fn play(case: &str, version: usize) {
    let mut lines = case.lines().filter(|line| !line.is_empty());
    let heading = lines.next().unwrap();
    let name = heading.split(' ').next().unwrap();
    assert!(SCENARIOS.contains(&format!("{{ play {name}; }}")), "no scenario plays {name}");
    let setting = |key: &str, default| {
        let value = heading.split(' ').find_map(|word| word.strip_prefix(key));
        value.map_or(default, |text| text.parse().unwrap())
    };
    let mut controller = Slurmctld::new(1000);
    controller.version = VERSIONS[version];
    controller.return_to_service = setting("ReturnToService=", 0) as u8;
    controller.slurmd_timeout = setting("SlurmdTimeout=", 300);
    controller.resume_timeout = setting("ResumeTimeout=", 600);
    controller.suspend_time = Some(setting("SuspendTime=", 0)).filter(|time| *time > 0);
    controller.suspend_timeout = setting("SuspendTimeout=", 30);
    let mut cluster = Cluster { controller, booted_at: 0, slurmd: None };
    for step in lines {
        let (event, states) = step.split_once(" => ").unwrap();
        let expected = states.split(" || ").nth(version).unwrap_or(states);
        cluster.apply(event);
        cluster.run(2);
        for _ in 0..40 {
            cluster.run((cluster.shown(expected) != expected).into());
        }
        assert_eq!(cluster.shown(expected), expected, "{name}: {event}");
    }
}

#[test]
fn the_model_follows_every_case() {
    let cases: Vec<_> = CASES.split("\ncase ").skip(1).collect();
    assert_eq!(cases.len(), SCENARIOS.matches("{ play ").count());
    for case in cases {
        (0..VERSIONS.len()).for_each(|version| play(case, version));
    }
}
