//! The sentences that every format shares.

pub(crate) mod changes;
mod mark;
pub(crate) mod scenario;

use std::sync::OnceLock;
use std::time::Duration;

use reparent_checker::Status;
use thousands::Separable;

pub(crate) use mark::Mark;

/// `a, b and c`
pub(crate) fn listed<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// `1 process`, `2,000 processes`
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = match (count, noun.ends_with('s')) {
        (1, _) => "",
        (_, true) => "es",
        (_, false) => "s",
    };
    format!("{} {noun}{ending}", count.separate_with_commas())
}

pub(crate) fn heading(status: Status) -> &'static str {
    match status {
        Status::AsExpected => "As expected",
        Status::Undecided => "Inconclusive",
        Status::Unexpected => "Not as expected",
    }
}

pub(crate) fn mark(how: impl Into<Mark>) -> &'static str {
    how.into().symbol()
}

/// The first few of `items`, and how many more there are.
pub(crate) fn listed_briefly<S: AsRef<str>>(items: impl IntoIterator<Item = S>) -> String {
    const SHOWN: usize = 6;
    let mut items = Vec::from_iter(items.into_iter().map(|item| item.as_ref().to_owned()));
    if items.len() > SHOWN {
        let more = items.split_off(SHOWN - 1).len();
        items.push(format!("{more} more"));
    }
    listed(items)
}

/// In hours from a day up, in milliseconds below a second, and to the second between.
pub(crate) fn length(time: Duration) -> String {
    let rounded = match time.as_secs() {
        0 => Duration::from_millis(time.as_millis() as u64),
        seconds => Duration::from_secs(seconds),
    };
    match rounded.as_secs() / 3600 {
        hours @ 24.. => counted(hours, "hour"),
        _ => humantime::format_duration(rounded).to_string(),
    }
}

/// The name of the program in the commands that reports suggest, if it is not `reparent`.
pub static PROGRAM: OnceLock<String> = OnceLock::new();

/// A command line that can be pasted into a shell.
pub(crate) fn command<'a>(arguments: impl IntoIterator<Item = &'a str>) -> String {
    format!("{} {}", PROGRAM.get().map_or("reparent", String::as_str), shell_words::join(arguments))
}

pub(crate) fn strings<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).to_vec()
}
