//! A peer on loopback that speaks the protocol and breaks its rules.

use std::sync::Arc;

use brine_minion::uplink::{Credentials, Purpose, Session, UplinkError, ask};
use brine_pki::{Identity, MasterKey, MasterPin, MasterSecret, MinionKey};
use brine_proto::frame::{self, MAX_FRAME_BYTES};
use brine_proto::job::{Activity, Ending, Event};
use brine_proto::wire::{
    Admission, Answer, Greeting, JobOrder, Order, PillarQuery, Reply, Report, Request, TreeSettings,
};
use brine_proto::{Arguments, Digest, Map, Value, map};
use brine_tests::{Fleet, PATIENCE};
use brine_transport::{quic, read_frame, write_frame};
use quinn::{RecvStream, SendStream};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::support::{await_key, command, gate, keys};

pub(crate) struct Peer {
    session: Session,
    runtime: Runtime,
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

fn pillar_of(id: &str) -> Request {
    Request::Pillar(PillarQuery {
        jid: None,
        grains: map! {"id" => id},
        pillarenv: None,
        overrides: Map::new(),
        ..PillarQuery::default()
    })
}

fn report(jid: &str, value: &str) -> Request {
    let ending = Some(Ending::returned(true, value.into()));
    let events = vec![frame::to_bytes(&Event::Warning(value.to_owned())).into()];
    Request::Report(Report { jid: jid.parse().unwrap(), first: 0, events, ending, age_us: None })
}

impl Peer {
    fn greet(fleet: &Fleet) -> Self {
        let credentials = Arc::new(Credentials {
            id: "rogue".parse().unwrap(),
            key: MinionKey { folder: fleet.path("rogue") },
            pin: MasterPin { configured: None, path: fleet.path("rogue/pin") },
            route: brine_minion::uplink::Route::default(),
        });
        let (runtime, address) = (runtime(), fleet.address.to_string().parse().unwrap());
        Self { session: runtime.block_on(Session::open(&address, &credentials, Purpose::TakeJobs)).unwrap(), runtime }
    }

    pub(crate) fn accepted(fleet: &Fleet) -> Self {
        let mut peer = Self::greet(fleet);
        peer.runtime.block_on(peer.session.admission(|| Ok(()))).unwrap();
        peer.runtime.block_on(peer.session.get_ready(None, frame::to_bytes(&map! {"id" => "honest"}))).unwrap();
        fleet.await_connected("rogue", true);
        peer
    }

    pub(crate) fn ask(&self, request: &Request) -> Reply {
        self.runtime.block_on(ask(&self.session.connection, request)).unwrap()
    }

    /// Opens a stream, sends these bytes as far as the master takes them, and leaves it open.
    fn send(&self, bytes: Vec<u8>) -> RecvStream {
        let (mut requests, replies) = self.runtime.block_on(self.session.connection.open_bi()).unwrap();
        self.runtime.spawn(async move {
            let _ = requests.write_all(&bytes).await;
            std::future::pending::<SendStream>().await;
        });
        replies
    }

