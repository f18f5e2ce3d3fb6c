//! slurmd's command line, read as its `getopt_long` reads it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

const SHORT_WITH_VALUE: &str = "dfLnN";
const LONG_WITH_VALUE: [&str; 8] = [
    "authinfo",
    "ca-cert-file",
    "conf",
    "conf-server",
    "extra",
    "instance-id",
    "instance-type",
    "parameters",
];

/// The options that bear on a hold. Others, known or not, are passed over.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) conf_file: Option<PathBuf>,
    pub(crate) conf_server: Option<String>,
    pub(crate) node_name: Option<String>,
    /// slurmd prints something and exits without registering: `-G`, `-C`, `-V` or `-h`.
    pub(crate) prints_and_exits: bool,
    /// `-b`: slurmd reports that the node has just booted.
    pub(crate) has_reboot_flag: bool,
    /// From `-d`.
    pub(crate) stepd: Option<PathBuf>,
    pub(crate) log_file: Option<PathBuf>,
    pub(crate) dynamic: Option<Dynamic>,
    /// The options without which the controller would not talk to this node.
    credentials: Vec<String>,
    /// From `--parameters`.
    parameters: String,
    node_keys: String,
}

/// A node that has no record of its own in slurm.conf.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Dynamic {
    /// `-Z`, with the keys of `--conf`.
    Described(String),
    /// `-F`: the controller picks one of its FUTURE nodes.
    Future,
}

impl Options {
    /// The options with which slurmd tells the controller who it is.
    pub(super) fn identity(&self) -> Vec<String> {
        let name = self.node_name.iter().map(|name| format!("-N{name}"));
        self.credentials.iter().cloned().chain(name).collect()
    }

    /// The options that stand in for a record in slurm.conf, or add to it.
    pub(super) fn description(&self) -> Vec<String> {
        let mut words = Vec::new();
        if let Some(Dynamic::Described(keys)) = &self.dynamic {
            words.push("-Z".to_owned());
            words.extend((!keys.is_empty()).then(|| format!("--conf={keys}")));
        }
        let parameters = &self.parameters;
        words.extend((!parameters.is_empty()).then(|| format!("--parameters={parameters}")));
        words
    }

    /// Whether slurmd reports the CPUs of its record, whatever the machine has.
    pub(crate) fn claims_cpus(&self) -> bool {
        crate::slurm::files::node::has_config_overrides(&self.parameters)
    }

    /// Whether slurmd makes its own record, with `-Z`.
    #[cfg(feature = "nvml")]
    pub(crate) fn describes_node(&self) -> bool {
        matches!(self.dynamic, Some(Dynamic::Described(_)))
    }

    pub(crate) fn has_certificate(&self) -> bool {
        self.credentials.iter().any(|option| option.starts_with("--ca-cert-file="))
    }

    /// From `--authinfo`.
    pub(crate) fn munge_socket(&self) -> Option<String> {
        let mut values =
            self.credentials.iter().filter_map(|option| option.strip_prefix("--authinfo="));
        crate::slurm::files::cluster::munge_socket(values.next_back()?)
    }

    pub(crate) fn parse<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Self {
        let mut options = Self::default();
        let mut arguments = arguments.into_iter().take_while(|argument| *argument != "--");
        while let Some(argument) = arguments.next() {
            if let Some(long) = argument.strip_prefix("--") {
                options.take_long(long, &mut arguments);
            } else if let Some(letters) = argument.strip_prefix('-') {
                options.take_short(letters, &mut arguments);
            }
        }
        if let Some(Dynamic::Described(keys)) = &mut options.dynamic {
            keys.clone_from(&options.node_keys);
        }
        options
    }

    fn take_long<'a>(&mut self, option: &'a str, rest: &mut impl Iterator<Item = &'a str>) {
        let (name, attached) = match option.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (option, None),
        };
        // Abbreviations count. "conf" is listed first, so that it is not taken for one.
        match LONG_WITH_VALUE.iter().find(|known| known.starts_with(name)) {
            Some(known) => {
                let value = attached.or_else(|| rest.next());
                match (*known, value) {
                    ("conf-server", _) => self.conf_server = value.map(Into::into),
                    ("conf", Some(keys)) => keys.clone_into(&mut self.node_keys),
                    ("parameters", Some(list)) => list.clone_into(&mut self.parameters),
                    ("authinfo" | "ca-cert-file", Some(value)) => {
                        self.credentials.push(format!("--{known}={value}"));
                    }
                    _ => {}
                }
            }
            None => self.prints_and_exits |= "version".starts_with(name),
        }
    }

    fn take_short<'a>(&mut self, letters: &'a str, rest: &mut impl Iterator<Item = &'a str>) {
        for (index, letter) in letters.char_indices() {
            if SHORT_WITH_VALUE.contains(letter) {
                let attached = Some(&letters[index + 1..]).filter(|value| !value.is_empty());
                let value = attached.or_else(|| rest.next());
                match letter {
                    'f' => self.conf_file = value.map(Into::into),
                    'd' => self.stepd = value.map(Into::into),
                    'L' => self.log_file = value.map(Into::into),
                    'N' => self.node_name = value.map(Into::into),
                    _ => {}
                }
                return;
            }
            match letter {
                // Its optional value is the rest of this word, never the next one.
                'F' => return self.dynamic = Some(Dynamic::Future),
                'Z' => self.dynamic = Some(Dynamic::Described(String::new())),
                'b' => self.has_reboot_flag = true,
                'G' | 'C' | 'V' | 'h' => self.prints_and_exits = true,
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Options {
        Options::parse(line.split(' '))
    }

    #[test]
    fn values_may_be_attached_separate_or_clustered() {
        for line in ["-D -f /a -N n1", "-Df/a -vvNn1", "--systemd -sf /a --new-flag -N n1"] {
            let options = parse(line);
            assert_eq!(options.conf_file, Some("/a".into()), "{line}");
            assert_eq!(options.node_name.as_deref(), Some("n1"), "{line}");
        }
    }

    #[test]
    fn conf_server_is_told_from_conf() {
        for line in ["--conf-server c:1", "--conf-server=c:1", "--conf-s c:1 --conf Gres=gpu:1"] {
            assert_eq!(parse(line).conf_server.as_deref(), Some("c:1"), "{line}");
        }
        assert_eq!(parse("-Z --conf Feature=a").conf_server, None);
    }

    #[test]
    fn a_g_inside_a_value_is_no_option() {
        assert!(parse("-vG").prints_and_exits);
        for line in ["-NGPU1", "-L -G", "-FGPU", "--extra -G", "-- -G"] {
            assert!(!parse(line).prints_and_exits, "{line}");
        }
    }
}
