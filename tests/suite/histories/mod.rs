//! Seeded histories of a world: runs, exits, failures, kills, resumes, replays, a second writer, records that arrive or
//! change, and edits of the app. Once a last clean run has ended, every target has each record exactly once, or Weir
//! has refused with a reason. A history that fails is shrunk, and printed as a script.
//!
//! - `WEIR_SEEDS=FROM..TO` runs other seeds, or replays one that failed. `--nocapture` shows the summary.
//! - `WEIR_PROGRAM` names another `weir` by its full path. Only one with debug assertions can be killed at a step.
//! - `TMPDIR=/dev/shm` spares the time that syncs take.

mod api;
mod app;
mod check;
mod ending;
mod events;
mod program;
mod records;
mod shrink;
mod targets;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use api::Api;
use ending::{Played, Verdict, play};
use events::History;

const SEEDS: Range<u64> = 0..120;
/// Shrinking plays a history many times over, so it is done for the first few of each kind of fault.
const SHRUNK_OF_A_KIND: usize = 2;
/// A refusal proves nothing about the targets, so few histories may end in one.
const MOST_REFUSED_PERCENT: usize = 10;

#[derive(Default)]
struct Tally {
    histories: usize,
    /// Those that were exactly once after a `--force` or an `--adopt`.
    overridden: usize,
    kills: BTreeMap<&'static str, usize>,
    /// The seeds, by Weir's reason.
    refused: BTreeMap<String, Vec<u64>>,
    /// The seeds, by the kind of fault.
    wrong: BTreeMap<String, Vec<u64>>,
}

impl Tally {
    /// Returns whether the history should be shrunk.
    fn add(&mut self, seed: u64, played: &Played) -> bool {
        self.histories += 1;
        self.overridden += usize::from(played.has_overridden && matches!(played.verdict, Verdict::ExactlyOnce));
        for step in &played.kills {
            *self.kills.entry(step).or_default() += 1;
        }
        if let Verdict::Refused(reason) = &played.verdict {
            self.refused.entry(reason.replace(|c: char| c.is_ascii_digit(), "#")).or_default().push(seed);
        }
        let Some(kind) = shrink::kind_of(played) else { return false };
        let seeds = self.wrong.entry(kind.into()).or_default();
        seeds.push(seed);
        seeds.len() <= SHRUNK_OF_A_KIND
    }

    fn print(&self) {
        let (refused, wrong) = (count(&self.refused), count(&self.wrong));
        let Tally { histories, overridden, kills, .. } = self;
        println!(
            "{histories} histories: {wrong} wrong, {refused} refused, {overridden} right after --force or --adopt"
        );
        println!("kills: {kills:?}");
        for (verdict, groups) in [("refused", &self.refused), ("wrong", &self.wrong)] {
            for (why, seeds) in groups {
                println!("{} {verdict}, such as {:?}: {why}", seeds.len(), &seeds[..seeds.len().min(20)]);
            }
        }
    }
}

fn count(groups: &BTreeMap<String, Vec<u64>>) -> usize {
    groups.values().map(Vec::len).sum()
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("WEIR_SEEDS").ok()?;
    let (from, to) = text.split_once("..")?;
    Some(from.parse().unwrap()..to.parse().unwrap())
}

#[test]
fn every_target_has_each_record_once_or_weir_refuses() {
    let seeds = chosen_seeds().unwrap_or(SEEDS);
    let shows_script = seeds.clone().count() == 1;
    let (seeds, tally) = (Mutex::new(seeds), Mutex::new(Tally::default()));
    let work = || {
        let api = Api::start();
        for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
            let history = History::of_seed(seed);
            let mut played = play(&history, &api);
            let shrinks = tally.lock().unwrap().add(seed, &played);
            if shrinks {
                played = shrink::shrink(history, played, &api);
            }
            if shrinks || shows_script {
                println!("Seed {seed}: {:?}\n{}\n", played.verdict, played.script);
            }
        }
    };
    // One more than the cores, since a history often waits for the disk.
    let workers = std::thread::available_parallelism().map_or(1, usize::from) + 1;
    std::thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));

    let tally = tally.into_inner().unwrap();
    tally.print();
    assert_eq!(count(&tally.wrong), 0, "some histories are wrong");
    // Shares of just a few histories mean nothing.
    if tally.histories >= 100 {
        assert!(count(&tally.refused) * 100 <= tally.histories * MOST_REFUSED_PERCENT, "too many end in a refusal");
        assert!(!tally.kills.is_empty(), "no start was killed: the program lacks debug assertions");
    }
}
