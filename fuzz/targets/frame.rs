//! Any bytes are refused or read as a message, which then survives being sent on.

#![no_main]

use brine_proto::job::{Event, MinionRecord};
use brine_proto::wire::{Admission, Answer, Greeting, Order, Reply, Request};
use brine_proto::{Value, frame};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn decode<T: DeserializeOwned + Serialize>(body: &[u8]) -> Option<T> {
    let message: T = frame::from_bytes(body).ok()?;
    let sent = frame::encode(&message, frame::MAX_FRAME_BYTES).expect("a short message stays short");
    let received: T = frame::read(&mut sent.as_slice(), frame::MAX_FRAME_BYTES).expect("what was written reads");
    assert_eq!(frame::to_bytes(&received), frame::to_bytes(&message));
    Some(message)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = frame::read::<Greeting>(&mut { bytes }, frame::MAX_GREETING_BYTES);
    decode::<Greeting>(bytes);
    decode::<Admission>(bytes);
    decode::<Order>(bytes);
    decode::<Answer>(bytes);
    assert!(frame::items(bytes) <= bytes.len());
    decode::<Reply>(bytes);
    if let Some(value) = decode::<Value>(bytes) {
        let _ = (value.to_string(), value.is_too_deep());
    }
    // The master folds what a minion reports into a record.
    let mut record = MinionRecord::default();
    if let Some(event) = decode::<Event>(bytes) {
        record.apply(Event::Planned { states: 1 });
        record.apply(event);
    }
    if let Some(Request::Report(report)) = decode::<Request>(bytes) {
        report.events.iter().filter_map(|event| decode(event)).for_each(|event| record.apply(event));
        record.end(report.ending.unwrap_or_default());
    }
    let _ = (record.return_or_status(), record.wall_us());
});
