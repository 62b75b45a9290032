//! Values as a reader sees them. Nothing here decides which runs are alike.

use std::borrow::Cow;
use std::sync::LazyLock;

use chrono::{DateTime, NaiveDateTime};
use regex_lite::{Captures, Regex};

use crate::time::SECOND;

/// The first id that a transaction of a run gets. Real ids seldom come near it, so a simulated id is told from a real one.
pub const FIRST_TRANSACTION_ID: i64 = 2_000_000_000;

/// A time with its zone's offset, a UUID that is random or made from the clock, or ten digits. A label
/// of `ltree` has a UUID with underscores, or with nothing between its parts.
static MADE_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        (?<time>\d{4}-\d\d-\d\d[T\x20]\d\d:\d\d:\d\d(\.\d+)?) (?<offset>[+-]\d\d(:\d\d)?)?
        | (?<uuid>[[:xdigit:]]{8}[-_]?[[:xdigit:]]{4}[-_]?[147][[:xdigit:]]{3}[-_]?[89abAB][[:xdigit:]]{3}[-_]?[[:xdigit:]]{12})
        | \b(?<number>\d{10})\b";
    Regex::new(pattern).expect("the pattern is valid")
});

fn time_of(found: &Captures<'_>) -> Option<i64> {
    let time = found.name("time")?.as_str().replace(' ', "T").parse::<NaiveDateTime>().ok()?;
    let minutes = found.name("offset").map_or(Some(0), |offset| {
        let (sign, digits) = offset.as_str().split_at(1);
        let (hours, minutes) = digits.split_once(':').unwrap_or((digits, "0"));
        let minutes = hours.parse::<i64>().ok()? * 60 + minutes.parse::<i64>().ok()?;
        Some(if sign == "-" { -minutes } else { minutes })
    })?;
    Some(time.and_utc().timestamp_micros() - minutes * 60 * SECOND)
}

/// The times that are written in `text`.
pub fn times_in(text: &str) -> impl Iterator<Item = i64> {
    MADE_VALUE.captures_iter(text).filter_map(|found| time_of(&found))
}

/// A time in digits from the year to the second, with any punctuation, or as seconds since 1970.
static IN_SECONDS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?<time>2\d{3}(\D?\d\d){5}|(^|\D)\d{10}\b)(?<fraction>\.\d)?")
        .expect("the pattern is valid")
});

/// The times in `text` that have no fraction of a second, each as if its zone were UTC.
pub fn whole_seconds_in(text: &str) -> impl Iterator<Item = i64> {
    let time = |found: Captures<'_>| {
        let digits = found["time"].replace(|c: char| !c.is_ascii_digit(), "");
        let dated = NaiveDateTime::parse_from_str(&digits, "%Y%m%d%H%M%S")
            .map(|time| time.and_utc().timestamp());
        dated
            .ok()
            .or(digits.parse().ok())
            .filter(|_| found.name("fraction").is_none())?
            .checked_mul(SECOND)
    };
    IN_SECONDS.captures_iter(text).filter_map(time)
}

/// `text` with what `replace` gives for each time in it.
pub fn replace_times(text: &str, replace: impl Fn(i64) -> Option<String>) -> Cow<'_, str> {
    MADE_VALUE.replace_all(text, |found: &Captures<'_>| {
        time_of(found).and_then(&replace).unwrap_or_else(|| found[0].into())
    })
}

pub fn has_uuid(text: &str) -> bool {
    MADE_VALUE.captures_iter(text).any(|found| found.name("uuid").is_some())
}

/// Whether a word is a number that a run may have given a transaction.
pub fn is_transaction_id(word: &str) -> bool {
    const IDS_IN_A_RUN: i64 = 100_000;
    word.parse().is_ok_and(|number| {
        (FIRST_TRANSACTION_ID..FIRST_TRANSACTION_ID + IDS_IN_A_RUN).contains(&number)
    })
}

/// `text` with `<time>`, `<uuid>` or `<xid>` for each such value, unless that `is_given`.
pub fn masked<'a>(text: &'a str, is_given: &dyn Fn(&str) -> bool) -> Cow<'a, str> {
    MADE_VALUE.replace_all(text, |found: &Captures<'_>| {
        match (found.name("time"), found.name("uuid")) {
            (Some(time), _) if !is_given(time.as_str()) => {
                format!("<time>{}", &found[0][time.as_str().len()..])
            }
            (_, Some(uuid)) if !is_given(uuid.as_str()) => "<uuid>".into(),
            _ if is_transaction_id(&found[0]) && !is_given(&found[0]) => "<xid>".into(),
            _ => found[0].into(),
        }
    })
}

/// A time in UTC.
pub fn shown_time(time: i64) -> String {
    DateTime::from_timestamp_micros(time).unwrap_or_default().naive_utc().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_time_in_two_zones_is_one_time() {
        let times =
            Vec::from_iter(times_in("1970-01-01 05:30:01.5+05:30, 1969-12-31T23:00:01.5-01"));
        assert_eq!(times, [1_500_000; 2]);
    }

    #[test]
    fn a_time_with_a_fraction_is_no_whole_second() {
        let text = "2030-03-17 17:46:40+00 ORD-20300317-174640 v1900000000 2030-03-17 17:46:41.5 1900000001.25 190";
        assert_eq!(Vec::from_iter(whole_seconds_in(text)), [1_900_000_000 * SECOND; 3]);
    }

    #[test]
    fn only_values_that_the_scenario_does_not_give_are_masked() {
        let text = "2020-01-01 00:00:00, 2027-01-03 12:00:00.001+00, a.3f2b8c1e_0d4a_4e6b_9c1d_5a7e2f9b0c34, 2000000002, 1234567890";
        let expected = "2020-01-01 00:00:00, <time>+00, a.<uuid>, <xid>, 1234567890";
        assert_eq!(masked(text, &|value| value.starts_with("2020")), expected);
    }
}
