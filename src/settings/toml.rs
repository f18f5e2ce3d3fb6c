//! Writes configuration text. Whatever a name or a path holds, it stays a value or a comment.

use std::fmt::Display;

use toml_writer::ToTomlValue;

use crate::text;

#[derive(Debug, Default)]
pub(crate) struct TomlWriter(String);

impl TomlWriter {
    pub(crate) fn paragraph(&mut self) {
        self.0.push('\n');
    }

    pub(crate) fn comment(&mut self, line: impl Display) {
        self.0 += format!("# {}", text::one_line(&line.to_string())).trim_end();
        self.0.push('\n');
    }

    pub(crate) fn table(&mut self, kind: &str) {
        self.0 += &format!("[[{kind}]]\n");
    }

    pub(crate) fn number(&mut self, key: &str, value: impl Display) {
        self.0 += &format!("{key} = {value}\n");
    }

    pub(crate) fn text(&mut self, key: &str, value: &str) {
        self.0 += &format!("{key} = {}\n", value.to_toml_value());
    }

    /// Says what was found and is not demanded.
    pub(crate) fn left_out(&mut self, causes: impl IntoIterator<Item = impl Display>) {
        for (index, cause) in causes.into_iter().enumerate() {
            if index == 0 {
                self.paragraph();
            }
            self.comment(format_args!("Left out: {cause}"));
        }
    }

    /// Says what looks wrong with this node, and so is not taken for the normal state.
    pub(crate) fn degraded(&mut self, what: impl Display) {
        self.comment(format_args!("Degraded: {what}. Repair that, and run `nodegate init` again."));
    }

    /// A line for the reader to uncomment.
    pub(crate) fn suggest(&mut self, key: &str, value: impl ToTomlValue) {
        self.comment(format_args!("{key} = {}", value.to_toml_value()));
    }

    pub(crate) fn into_text(self) -> String {
        self.0
    }
}