    fn refusal_of(&self, bytes: Vec<u8>) -> String {
        match self.runtime.block_on(read_frame(&mut self.send(bytes), MAX_FRAME_BYTES)).unwrap() {
            Reply::Failed(cause) => cause,
            other => panic!("it was answered with {other:?}"),
        }
    }
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

#[test]
fn it_can_ask_for_nothing_before_it_is_accepted() {
    let fleet = Fleet::configured("auto_accept: no", &[]);
    fleet.write("states/file", "x").write("pillar/top.sls", "base: {'*': [a]}").write("pillar/a.sls", "a: 1");
    let mut peer = Peer::greet(&fleet);
    assert!(peer.runtime.block_on(peer.session.admission(|| Err(UplinkError::Refused("pending".into())))).is_err());
    let asked = [Request::Snapshot, Request::Fetch(vec![(Digest::of(b"x"), 0)]), pillar_of("rogue")].map(|request| {
        let connection = peer.session.connection.clone();
        peer.runtime.spawn(async move { ask(&connection, &request).await })
    });
    // By the time another minion has joined and worked, an answer would have come.
    fleet.add_minion("patient", "");
    await_key(&fleet, "pending", "patient");
    fleet.master(&["key", "accept", "patient", "-y"]).exits(0);
    fleet.await_connected("patient", true);
    assert_eq!(keys(&fleet.run(&["*", "cp.list_master"]).exits(0).json()), ["patient"]);
    assert!(asked.iter().all(|answer| !answer.is_finished()));

    fleet.master(&["key", "accept", "rogue", "-y"]).exits(0);
    let answers = asked.map(|answer| peer.runtime.block_on(answer).unwrap().unwrap());
    assert!(
        matches!(answers, [Reply::Snapshot { .. }, Reply::Content { length: 1 }, Reply::Pillar { .. }]),
        "{answers:?}"
    );

    fleet.master(&["key", "delete", "rogue", "-y"]).exits(0);
    let closed =
        peer.runtime.block_on(async { tokio::time::timeout(PATIENCE, peer.session.connection.closed()).await });
    assert!(closed.unwrap().to_string().contains("no longer accepted"));
}

#[test]
fn it_cannot_answer_for_another_minion_or_see_its_job() {
    let fleet = Fleet::of(&["honest"]);
    let mut peer = Peer::accepted(&fleet);
    let theirs = fleet.submit(&["-G", "id:honest", "cmd.run", &format!("{}; echo real", gate("go"))]);
    fleet.await_status(&theirs, "honest", "running");
    peer.ask(&report(&theirs, "forged"));
    let activity = Some(Activity { phase: "forged".to_owned(), ..Activity::default() });
    peer.ask(&Request::Live { jid: theirs.parse().unwrap(), activity, output: Vec::new() });
    fleet.master(&["jobs", "show", &theirs]).never_says("forged").never_says("rogue");
    fleet.write("go", "");
    assert_eq!(fleet.wait(&theirs).exits(0).json(), json!({"honest": "real"}));

    let own = fleet.submit(&["rogue", "test.version"]);
    let first_order = peer.runtime.block_on(peer.session.next_order()).unwrap();
    assert!(matches!(&first_order, Order::Run(order) if order.jid.as_str() == own), "{first_order:?}");
}

#[test]
fn it_gets_its_own_pillar_whatever_it_claims_to_be() {
    let fleet = Fleet::of(&[]);
    fleet
        .write("pillar/top.sls", "base: {honest: [secret], 'G@id:honest': [secret], '*': [own]}")
        .write("pillar/secret.sls", "password: hunter2")
        .write("pillar/own.sls", "name: {{ grains.id }} {{ opts.id }}");
    let answer = format!("{:?}", Peer::accepted(&fleet).ask(&pillar_of("honest")));
    assert!(answer.contains("rogue rogue") && !answer.contains("hunter2"), "{answer}");
}

#[test]
fn it_can_fetch_nothing_outside_the_file_roots() {
    let fleet = Fleet::configured("file_roots: {base: ['@ROOT@/states']}", &[]);
    fleet.write("states/public", "public").write("pillar/secret.sls", "password: hunter2").write("outside", "outside");
    for (link, target) in [("states/pillar", "pillar"), ("states/key", "master/data/pki/master.key")] {
        std::os::unix::fs::symlink(fleet.path(target), fleet.path(link)).unwrap();
    }
    let peer = Peer::accepted(&fleet);
    peer.ask(&Request::Snapshot);
    let fetch = |path: &str| peer.ask(&Request::Fetch(vec![(Digest::of(fleet.read(path).as_bytes()), 0)]));
    assert_eq!(fetch("states/public"), Reply::Content { length: 6 });
    for path in ["pillar/secret.sls", "outside", "master/data/pki/master.key", "master/master.yaml"] {
        assert!(matches!(fetch(path), Reply::Failed(_)), "{path}");
    }
}

#[test]
fn it_cannot_change_a_result_by_sending_it_again() {
    let fleet = Fleet::of(&[]);
    let peer = Peer::accepted(&fleet);
    let jid = fleet.submit(&["rogue", "test.version"]);
    for value in ["first", "first", "second"] {
        assert_eq!(peer.ask(&report(&jid, value)), Reply::Stored { events: 1, ended: true });
    }
    assert_eq!(fleet.wait(&jid).exits(0).never_says("second").json(), json!({"rogue": "first"}));
}

#[test]
fn even_the_masters_key_cannot_make_a_minion_run_a_job_again() {
    let (fleet, runtime) = (Fleet::unstarted(), runtime());
    let _within_runtime = runtime.enter();
    let key = MasterKey::load_or_create(&fleet.path("pki")).unwrap();
    let secret = MasterSecret::load_or_create(&fleet.path("pki/secret")).unwrap();
    let endpoint = quic::listen(fleet.address, &key.identity, &secret).unwrap();
    let order = Order::Run(Box::new(JobOrder {
        is_reaction: false,
        jid: "20260101000000000000".parse().unwrap(),
        function: "cmd.run".to_owned(),
        arguments: Arguments::positional([fleet.expand("echo ran >> @ROOT@/log")]),
        snapshot: None,
        time_limit_us: None,
        tree: TreeSettings::default(),
        follow: false,
        secrets: Vec::new(),
    }));
    let give_order = || async {
        let connection = endpoint.accept().await.unwrap().await.unwrap();
        let (mut orders, mut answers) = connection.accept_bi().await.unwrap();
        read_frame::<Greeting>(&mut answers, MAX_FRAME_BYTES).await.unwrap();
        quic::open_up(&connection);
        write_frame(
            &mut orders,
            &Admission::Accepted { protocol: 1, grains: None, fixed_grains: brine_proto::Map::new() },
            MAX_FRAME_BYTES,
        )
        .await
        .unwrap();
        for _ in 0..2 {
            write_frame(&mut orders, &order, MAX_FRAME_BYTES).await.unwrap();
        }
        loop {
            let (mut replies, mut request) = connection.accept_bi().await.unwrap();
            let request: Request = read_frame(&mut request, MAX_FRAME_BYTES).await.unwrap();
            let ended = matches!(&request, Request::Report(report) if report.ending.is_some());
            write_frame(&mut replies, &Reply::Stored { events: 100, ended }, MAX_FRAME_BYTES).await.unwrap();
            if ended {
                read_frame::<Answer>(&mut answers, MAX_FRAME_BYTES).await.unwrap();
                return (connection, orders);
            }
        }
    };
    for _ in 0..2 {
        fleet.add_minion("m", "");
        let _open = runtime.block_on(tokio::time::timeout(PATIENCE, give_order())).unwrap();
        brine_tests::wait_until("the job to be confirmed", || fleet.exists("m/data/journal/done/20260101000000000000"));
        fleet.stop("m", "KILL");
    }
    assert_eq!(fleet.read("log"), "ran\n");
}

#[test]
fn a_request_over_a_limit_ends_only_its_own_stream() {
    let fleet = Fleet::of(&["honest"]);
    let peer = Peer::accepted(&fleet);
    let deep = [&frame::to_bytes(&map! {"pillar" => map! {"grains" => map! {"a" => 0}}})[..18], &[0x91; 10_000], &[0]]
        .concat();
    let wide = Request::Pillar(PillarQuery {
        jid: None,
        grains: map! {"a" => vec![Value::Null; 4_100_000]},
        pillarenv: None,
        overrides: Map::new(),
        ..PillarQuery::default()
    });
    for (bytes, cause) in [
        (u32::MAX.to_be_bytes().to_vec(), "over the limit"),
        (framed(b"\xc1 not a message"), "malformed"),
        (framed(&frame::to_bytes(&Order::Kill { jid: "20260101000000000000".parse().unwrap() })), "malformed"),
        (framed(&deep), "depth"),
        (framed(&frame::to_bytes(&wide)), "items"),
        (framed(&frame::to_bytes(&Request::Grains(vec![0; 2 << 20].into()))), "larger than"),
    ] {
        let refusal = peer.refusal_of(bytes);
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(matches!(peer.ask(&Request::Snapshot), Reply::Snapshot { .. }));
    fleet.run(&["honest", "test.ping"]).exits(0);
}

#[test]
fn it_cannot_stall_other_minions() {
    let fleet = Fleet::configured("pillar_commands: yes\npillar_timeout: 10m", &[]);
    let large = "x".repeat(8 << 20);
    fleet
        .write("pillar/top.sls", "base: {rogue: [slow], honest: [quick]}")
        .write(
            "pillar/slow.sls",
            &format!("a: {{{{ salt.cmd.shell('echo begun >> @ROOT@/rendering; {}') }}}}", gate("go")),
        )
        .write("pillar/quick.sls", "a: 1")
        .write("states/large", &large)
        .write(
            "states/a.sls",
            &(command("flood", "seq 100000", &[]) + "@ROOT@/copy: {file.managed: [source: salt://large]}"),
        );
    let peer = Peer::accepted(&fleet);
    peer.ask(&Request::Snapshot);
    let unfinished = [&(MAX_FRAME_BYTES as u32).to_be_bytes()[..], &vec![0; 1 << 20]].concat();
    let unread = framed(&frame::to_bytes(&Request::Fetch(vec![(Digest::of(large.as_bytes()), 0); 100])));
    let slow = framed(&frame::to_bytes(&pillar_of("rogue")));
    let _held: Vec<_> = [unfinished, unread, slow].into_iter().cycle().take(24).map(|bytes| peer.send(bytes)).collect();
    brine_tests::wait_until("its pillar to be rendering", || fleet.exists("rendering"));

    // From another address, more connections than the master greets at once, which never say who they are.
    let _within_runtime = peer.runtime.enter();
    let endpoint = quinn::Endpoint::client("127.255.0.1:0".parse().unwrap()).unwrap();
    for _ in 0..600 {
        let (endpoint, address) = (endpoint.clone(), fleet.address);
        peer.runtime.spawn(async move {
            let _silent =
                quic::connect(&endpoint, (address, brine_proto::wire::Transport::Udp), &Identity::generate(), None)
                    .await;
            std::future::pending::<()>().await;
        });
    }

    fleet.join("honest", "");
    let jid = fleet.submit(&["*", "state.apply", "a"]);
    fleet.await_status(&jid, "honest", "succeeded");
    assert_eq!(fleet.show(&jid, "rogue")["status"], "queued");
    assert_eq!(fleet.read("rendering"), "begun\n", "it has one render at a time");
    fleet.write("go", "");
}

#[test]
fn no_format_but_raw_lets_it_drive_the_terminal() {
    let (fleet, controls) = (Fleet::of(&[]), "\u{1b}[2J\u{9b}\u{7f}");
    let peer = Peer::accepted(&fleet);
    let jid = fleet.submit(&["rogue", "test.version"]);
    peer.ask(&report(&jid, controls));
    for format in ["highstate", "json", "jsonl", "yaml"] {
        fleet
            .master(&["jobs", "wait", &jid, "--out", format])
            .never_says("\u{1b}")
            .never_says("\u{9b}")
            .never_says("\u{7f}");
    }
    assert_eq!(fleet.wait(&jid).json()["rogue"], controls);
}
