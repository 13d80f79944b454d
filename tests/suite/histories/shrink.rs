//! Makes a failing history as small as it can be while it still fails in the same way.

use super::api::Api;
use super::app::App;
use super::ending::{Played, Verdict, play};
use super::events::{Event, History, Start, Verb};

pub fn shrink(mut history: History, mut played: Played, api: &Api) -> Played {
    loop {
        let before = history.clone();
        let mut next = 0;
        // A step that works takes itself off the list, so the next has its place.
        while let Some(candidate) = smaller(&history).into_iter().nth(next) {
            let again = play(&candidate, api);
            if kind_of(&again) == kind_of(&played) {
                history = candidate;
                played = again;
            } else {
                next += 1;
            }
        }
        if history == before {
            return played;
        }
    }
}

pub fn kind_of(played: &Played) -> Option<&str> {
    match &played.verdict {
        Verdict::Wrong(fault) => fault.split(':').next(),
        _ => None,
    }
}

/// Every history that is one step simpler.
fn smaller(history: &History) -> Vec<History> {
    let mut all = Vec::new();
    for at in (0..history.events.len()).rev() {
        all.push(changed(history, |history| drop(history.events.remove(at))));
    }
    for at in 0..history.app.targets.len() {
        all.push(changed(history, |history| drop_target(history, at)));
    }
    for (at, event) in history.events.iter().enumerate() {
        all.extend(simpler_events(event).into_iter().map(|event| changed(history, |it| it.events[at] = event)));
    }
    let simplifications: [fn(&mut App); 5] = [
        |app| app.commit = None,
        |app| app.publishes_errors = false,
        |app| app.retries = false,
        |app| app.concurrency = 1,
        |app| app.tolerance = None,
    ];
    all.extend(simplifications.map(|simplify| changed(history, |history| simplify(&mut history.app))));
    all.extend((1..history.first_records).map(|count| changed(history, |history| history.first_records = count)));
    all.retain(|other| other != history && other.app.is_valid());
    all
}

fn changed<T: Clone>(original: &T, change: impl FnOnce(&mut T)) -> T {
    let mut copy = original.clone();
    change(&mut copy);
    copy
}

/// The traps keep their places among the other targets.
fn drop_target(history: &mut History, at: usize) {
    history.app.targets.remove(at);
    for event in &mut history.events {
        if let Event::Start(start) = event {
            start.traps.iter_mut().filter(|trap| trap.place > at).for_each(|trap| trap.place -= 1);
        }
    }
}

fn simpler_events(event: &Event) -> Vec<Event> {
    match *event {
        Event::Start(ref start) => simpler_starts(start).into_iter().map(Event::Start).collect(),
        Event::Arrive { records, reuses_name } => {
            vec![Event::Arrive { records: 1, reuses_name }, Event::Arrive { records, reuses_name: false }]
        }
        Event::OtherApp { kill, overlaps } => {
            vec![Event::OtherApp { kill: None, overlaps }, Event::OtherApp { kill, overlaps: false }]
        }
        _ => Vec::new(),
    }
}

fn simpler_starts(start: &Start) -> Vec<Start> {
    let mut all = vec![
        Start { kill: None, ..start.clone() },
        Start { tuning: None, ..start.clone() },
        changed(start, |start| start.kill.iter_mut().for_each(|kill| kill.time = 1)),
    ];
    if start.verb == Verb::Resume {
        all.push(Start { verb: Verb::Run, ..start.clone() });
    }
    for (at, trap) in start.traps.iter().enumerate() {
        all.push(changed(start, |start| {
            start.traps.remove(at);
        }));
        all.extend((0..trap.nth.min(4)).map(|nth| changed(start, |start| start.traps[at].nth = nth)));
    }
    all
}
