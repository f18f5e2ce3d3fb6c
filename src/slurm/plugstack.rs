//! The lines of plugstack.conf.

/// Also ends a file that includes itself.
pub(crate) const MAX_FILES: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Entry<'a> {
    Required(&'a str),
    Optional(&'a str),
    Include(&'a str),
}

/// Unlike slurm.conf, the file knows no quotes, escapes or other case.
pub(crate) fn entry(line: &str) -> Option<Entry<'_>> {
    let mut words = line.split('#').next()?.split([' ', '\t']).filter(|word| !word.is_empty());
    match words.next()? {
        "required" => words.next().map(Entry::Required),
        "optional" => words.next().map(Entry::Optional),
        "include" => words.next().map(Entry::Include),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_as_slurm_reads_them() {
        assert_eq!(entry(" required\t/a.so x=1 # why"), Some(Entry::Required("/a.so")));
        assert_eq!(entry("optional a.so"), Some(Entry::Optional("a.so")));
        assert_eq!(entry("include d/*#x"), Some(Entry::Include("d/*")));
        assert_eq!(
            ["Required /a.so", "#required /a.so", "required"].map(entry),
            [const { None }; 3]
        );
    }
}
