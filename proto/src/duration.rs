//! Durations as operators type and read them.

use std::time::Duration;

/// Longer than any sensible wait, and short enough to add to any clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a duration; write it like 500ms, 90s, 5m, 1h, 7d, or as bare seconds")]
pub struct InvalidDuration(String);

pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    let invalid = || InvalidDuration(text.to_owned());
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit_seconds = match &text.trim()[number.len()..] {
        "ms" => 0.001,
        "s" | "" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return Err(invalid()),
    };
    let count: f64 = number.trim().parse().map_err(|_| invalid())?;
    Duration::try_from_secs_f64(count * unit_seconds).ok().filter(|duration| *duration <= LONGEST).ok_or_else(invalid)
}

/// About three significant digits: `0.4 ms`, `312 ms`, `4.21 s`, `45m 07s`, `2h 05m`.
pub fn describe(duration: Duration) -> String {
    let (seconds, whole) = (duration.as_secs_f64(), duration.as_secs());
    match whole {
        0 if seconds < 0.01 => format!("{:.1} ms", seconds * 1000.0),
        0 => format!("{} ms", duration.as_millis()),
        1..10 => format!("{seconds:.2} s"),
        10..60 => format!("{seconds:.1} s"),
        60..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        3600..86_400 => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
        _ => format!("{}d {:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

pub fn describe_micros(micros: u64) -> String {
    describe(Duration::from_micros(micros))
}

pub fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

/// Microseconds as the milliseconds of JSON output.
pub fn milliseconds(micros: u64) -> f64 {
    micros as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_unit() {
        for (text, millis) in [("500ms", 500), ("90s", 90_000), ("5m", 300_000), ("1h", 3_600_000), ("1.5", 1500)] {
            assert_eq!(parse(text).unwrap(), Duration::from_millis(millis));
        }
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in ["", "s", "-1", "nan", "inf", "5 minutes", "1e30"] {
            assert!(parse(text).is_err(), "{text:?} was accepted");
        }
    }
}
