//! The messages of each protocol version, as its first release sent them. An older minion must keep working with a newer
//! master, so the files `released-*.txt` are never edited.

use std::fmt::Debug;

use brine_proto::drift::{Drift, DriftedState, Repair};
use brine_proto::job::{Activity, Cause, Ending, Event, Running};
use brine_proto::target::TargetKind;
use brine_proto::wire::{
    Admission, Answer, Call, Greeting, Hello, JobOrder, Order, OutputLines, PeerCall, Pillar, PillarQuery, Push,
    Readers, Recording, Reply, Report, Request, Sharing, Succession, TreeSettings, Upkeep, Upload,
};
use brine_proto::{Arguments, Digest, JobId, Map, Value, frame, map};
use serde::Serialize;
use serde::de::DeserializeOwned;

struct Samples(std::str::Lines<'static>);

/// Whether `now` has all that `then` had. It may have more fields.
fn extends(now: &Value, then: &Value) -> bool {
    match (now.as_map(), then.as_map()) {
        (Some(now), Some(then)) => {
            then.iter().all(|(key, old)| now.iter().any(|(own, new)| own == key && extends(new, old)))
        }
        _ => now == then,
    }
}

impl Samples {
    fn check<T: Serialize + DeserializeOwned + PartialEq + Debug>(&mut self, messages: &[T]) {
        for message in messages {
            let line = self.0.next().expect("a sample for each message");
            let sent: Vec<u8> =
                (0..line.len()).step_by(2).map(|at| u8::from_str_radix(&line[at..at + 2], 16).unwrap()).collect();
            assert_eq!(frame::from_bytes::<T>(&sent).unwrap(), *message);
            let [now, then] = [frame::to_bytes(message), sent].map(|bytes| frame::from_bytes::<Value>(&bytes).unwrap());
            assert!(extends(&now, &then), "an older peer would miss a part of {message:?}");
        }
    }
}

#[test]
fn every_message_of_the_first_protocol_is_still_read_and_written() {
    let mut samples = Samples(include_str!("released-1.txt").lines());
    let (jid, digest) = (|| "20260101000000000000".parse::<JobId>().unwrap(), Digest::of(b""));
    let (text, data) = (|| "x".to_owned(), || map! {"k" => vec![1.5], 2 => Value::Bytes(vec![255])});
    let link = Succession { old: [1; 32], new: [2; 32], signature: [3; 64] };
    let (id, succession) = ("web1".parse().unwrap(), Some(link.clone()));
    let hello = Hello {
        protocol: 1..=1,
        id,
        release: text(),
        takes_jobs: true,
        token: Some(text()),
        succession,
        standby: false,
    };
    samples.check(&[Greeting::Hello(Box::new(hello)), Greeting::WhichKey, Greeting::IsServing]);
    samples.check(&[
        Admission::Pending,
        Admission::Accepted { protocol: 1, grains: Some(digest), fixed_grains: Map::new() },
        Admission::Refused { reason: text() },
    ]);
    samples.check(&[Answer::Ready, Answer::Taken, Answer::Pong(jid())]);

    let (arguments, tree) =
        (Arguments::positional([1]).with("test", true), TreeSettings { options: data(), ..TreeSettings::default() });
    let (snapshot, time_limit_us) = (Some(digest), Some(9));
    let run = JobOrder {
        is_reaction: false,
        jid: jid(),
        function: text(),
        arguments,
        snapshot,
        time_limit_us,
        tree: tree.clone(),
        follow: true,
        secrets: Vec::new(),
    };
    samples.check(&[Order::Run(Box::new(run)), Order::Collect { jid: jid() }, Order::Kill { jid: jid() }]);
    samples.check(
        &[Upkeep::Probe, Upkeep::MasterKey(vec![link]), Upkeep::RotateKey, Upkeep::CutOff(true)].map(Order::Upkeep),
    );

    let (events, ending) = (vec![frame::to_bytes(&Event::Started).into()], Some(Ending::returned(true, data().into())));
    let activity = Some(Activity {
        phase: text(),
        running: vec![Running { pid: Some(7), ..Running::default() }],
        ..Activity::default()
    });
    samples.check(&[
        Request::Grains(vec![0x80].into()),
        Request::Report(Report { jid: jid(), first: 3, events, ending, age_us: Some(5) }),
        Request::Live { jid: jid(), activity, output: vec![OutputLines { source: text(), text: text() }] },
        Request::Pillar(PillarQuery {
            jid: Some(jid()),
            grains: data(),
            pillarenv: Some(text()),
            overrides: data(),
            ..Default::default()
        }),
        Request::Snapshot,
        Request::Fetch(vec![(digest, 4)]),
        Request::Presence,
    ]);
    let sharings = [
        Sharing::Publish { entries: data(), clear: true },
        Sharing::Withdraw { name: text() },
        Sharing::Lookup { target: text(), kind: TargetKind::Compound, names: vec![text()] },
        Sharing::Event { tag: text(), data: data(), of_state: true },
    ];
    samples.check(&sharings.map(|sharing| Request::Share { jid: Some(jid()), sharing, id: None }));
    samples.check(&[
        Reply::Done,
        Reply::Stored { events: 2, ended: true },
        Reply::Live { follow: true, kill: false },
        Reply::Pillar(Pillar { data: data(), secrets: vec![vec![1].into()], origins: Vec::new() }),
        Reply::Snapshot { snapshot: digest, tree },
        Reply::Content { length: 8 },
        Reply::Presence { daemon: Some(text()), clone: Some(text()) },
        Reply::Shared(data()),
        Reply::Failed(text()),
    ]);
    assert_eq!(samples.0.next(), None);
}

#[test]
fn every_message_that_the_second_protocol_added_is_still_read_and_written() {
    let mut samples = Samples(include_str!("released-2.txt").lines());
    let (jid, id) = (|| "20260101000000000000".parse::<JobId>().unwrap(), Digest::of(b""));
    let (text, data, tree) = (|| "x".to_owned(), || map! {"k" => 1}, TreeSettings::default);
    let hello = Hello {
        protocol: 1..=2,
        id: "web1".parse().unwrap(),
        release: text(),
        takes_jobs: false,
        token: None,
        succession: None,
        standby: true,
    };
    samples.check(&[Greeting::Hello(Box::new(hello))]);
    samples.check(&[Admission::Accepted { protocol: 2, grains: None, fixed_grains: data() }]);
    samples.check(&[Order::Run(Box::new(JobOrder {
        jid: jid(),
        function: text(),
        arguments: Arguments::default(),
        snapshot: None,
        time_limit_us: None,
        tree: tree(),
        follow: false,
        secrets: vec![vec![1].into()],
        is_reaction: true,
    }))]);

    let causes = [
        Cause::Event { id: 1, tag: text(), step: text(), chain: vec![text()] },
        Cause::Schedule { name: text(), due_us: 2 },
        Cause::Startup,
        Cause::Drift { highstate: jid() },
    ];
    samples.check(&causes.map(|cause| {
        let (function, arguments, user, cause) = (text(), Arguments::positional([1]), text(), Some(cause));
        let (time_limit_us, has_ended, parent) = (Some(3), true, Some(jid()));
        Request::Call(Box::new(Call { id, function, arguments, user, time_limit_us, has_ended, cause, parent }))
    }));
    let ending = Ending { retcode: Some(7), served_by_salt: vec![text()], ..Ending::default() };
    samples.check(&[
        Request::Upload(Upload { digest: id, length: 4, age_us: Some(5) }),
        Request::Push(Box::new(Push { id, path: text(), length: 6, offset: 1, data: vec![2].into() })),
        Request::PillarSettings(PillarQuery {
            saltenv: Some(text()),
            explain: Some(vec![text()]),
            ..Default::default()
        }),
        Request::Report(Report { jid: jid(), first: 0, events: Vec::new(), ending: Some(ending), age_us: None }),
    ]);
    let drifted =
        |repair| DriftedState { id: text(), sls: text(), function: text(), name: text(), since_us: 8, repair };
    let states = [Repair::Off, Repair::Pending, Repair::Paused, Repair::BackingOff].map(drifted).into();
    let (target, arguments) = (Some((TargetKind::Glob, text())), Arguments::default());
    let readers = vec![(text(), Readers { kind: TargetKind::Glob, target: text() })];
    let sharings = [
        Sharing::PublishFor { entries: data(), clear: false, readers },
        Sharing::Started,
        Sharing::Drift(Drift { count: 4, states }),
        Sharing::Peer(Box::new(PeerCall { target, function: text(), arguments, timeout_us: 9 })),
    ];
    samples.check(&sharings.map(|sharing| Request::Share { jid: None, sharing, id: Some(id) }));

    let called = |recording| Reply::Called { recording, snapshot: Some(id), tree: tree(), warnings: vec![text()] };
    samples.check(&[Recording::Job(jid()), Recording::Later(text()), Recording::Never(text())].map(called));
    samples.check(&[
        Reply::Resume { offset: 1 },
        Reply::SendWhole,
        Reply::Live { follow: false, kill: true },
        Reply::Pillar(Pillar { origins: vec![data()], ..Pillar::default() }),
    ]);
    assert_eq!(samples.0.next(), None);
}
