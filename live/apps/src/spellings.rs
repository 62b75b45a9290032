//! The forms in which one value travels. A UUID that is sent in binary may come back as text, and a
//! time in another zone.
//!
//! Looks never decide *whether* a value is replaced. They only find another form of one that is.

use std::collections::HashMap;

use chrono::{DateTime, NaiveDateTime};

use crate::time::{BINARY_EPOCH, SECOND};

/// Time zones differ from UTC by multiples of a quarter of an hour, and by 14 hours at most.
const ZONE_STEP: i64 = 900 * SECOND;
const MAX_ZONE: i64 = 14 * 3600 * SECOND;

/// Replaces some values by others, in whichever form they come.
#[derive(Clone, Default)]
pub struct Translation {
    /// The latest comes first, as it wins where a coarse clock has given one value twice.
    spellings: Vec<(Vec<u8>, Vec<u8>)>,
    times: Vec<(i64, i64)>,
}

/// Whether a value is too long to turn up by coincidence.
pub(super) fn is_distinctive(value: &[u8]) -> bool {
    match as_text(value) {
        Some(text) => text.len() >= 5,
        None => value.iter().skip_while(|byte| [0, 0xff].contains(byte)).count() >= 3,
    }
}

fn as_text(value: &[u8]) -> Option<&str> {
    str::from_utf8(value).ok().filter(|text| !text.contains('\0'))
}

fn fits(text: &[u8], pattern: &[u8]) -> bool {
    let fits = |(wanted, byte): (&u8, &u8)| match wanted {
        b'0' => byte.is_ascii_digit(),
        b'x' => byte.is_ascii_hexdigit(),
        b'T' => b"T ".contains(byte),
        b'_' => b"-_".contains(byte),
        _ => byte == wanted,
    };
    text.len() >= pattern.len() && pattern.iter().zip(text).all(fits)
}

/// An `ltree` label has underscores for the hyphens.
const UUID: &[u8] = b"xxxxxxxx_xxxx_xxxx_xxxx_xxxxxxxxxxxx";

/// The time that `text` begins with, as it is written and whatever its zone, and its length.
fn leading_time(text: &[u8]) -> Option<(i64, usize)> {
    const WHOLE_SECONDS: &[u8] = b"0000-00-00T00:00:00";
    let rest = text.get(WHOLE_SECONDS.len()..).filter(|_| fits(text, WHOLE_SECONDS))?;
    let digits = rest
        .strip_prefix(b".")
        .unwrap_or_default()
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let length = WHOLE_SECONDS.len() + if digits == 0 { 0 } else { 1 + digits };
    let time = as_text(&text[..length])?.replace(' ', "T").parse::<NaiveDateTime>().ok()?.and_utc();
    Some((time.timestamp_micros() + i64::from(time.timestamp_subsec_nanos() % 1000 >= 500), length))
}

/// A value as a time of this century, in text or in binary.
pub(super) fn as_time(value: &[u8]) -> Option<i64> {
    let binary = || i64::from_be_bytes(value.try_into().ok()?).checked_add(BINARY_EPOCH);
    let is_plausible =
        |time: &i64| (BINARY_EPOCH + BINARY_EPOCH / 2..BINARY_EPOCH * 4).contains(time);
    leading_time(value).map(|(time, _)| time).or_else(|| binary().filter(is_plausible))
}

pub(super) fn as_number(value: &[u8]) -> Option<i64> {
    match (as_text(value), value.len()) {
        (Some(text), _) => text.parse().ok(),
        (_, 4) => Some(i32::from_be_bytes(value.try_into().ok()?).into()),
        _ => Some(i64::from_be_bytes(value.try_into().ok()?)),
    }
}

fn as_uuid(value: &[u8]) -> Option<u128> {
    match as_text(value) {
        Some(text) if text.len() == 32 || text.len() == UUID.len() && fits(value, UUID) => {
            u128::from_str_radix(&text.replace(['-', '_'], ""), 16).ok()
        }
        _ => Some(u128::from_be_bytes(value.try_into().ok()?)),
    }
}

