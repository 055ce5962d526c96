//! What becomes of each part of a Salt installation.

use brine_proto::text::{printable, some_of};
use brine_proto::{Value, map};

const PLACES_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    WillNotRun,
    /// The operator has something to do or to decide.
    Attention,
    ThroughSalt,
    NotNeeded,
    Native,
}

impl Verdict {
    const ALL: [(Self, &str, &str); 5] = [
        (Self::WillNotRun, "will_not_run", "Will not run"),
        (Self::Attention, "attention", "Needs your attention"),
        (Self::ThroughSalt, "through_salt", "Runs through Salt's modules"),
        (Self::NotNeeded, "not_needed", "Not needed"),
        (Self::Native, "native", "Runs natively"),
    ];
}

struct Finding {
    verdict: Verdict,
    subject: String,
    remedy: String,
    places: Vec<String>,
}

#[derive(Default)]
pub struct Survey(indexmap::IndexMap<(String, String), Finding>);

impl Survey {
    /// A subject that is found again gains a place.
    pub fn add(
        &mut self,
        verdict: Verdict,
        subject: impl Into<String>,
        remedy: impl Into<String>,
        place: impl Into<String>,
    ) {
        let (subject, remedy, place) = (subject.into(), remedy.into(), place.into());
        let finding = self.0.entry((subject.clone(), remedy.clone())).or_insert(Finding {
            verdict,
            subject,
            remedy,
            places: Vec::new(),
        });
        if !place.is_empty() && finding.places.last() != Some(&place) {
            finding.places.push(place);
        }
    }

    pub fn has(&self, subject: &str) -> bool {
        self.0.keys().any(|(known, _)| known == subject)
    }

    /// Adds another program's findings, with `lead` before each subject.
    pub fn add_all(&mut self, lead: &str, other: Self) {
        for Finding { verdict, subject, remedy, places } in other.0.into_values() {
            self.add(verdict, format!("{lead}{subject}"), remedy, places.join(", "));
        }
    }

    fn with(&self, verdict: Verdict) -> impl Iterator<Item = &Finding> {
        self.0.values().filter(move |finding| finding.verdict == verdict)
    }

    /// The subject and the remedy of each finding that the operator must act on.
    pub(super) fn remarks(&self) -> impl Iterator<Item = (&str, &str)> {
        let urgent = self.0.values().filter(|finding| finding.verdict <= Verdict::Attention);
        urgent.map(|finding| (finding.subject.as_str(), finding.remedy.as_str()))
    }

    fn sections(&self, up_to: Verdict) -> String {
        let mut text = String::new();
        for (verdict, _, heading) in
            Verdict::ALL.into_iter().filter(|(verdict, ..)| *verdict <= up_to && self.with(*verdict).next().is_some())
        {
            text += &format!("{heading} ({}):\n", self.with(verdict).count());
            for Finding { subject, remedy, places, .. } in self.with(verdict) {
                let remedy =
                    if remedy.is_empty() { String::new() } else { format!(": {}", remedy.replace('\n', "\n    ")) };
                let gap = if verdict == Verdict::Native { " " } else { "\n    " };
                let places = if places.is_empty() {
                    String::new()
                } else {
                    format!("{gap}at {}", some_of(places, if verdict == Verdict::Native { 1 } else { PLACES_SHOWN }))
                };
                text += &printable(&format!("  {subject}{remedy}{places}\n"));
            }
            text.push('\n');
        }
        text
    }

    /// Only what the operator must act on.
    pub fn problems(&self) -> String {
        self.sections(Verdict::Attention)
    }

    pub(super) fn text(&self) -> String {
        let counts = Verdict::ALL.map(|(verdict, _, heading)| format!("{heading}: {}.", self.with(verdict).count()));
        self.sections(Verdict::Native) + &counts.join(" ")
    }

    pub(super) fn data(&self) -> Value {
        let finding = |it: &Finding| map! {"subject" => &it.subject, "places" => it.places.clone(), "remedy" => Some(&it.remedy).filter(|remedy| !remedy.is_empty())};
        Value::Map(
            Verdict::ALL
                .into_iter()
                .map(|(verdict, name, _)| (name, self.with(verdict).map(finding).collect::<Value>()))
                .collect(),
        )
    }
}
