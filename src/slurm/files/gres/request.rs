//! A node's `Gres=`: `name[:type][:no_consume][:count],...`.

/// What slurm.conf asks for under one name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) total: u64,
    /// Empty if no type is named.
    pub(super) types: Vec<(String, u64)>,
}

impl Request {
    /// Reads as far as Slurm does: a bare name or a bad count ends the list.
    pub(super) fn of(name: &str, gres: &str) -> Self {
        let mut request = Self::default();
        for item in gres.split(',') {
            if item == name {
                request.total = 1;
                break;
            }
            let Some(fields) = item.strip_prefix(name).and_then(|rest| rest.strip_prefix(':'))
            else {
                continue;
            };
            let fields = fields.rsplit_once('(').map_or(fields, |(fields, _sockets)| fields);
            let (leading, last) = fields.rsplit_once(':').unwrap_or(("", fields));
            let (types, count) = match parse_count(last) {
                Some(count) => (leading, count),
                None if last.starts_with(|c: char| c.is_ascii_digit()) => break,
                None => (fields, 1),
            };
            request.total = request.total.saturating_add(count);
            let is_type =
                |field: &&str| !field.is_empty() && !field.eq_ignore_ascii_case("no_consume");
            types.split(':').filter(is_type).for_each(|kind| request.add_type(kind, count));
        }
        request
    }

    fn add_type(&mut self, kind: &str, count: u64) {
        match self.types.iter_mut().find(|(known, _)| known == kind) {
            Some((_, sum)) => *sum = sum.saturating_add(count),
            None => self.types.push((kind.to_owned(), count)),
        }
    }

    /// Each type with its count, or the total without a type.
    pub(super) fn parts(&self) -> Vec<(Option<&str>, u64)> {
        let typed = self.types.iter().map(|(kind, count)| (Some(kind.as_str()), *count));
        let untyped = self.types.is_empty().then_some((None, self.total));
        typed.chain(untyped).filter(|(_, count)| *count > 0).collect()
    }
}

/// A number, perhaps with a suffix: `k` and `kib` are 1024, and `kb` is 1000.
pub(super) fn parse_count(text: &str) -> Option<u64> {
    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let number: u64 = text[..text.len() - suffix.len()].parse().ok()?;
    let suffix = suffix.to_ascii_lowercase();
    let mut letters = suffix.chars();
    let Some(prefix) = letters.next() else {
        return Some(number);
    };
    let base: u64 = match letters.as_str() {
        "" | "ib" => 1024,
        "b" => 1000,
        _ => return None,
    };
    number.checked_mul(base.pow("kmgtp".find(prefix)? as u32 + 1))
}
