//! When the next of the apps that are due may start: while there are files to open and cores to work on.

use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

/// The files that a run may yet open, beyond those that it has.
const FILES_FOR_A_RUN: u64 = 8;
/// The files that are left for the API's callers and for runs that need more.
const SPARE_FILES: u64 = 64;
/// For this long a new run is taken to work, whatever it turns out to do.
const STARTING: Duration = Duration::from_millis(50);
/// By this time an endless run has opened its files.
const SETTLING: Duration = Duration::from_secs(1);
/// The time over which the use of the cores is measured.
const WINDOW: Duration = Duration::from_millis(250);
/// However busy the cores are, one app starts in this time.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(10);

/// What the queue knows of a run that is going on.
pub(super) struct Load {
    pub age: Duration,
    pub is_endless: bool,
    /// False between flows, and in steps that wait for a command or a server.
    pub is_in_flow: bool,
}

impl Load {
    /// An endless run never gives its place back, so it takes none.
    fn takes_a_place(&self) -> bool {
        self.age < STARTING || (self.is_in_flow && !self.is_endless)
    }

    fn may_open_files(&self) -> bool {
        self.age < SETTLING || !self.is_endless
    }
}

/// How many more runs the limit on open files allows.
pub(super) fn room_for_files(runs: &[Load]) -> usize {
    let Some(limit) = getrlimit(Resource::Nofile).current else { return usize::MAX };
    let open = std::fs::read_dir("/dev/fd").map_or(runs.len() as u64 * FILES_FOR_A_RUN, |files| files.count() as u64);
    let opening = runs.iter().filter(|run| run.may_open_files()).count() as u64;
    let free = limit.saturating_sub(open + opening * FILES_FOR_A_RUN + SPARE_FILES);
    let room = (free / (2 * FILES_FOR_A_RUN)) as usize;
    // With no run that could end, waiting would free nothing.
    if opening == 0 { room.max(1) } else { room }
}

/// The processor time that the service has used, where the system tells it.
fn processor_time() -> Option<Duration> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // `utime` and `stime` are fields 14 and 15, in hundredths of a second. Field 2 is a name, which may hold spaces.
    let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
    let ticks: Option<u64> = times.map(|ticks| ticks.parse::<u64>().ok()).sum();
    Some(Duration::from_millis(ticks? * 10))
}

/// Lets apps out of the queue.
pub(super) struct Admission {
    cores: usize,
    window_start: Instant,
    used_before_window: Option<Duration>,
    last_admitted: Instant,
}

impl Admission {
    pub fn new() -> Admission {
        Admission {
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            window_start: Instant::now(),
            used_before_window: None,
            last_admitted: Instant::now(),
        }
    }

    /// How many of the apps that are queued may start now.
    pub fn admit(&mut self, runs: &[Load]) -> usize {
        let places = 2 * self.cores;
        let mut room = places.saturating_sub(runs.iter().filter(|run| run.takes_a_place()).count());
        if self.have_cores_idled() {
            // The flows that hold the places are waiting for their servers.
            room = places;
        } else if self.last_admitted.elapsed() > LONGEST_STANDSTILL {
            room = room.max(1);
        }
        if room > 0 {
            room = room.min(room_for_files(runs));
        }
        if room > 0 {
            self.last_admitted = Instant::now();
        }
        room
    }

    /// Whether a window has just ended in which the service used less than a quarter of the cores.
    fn have_cores_idled(&mut self) -> bool {
        let window = self.window_start.elapsed();
        if window < WINDOW {
            return false;
        }
        let before = self.used_before_window;
        let now = processor_time();
        self.window_start = Instant::now();
        self.used_before_window = now;
        // A longer window began before the queue did.
        let is_recent = window < 4 * WINDOW;
        let idle = window.mul_f64(self.cores as f64 / 4.0);
        is_recent && before.zip(now).is_some_and(|(before, now)| now.saturating_sub(before) < idle)
    }
}
