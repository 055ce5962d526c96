//! Times as people write them in a schedule: `5:00pm`, `Monday 17:00`, `2030-01-31 08:00:00`.

use jiff::civil::{Date, DateTime, Time, Weekday};

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Without a date it comes every day, or every week.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct When {
    date: Option<Date>,
    weekday: Option<Weekday>,
    time: Time,
}

fn parse_time(word: &str) -> Option<Time> {
    let (digits, half) = match (word.strip_suffix("am"), word.strip_suffix("pm")) {
        (Some(digits), _) => (digits, Some(0)),
        (_, Some(digits)) => (digits, Some(12)),
        _ => (word, None),
    };
    let parts: Vec<i8> = digits.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let hour = match (half, parts.len()) {
        (_, 4..) | (None, 1) => return None,
        (Some(half), _) => (1..=12).contains(&parts[0]).then(|| parts[0] % 12 + half)?,
        (None, _) => parts[0],
    };
    Time::new(hour, parts.get(1).copied().unwrap_or(0), parts.get(2).copied().unwrap_or(0), 0).ok()
}

impl When {
    pub(super) fn parse(text: &str) -> Option<Self> {
        if let (Ok(moment), true) = (text.parse::<DateTime>(), text.len() <= "2030-01-31T08:00:00".len()) {
            return Some(moment.into());
        }
        let text = text.to_lowercase().replace(" am", "am").replace(" pm", "pm").replace(',', " ");
        let (mut date, mut weekday, mut time) = (None, None, None);
        for word in text.split_whitespace() {
            let day = WEEKDAYS.iter().position(|day| word.len() >= 3 && day.starts_with(word));
            let is_repeated = match (day, word.parse().or_else(|_| Date::strptime("%m/%d/%Y", word))) {
                (Some(day), _) => weekday.replace(Weekday::Monday.wrapping_add(day as i64)).is_some(),
                (_, Ok(written)) if word.len() <= "2030-01-31".len() => date.replace(written).is_some(),
                _ => time.replace(parse_time(word)?).is_some(),
            };
            if is_repeated {
                return None;
            }
        }
        (date.is_some() || weekday.is_some() || time.is_some()).then(|| Self {
            date,
            weekday,
            time: time.unwrap_or_default(),
        })
    }

    /// The moment that it means on the day of `now`, or on the next day that has its weekday.
    pub(super) fn seen_from(self, now: DateTime) -> DateTime {
        let mut days = std::iter::successors(Some(now.date()), |day| day.tomorrow().ok());
        let day = self.date.or_else(|| days.find(|day| self.weekday.is_none_or(|weekday| day.weekday() == weekday)));
        day.unwrap_or(now.date()).to_datetime(self.time)
    }

    pub(super) fn next_after(self, now: DateTime) -> Option<DateTime> {
        [Some(now), now.tomorrow().ok()].into_iter().flatten().map(|day| self.seen_from(day)).find(|next| *next > now)
    }
}

impl From<DateTime> for When {
    fn from(moment: DateTime) -> Self {
        Self { date: Some(moment.date()), weekday: None, time: moment.time() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_comes_next_where_people_expect_it() {
        // This is a Wednesday.
        let now = "2030-01-02T12:30:00".parse().unwrap();
        for (written, next) in [
            ("5:00pm", Some("2030-01-02T17:00:00")),
            ("12 AM", Some("2030-01-03T00:00:00")),
            ("12:30", Some("2030-01-03T12:30:00")),
            ("Wed 12:15pm", Some("2030-01-09T12:15:00")),
            ("Monday, 17:00:05", Some("2030-01-07T17:00:05")),
            ("2030-03-01 8:00am", Some("2030-03-01T08:00:00")),
            ("03/01/2030", Some("2030-03-01T00:00:00")),
            ("2029-03-01T08:00:00", None),
        ] {
            let found = When::parse(written).unwrap().next_after(now);
            assert_eq!(found.map(|next| next.to_string()).as_deref(), next, "{written}");
        }
        for wrong in ["", "1020", "13pm", "25:00", "soon", "5pm 6pm", "2030-03-01T08:00:00+02:00"] {
            assert_eq!(When::parse(wrong), None, "{wrong}");
        }
    }
}
