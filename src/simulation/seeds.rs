//! Plays seeded schedules on every core.

use std::panic::{RefUnwindSafe, catch_unwind};
use std::{env, thread};

/// How many schedules the variable `SCHEDULES` asks for.
pub(super) fn count() -> u64 {
    env::var("SCHEDULES").map_or(5000, |text| text.parse().unwrap())
}

/// Goes on after a schedule that fails, so that a long run names them all. Those in the variable
/// `REPLAY` are played instead, and give `None`.
pub(super) fn play_all<T: Send>(
    count: u64,
    play: impl Fn(u64) -> T + Sync + RefUnwindSafe,
) -> Option<Vec<T>> {
    let replayed = env::var("REPLAY").ok();
    let seeds = match &replayed {
        Some(text) => Vec::from_iter(text.split_whitespace().map(|seed| seed.parse().unwrap())),
        None => Vec::from_iter(0..count),
    };
    let play_part = |seeds: &[u64]| {
        Vec::from_iter(seeds.iter().map(|&seed| catch_unwind(|| play(seed)).map_err(|_| seed)))
    };
    let cores = thread::available_parallelism().unwrap().get();
    let parts = seeds.chunks(seeds.len().div_ceil(cores).max(1));
    let ends = thread::scope(|scope| {
        let threads = Vec::from_iter(parts.map(|part| scope.spawn(|| play_part(part))));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    let failed =
        Vec::from_iter(ends.iter().filter_map(|end| Some(end.as_ref().err()?.to_string())));
    assert!(
        failed.is_empty(),
        "to play those that failed again, set REPLAY='{}'",
        failed.join(" ")
    );
    replayed.is_none().then(|| ends.into_iter().flatten().collect())
}
