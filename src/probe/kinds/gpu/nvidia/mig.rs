//! MIG profiles, as the configuration and each release of Slurm spell them.

use crate::probe::kinds::gpu::expectation::Unit;
use crate::probe::kinds::gpu::vendor::Inventory;
use crate::settings::{ConfigError, Settings, value};
use crate::slurm::SlurmVersion;

/// Reads `mig`: a count, `true` for one, or items such as `3g.20gb:4`.
pub(in super::super) fn demands(settings: &Settings) -> Result<Vec<(Unit, u64)>, ConfigError> {
    let Some((items, setting)) = settings.list("mig").zip(settings.find("mig")) else {
        return Ok(Vec::new());
    };
    let demand = |item: &str| {
        if let Ok(count) = value::count(item).or_else(|_| value::boolean(item).map(usize::from)) {
            return Some((Unit::Instance(None), count as u64));
        }
        let (kind, count) = item.split_once(':').unwrap_or((item, "1"));
        let name = profile(&kind.to_ascii_lowercase())?.to_owned();
        Some((Unit::Instance(Some(name)), value::count(count).ok()? as u64))
    };
    let demands: Option<Vec<_>> = items.iter().map(|item| demand(item)).collect();
    let mut demands = demands.filter(|demands| !demands.is_empty()).ok_or_else(|| {
        setting.error("expected a count, or profiles with counts such as \"3g.20gb:4,1g.5gb:2\"")
    })?;
    demands.retain(|(_, count)| *count > 0);
    Ok(demands)
}

/// The `3g.20gb` in a type such as `a100_3g.20gb`.
pub(crate) fn profile(kind: &str) -> Option<&str> {
    kind.split('_').find(|word| {
        word.starts_with(|c: char| c.is_ascii_digit()) && word.contains("g.") && word.contains("gb")
    })
}

/// Leaves each instance the one spelling of its profile that this release of Slurm gives it.
pub(crate) fn spell_as(version: SlurmVersion, inventory: &mut Inventory) {
    let gpus = inventory.gpus.iter_mut().flatten();
    for spellings in gpus.flat_map(|gpu| gpu.instances.iter_mut().flatten()) {
        if version < SlurmVersion(23, 2) {
            spellings.reverse();
        }
        spellings.truncate(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::kinds::gpu::vendor::Gpu;

    #[test]
    fn each_release_knows_one_spelling_of_a_profile() {
        for (version, expected) in
            [(SlurmVersion(22, 5), "7g.79gb"), (SlurmVersion(24, 11), "7g.80gb")]
        {
            let instances = Some(vec![vec!["7g.80gb".to_owned(), "7g.79gb".to_owned()]]);
            let gpus = Ok(vec![Gpu { instances, ..Gpu::default() }]);
            let mut inventory = Inventory::from(gpus);
            spell_as(version, &mut inventory);
            assert_eq!(inventory.gpus.unwrap()[0].instances, Some(vec![vec![expected.to_owned()]]));
        }
    }
}