/// Each form of a value, by a name that the same form of another value has too.
fn forms(value: &[u8]) -> HashMap<&'static str, Vec<u8>> {
    let hex = String::from_iter(value.iter().map(|byte| format!("{byte:02x}")));
    let mut forms =
        HashMap::from([("lower case", value.to_ascii_lowercase()), ("bytea", hex.into())]);
    if let Some(bits) = as_uuid(value) {
        let hex = format!("{bits:032x}");
        let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        forms.extend([("uuid", groups.join("-").into()), ("label", groups.join("_").into())]);
        forms.extend([("binary uuid", bits.to_be_bytes().into()), ("hex", hex.into())]);
    }
    if let Some(number) = as_number(value) {
        forms.extend([
            ("decimal", number.to_string().into()),
            ("int8", number.to_be_bytes().into()),
        ]);
        forms.extend(i32::try_from(number).map(|number| ("int4", number.to_be_bytes().into())));
    }
    forms
}

/// A text as its times, its UUIDs, its words, and each character between them.
fn atoms(mut text: &[u8]) -> Vec<&[u8]> {
    let mut atoms = Vec::new();
    while !text.is_empty() {
        let word = text.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let length =
            leading_time(text).map(|(_, length)| length).or(fits(text, UUID).then_some(UUID.len()));
        let atom;
        (atom, text) = text.split_at(length.unwrap_or(word.max(1)));
        atoms.push(atom);
    }
    atoms
}

/// The pieces in which two texts differ, such as an id in a path or in a JSON document.
pub(super) fn differing_pieces(one: &[u8], other: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    if as_text(one).and(as_text(other)).is_none() {
        return Vec::new();
    }
    // An id may itself have `-` and `_` in it, so only the other characters are sure to line up.
    let is_separator = |atom: &&[u8]| matches!(atom, [byte] if !byte.is_ascii_alphanumeric() && !b"-_".contains(byte));
    let (one, other) = (atoms(one), atoms(other));
    let mut fields = [&one, &other].map(|atoms| Vec::from_iter(atoms.split(is_separator)));
    if fields[0].len() != fields[1].len() {
        fields = [vec![&one[..]], vec![&other[..]]];
    }
    let core = |(mut one, mut other): (&[&[u8]], &[&[u8]])| {
        while one.len().min(other.len()) > 1 && one.first() == other.first() {
            (one, other) = (&one[1..], &other[1..]);
        }
        while one.len().min(other.len()) > 1 && one.last() == other.last() {
            (one, other) = (&one[..one.len() - 1], &other[..other.len() - 1]);
        }
        (one.concat(), other.concat())
    };
    let [one, other] = fields;
    std::iter::zip(one, other).filter(|(one, other)| one != other).map(core).collect()
}

impl Translation {
    pub(super) fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    pub(super) fn insert(&mut self, from: &[u8], to: &[u8]) {
        let mut targets = forms(to);
        let others =
            forms(from).into_iter().filter_map(|(form, from)| Some((from, targets.remove(form)?)));
        let mut others = Vec::from_iter(others.filter(|(from, _)| is_distinctive(from)));
        others.sort();
        self.spellings.splice(..0, [(from.into(), to.into())].into_iter().chain(others));
        self.times.splice(..0, as_time(from).zip(as_time(to)));
    }

    /// What a time becomes, in whichever zone it is written. The server may round it the other way.
    fn time(&self, time: i64) -> Option<i64> {
        let is_same = |from: i64| {
            (time - from).abs() <= MAX_ZONE && (time - from + 1).rem_euclid(ZONE_STEP) <= 2
        };
        self.times.iter().find(|(from, _)| is_same(*from)).map(|(from, to)| time - from + to)
    }

