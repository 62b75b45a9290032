//! A column or a parameter as a reader sees it.

use std::ops::Range;

use reparent_apps::time::{BINARY_EPOCH, DAY};
use reparent_apps::values::{has_uuid, shown_time};

use super::message::Value;

/// Eight bytes are shown as a time if that would be from about 2020 to 2050. A step's name has this text,
/// so it must not depend on today's date.
const TIMES: Range<i64> = 20 * 365 * DAY..50 * 365 * DAY;

/// The type is not known, so a value in binary is told by its length.
pub(crate) fn shown(value: &Value) -> String {
    let Some(bytes) = value else { return "null".into() };
    let is_plain = |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    if let Some(text) = str::from_utf8(bytes).ok().filter(is_plain) {
        return text.into();
    }
    let hex = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    match bytes.len() {
        16 if has_uuid(&hex) => {
            [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
        }
        1 | 2 | 4 | 8 => {
            let sign = i64::from(bytes[0] as i8 >> 7);
            let number = bytes.iter().fold(sign, |number, byte| number << 8 | i64::from(*byte));
            if TIMES.contains(&number) {
                shown_time(number + BINARY_EPOCH)
            } else {
                number.to_string()
            }
        }
        _ => format!("\\x{hex}"),
    }
}
