//! Random numbers that differ between nodes, even those booted together from one image.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Seeded from the clock, since the kernel's generator can block early in boot.
pub(crate) fn generator() -> fastrand::Rng {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    fastrand::Rng::with_seed(u64::from(now.subsec_nanos()) << 32 | u64::from(std::process::id()))
}

/// Between half of `delay` and all of it.
pub(crate) fn spread(delay: Duration, rng: &mut fastrand::Rng) -> Duration {
    delay.mul_f64(0.5 + rng.f64() / 2.0)
}