    /// A parameter or a column.
    pub fn value(&self, value: &[u8]) -> Vec<u8> {
        if let Some((_, to)) = self.spellings.iter().find(|(from, _)| from == value) {
            to.clone()
        } else if as_text(value).is_some() {
            self.text(value)
        } else if let Some(time) = as_time(value).and_then(|time| self.time(time)) {
            (time - BINARY_EPOCH).to_be_bytes().into()
        } else {
            // A binary array has the lengths of its elements, so those must stay as they are.
            self.replace(value, &|from, to| from.len() == to.len() && from.len() >= 8, false)
        }
    }

    pub fn text(&self, text: &[u8]) -> Vec<u8> {
        self.replace(text, &|from, to| as_text(from).and(as_text(to)).is_some(), true)
    }

    fn replace(
        &self,
        bytes: &[u8],
        applies: &dyn Fn(&[u8], &[u8]) -> bool,
        is_text: bool,
    ) -> Vec<u8> {
        let is_in_word = |at: usize| {
            at > 0 && at < bytes.len() && bytes[at - 1..=at].iter().all(u8::is_ascii_alphanumeric)
        };
        let (mut result, mut at) = (Vec::with_capacity(bytes.len()), 0);
        while at < bytes.len() {
            let rest = &bytes[at..];
            let spelling = self.spellings.iter().find(|(from, to)| {
                let is_whole =
                    !is_text || from.len() >= 16 || !is_in_word(at) && !is_in_word(at + from.len());
                // A time in whole seconds is also the start of every other time in that second.
                rest.starts_with(from)
                    && is_whole
                    && applies(from, to)
                    && leading_time(from).is_none()
            });
            let time = || {
                let (time, length) = leading_time(rest).filter(|_| is_text)?;
                let time = DateTime::from_timestamp_micros(self.time(time)?)?.naive_utc();
                let text = format!("{}{}{}", time.date(), char::from(rest[10]), time.time());
                let text = if text.contains('.') { text.trim_end_matches('0') } else { &text };
                Some((length, text.into()))
            };
            let found = spelling.map(|(from, to)| (from.len(), to.clone())).or_else(time);
            let (length, replacement) = found.unwrap_or_else(|| (1, vec![rest[0]]));
            result.extend(replacement);
            at += length;
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translation(from: &[u8], to: &[u8]) -> Translation {
        let mut translation = Translation::default();
        translation.insert(from, to);
        translation
    }

    #[test]
    fn a_uuid_that_is_sent_in_binary_comes_back_as_text() {
        let uuids = translation(&[0xab; 16], &[0xcd; 16]);
        let path = uuids.value(b"/abababab-abab-abab-abab-abababababab/x");
        assert_eq!(path, b"/cdcdcdcd-cdcd-cdcd-cdcd-cdcdcdcdcdcd/x");
    }

    #[test]
    fn a_time_comes_back_rounded_and_in_another_zone_or_in_binary() {
        let times = translation(b"2027-01-02T12:00:00.123456789Z", b"2027-01-02T12:00:07.5Z");
        assert_eq!(
            times.value(b"2027-01-02 17:30:00.123457+05:30"),
            b"2027-01-02 17:30:07.5+05:30"
        );
        assert_eq!(times.value(b"2027-01-02 12:00:01.123457+00"), b"2027-01-02 12:00:01.123457+00");
        let binary = |text| (as_time(text).unwrap() - BINARY_EPOCH).to_be_bytes();
        assert_eq!(
            times.value(&binary(b"2027-01-02 12:00:00.123457")),
            binary(b"2027-01-02 12:00:07.5")
        );
    }

    #[test]
    fn a_number_is_not_replaced_inside_a_longer_one() {
        assert_eq!(
            translation(b"12345", b"777777").value(b"12345 and 123456"),
            b"777777 and 123456"
        );
    }

    #[test]
    fn the_pieces_of_a_document_are_found_one_by_one() {
        let pieces =
            differing_pieces(br#"{"id":"job_a-bcde","n":15}"#, br#"{"id":"job_vwx_yz","n":16}"#);
        let expected = [("a-bcde", "vwx_yz"), ("15", "16")];
        assert_eq!(pieces, expected.map(|(one, other)| (one.into(), other.into())));
    }
}
