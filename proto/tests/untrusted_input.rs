//! Whatever a peer or an operator sends gets an answer or an error, never a panic.

use brine_proto::frame::{self, FrameError, MAX_FRAME_BYTES};
use brine_proto::job::{Ending, Event};
use brine_proto::target::{Candidate, Nodegroups, Target, TargetKind};
use brine_proto::wire::{Report, Request, negotiate};
use brine_proto::{Value, map};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn report() -> Request {
    let ending = Ending::returned(true, map! {1 => vec![0.5], "bytes" => Value::Bytes(vec![255])}.into());
    let events = vec![frame::to_bytes(&Event::State(Box::default())).into()];
    Request::Report(Report {
        jid: "20260101000000000000".parse().unwrap(),
        first: 0,
        events,
        ending: Some(ending),
        age_us: None,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_frame_is_refused_or_reads_as_some_message(damage in prop::collection::vec((any::<Index>(), any::<u8>()), 0..4)) {
        let mut bytes = frame::encode(&report(), MAX_FRAME_BYTES).unwrap();
        for (place, byte) in &damage {
            *place.get_mut(&mut bytes) = *byte;
        }
        match frame::read::<Request>(&mut bytes.as_slice(), 1 << 16) {
            Ok(request) if damage.is_empty() => prop_assert_eq!(request, report()),
            Ok(request) => prop_assert_eq!(frame::from_bytes::<Request>(&frame::to_bytes(&request)).unwrap(), request),
            Err(_) => prop_assert!(!damage.is_empty()),
        }
    }

    #[test]
    fn a_compound_target_is_refused_or_is_the_opposite_of_its_negation(
        words in prop::collection::vec(select(vec!["and", "or", "not", "(", ")", "w*", "[", "G@a:b", "G@a", "P|@a|.", "E@(", "L@w,x", "N@loop", "S@::/0", "é@"]), 0..7),
    ) {
        let groups = Nodegroups::from([("loop".to_owned(), "N@loop".into())]);
        let parse = |text: String| Target::parse(TargetKind::Compound, &text, &groups);
        if let Ok(target) = parse(words.join(" ")) {
            let candidate = Candidate { id: "w", grains: &map! {"a" => "b"}.into(), pillar: &Value::Null };
            prop_assert_ne!(target.matches(candidate), parse(format!("not ( {} )", words.join(" "))).unwrap().matches(candidate));
        }
    }
}

#[test]
fn size_and_depth_are_limited() {
    assert!(matches!(
        frame::read::<Value>(&mut [0xff; 4].as_slice(), MAX_FRAME_BYTES),
        Err(FrameError::TooLarge { .. })
    ));
    assert!(matches!(frame::from_bytes::<Value>(&vec![0x91; 100_000]), Err(FrameError::Malformed(_))));
    assert!(Target::parse(TargetKind::Compound, &"not ".repeat(100_000), &Nodegroups::new()).is_err());
}

#[test]
fn a_later_release_may_add_fields_and_versions() {
    let later = frame::to_bytes(&map! {"status" => "killed", "added_later" => vec![1]});
    assert_eq!(frame::from_bytes::<Ending>(&later).unwrap().status.name(), "killed");
    assert_eq!([1..=9, 1..=1, 8..=9, 0..=0].map(|theirs| negotiate(&theirs)), [Some(2), Some(1), None, None]);
}

#[test]
fn items_are_counted_past_every_kind_of_payload() {
    let texts = [5, 200, 60_000, 70_000].map(|length| Value::from("\u{c0}".repeat(length / 2)));
    let bytes = [5, 300, 70_000].map(|length| Value::Bytes(vec![0xc0; length]));
    let numbers = [1, -1, 200, -100, 60_000, -30_000, 1 << 20, 1 << 40].map(|number: i64| Value::from(number));
    let nested = [0.5.into(), vec![Value::Null; 70_000].into(), map! {"a" => true}.into()];
    let all: Value = texts.into_iter().chain(bytes).chain(numbers).chain(nested).collect();
    assert_eq!(frame::items(&frame::to_bytes(&all)), 1 + 4 + 3 + 8 + 1 + 70_001 + 3);
}
