//! The keys `nodes` and `partition` of a table.

use std::sync::Arc;

use crate::settings::{ConfigError, Setting, Settings, Value};
use crate::slurm::{Item, Selector};
use crate::text::quoted;

pub(super) const SELECTOR_KEYS: [&str; 2] = ["nodes", "partition"];

/// Copies share its lists.
#[derive(Debug, Clone)]
pub(crate) struct Selection {
    pub(crate) selector: Selector,
    /// The keys as they were written, in the order of [`SELECTOR_KEYS`].
    settings: Arc<[Option<Setting>; 2]>,
    pub(super) warnings: Vec<String>,
}

impl Selection {
    /// `None` for a table that is for all nodes.
    pub(super) fn read(table: &Settings) -> Result<Option<Self>, ConfigError> {
        let settings = SELECTOR_KEYS.map(|key| table.find(key).cloned());
        let [nodes, partitions] =
            settings.each_ref().map(|setting| setting.as_ref().map(items).transpose());
        let selector = Selector { nodes: nodes?, partitions: partitions? };
        let selection = Self { selector, settings: Arc::new(settings), warnings: Vec::new() };
        let warnings = selection.odd_characters().collect();
        Ok(selection.settings.iter().any(Option::is_some).then_some(Self { warnings, ..selection }))
    }

    /// Each key with its items.
    pub(crate) fn lists(&self) -> impl Iterator<Item = (&Setting, &[Item])> {
        let lists = [&self.selector.nodes, &self.selector.partitions];
        self.settings
            .iter()
            .zip(lists)
            .filter_map(|(setting, list)| Some((setting.as_ref()?, list.as_deref()?)))
    }

    /// For characters that no name has, such as a dash that was pasted from a document.
    fn odd_characters(&self) -> impl Iterator<Item = String> {
        let is_usual = |c: char| c.is_ascii_alphanumeric() || "._-+[], *?".contains(c);
        self.lists().filter_map(move |(setting, items)| {
            let odd = items.iter().flat_map(|item| item.text.chars()).find(|c| !is_usual(*c))?;
            let problem =
                format!("{odd:?} (U+{:04X}) is in no usual name; retype the list", u32::from(odd));
            Some(setting.error(problem).to_string())
        })
    }
}

fn items(setting: &Setting) -> Result<Arc<[Item]>, ConfigError> {
    let text = match &setting.value {
        Value::Text(text) => text.trim(),
        Value::List(items) => &items.join(","),
    };
    if text.is_empty() {
        return Err(setting.error("the value is empty; give one, or leave the key out"));
    }
    Item::parse_list(text)
        .map_err(|problem| setting.error(format!("found {}, {problem}", quoted(text))))
}
