//! The store's own promises. Like every test with a store, these run on SQLite, and on PostgreSQL when that is asked for.

use std::collections::BTreeSet;
use std::ops::Deref;

use brine_core::jobs::Policy;
use brine_master_api::{AuditFilter, JobFilter, JoinTokenInfo, Scope, Token, Verdict};
use brine_pki::{KeyState, PublicKey};
use brine_proto::job::{Ending, Event, Exit, JobSpec, Rollout, StateResult, Status, Transit};
use brine_proto::target::TargetKind;
use brine_proto::{Arguments, Digest, JobId, Map, MinionId, glob};
use brine_store::tables::audit::AuditWrite;
use brine_store::tables::cluster::{ClusterWrite, SealedKey};
use brine_store::tables::feed::{FeedEvent, FeedWrite, SENT_EVENTS_KEPT};
use brine_store::tables::jobs::{JobWrite, NewJob, Report, TargetStatus};
use brine_store::tables::trust::TrustWrite;
use brine_store::{Address, Change, Clock, Fault, Receipt, Store, Write, Writer};
use brine_tests::{Fleet, MASTER, Scratch, postgres};

struct Opened {
    store: Store,
    scratch: Scratch,
    url: Option<String>,
}

impl Deref for Opened {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

fn open(scratch: &Scratch, url: Option<&str>) -> Store {
    match url {
        Some(url) => Store::postgres(&Address::parse(url, scratch.root()).unwrap(), Clock::system(), &Policy),
        None => Store::sqlite(&scratch.path("store.sqlite"), Clock::system(), &Policy),
    }
    .unwrap()
}

impl Opened {
    fn new() -> Self {
        let (scratch, url) = (Scratch::new(), postgres::shared_store());
        let store = open(&scratch, url.as_deref());
        store.join("test").unwrap();
        Self { store, scratch, url }
    }

    #[track_caller]
    fn write(&self, writes: &[Write]) -> Receipt {
        self.commit(&[writes]).unwrap().receipts.remove(0).unwrap()
    }

    /// Whether each of these submissions to one commit is stored.
    fn accepts(&self, submissions: &[&[Write]]) -> Vec<bool> {
        let receipts = self.commit(submissions).unwrap().receipts.into_iter();
        receipts.map(|receipt| receipt.inspect_err(|error| assert_eq!(error.fault, Fault::Conflict)).is_ok()).collect()
    }

    fn events(&self) -> Vec<FeedEvent> {
        self.feed(0, 10_000).unwrap().into_iter().map(|entry| entry.event).collect()
    }
}

fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}

fn jid(number: u32) -> JobId {
    format!("{number:020}").parse().unwrap()
}

fn job(number: u32, function: &str, status: Status, minions: &[&str]) -> Write {
    let spec = JobSpec {
        jid: jid(number),
        function: function.to_owned(),
        arguments: Arguments::default(),
        target: "*".to_owned(),
        target_kind: TargetKind::Glob,
        user: "root".to_owned(),
        created_us: number.into(),
        time_limit_us: None,
        offline_ttl_us: None,
        snapshot: None,
        pillar_snapshot: None,
        remotes: Vec::new(),
        over_ssh: false,
        by_minion: false,
        is_excerpt: false,
        rollout: Rollout::default(),
        parent: None,
        retry_of: None,
        plan: None,
        cause: None,
        excused: Vec::new(),
    };
    let targets = minions.iter().map(|minion| (id(minion), TargetStatus::open(status))).collect();
    JobWrite::Create(Box::new(NewJob { spec, sealed: Some(vec![1]), targets, follow: false })).into()
}

fn report(number: u32, minion: &str, first: u64, results: &[Option<bool>], status: Option<Status>) -> Write {
    let events = results.iter().map(|&result| Event::State(Box::new(StateResult { result, ..StateResult::default() })));
    let ending = status.map(|status| Box::new((Ending { status, ..Ending::default() }, Transit::default())));
    JobWrite::Report {
        jid: jid(number),
        minion: id(minion),
        report: Report { first, events: events.collect(), ending },
    }
    .into()
}

fn set_status(number: u32, minion: &str, status: Status, open: bool) -> Write {
    JobWrite::SetStatus { jid: jid(number), minion: id(minion), status: TargetStatus { status, reason: None, open } }
        .into()
}

#[test]
fn a_result_is_stored_once_whatever_the_order_and_grouping_of_its_reports() {
    let (yes, done) = (Some(true), Some(Status::Succeeded));
    let store = Opened::new();
    for (number, grouped) in [(1, false), (2, true)] {
        let writes = [
            job(number, "state.sls", Status::Queued, &["a"]),
            report(number, "a", 0, &[yes, yes], None),
            report(number, "a", 3, &[yes], done),
            report(number, "a", 1, &[yes, yes], None),
            report(number, "stranger", 0, &[yes], None),
            report(number, "a", 3, &[yes], done),
            report(number, "a", 4, &[yes], Some(Status::Failed)),
            set_status(number, "a", Status::Lost, true),
        ];
        let submissions: Vec<&[Write]> = writes.chunks(1).collect();
        let commits = submissions.chunks(if grouped { writes.len() } else { 1 });
        let receipts = commits.flat_map(|group| store.commit(group).unwrap().receipts).map(Result::unwrap);
        let receipts: Vec<_> = receipts.map(|receipt| (receipt.events, receipt.ended)).collect();
        assert_eq!(receipts[1..7], [(2, false), (2, false), (3, false), (0, true), (4, true), (4, true)]);
        let (_, stored) = store.records(&jid(number), &[id("a"), id("stranger")]).unwrap().remove(0);
        assert_eq!((stored.record.states.len(), stored.record.status, stored.ended), (4, Status::Succeeded, true));
        assert_eq!(store.sealed(&jid(number)).unwrap(), None);
    }
    let one = [
        FeedEvent::JobSubmitted,
        FeedEvent::MinionEnded { status: Status::Succeeded },
        FeedEvent::JobEnded { exit: Exit::Success },
    ];
    assert_eq!(store.events(), [one.clone(), one].concat());
}

#[test]
fn a_lost_minion_is_told_of_once_and_its_job_stays_open_until_it_is_deleted() {
    let store = Opened::new();
    let empty = store.size().unwrap();
    store.write(&[
        job(1, "cmd.run", Status::Queued, &["a", "b"]),
        report(1, "b", 0, &[Some(true); 5000], Some(Status::Failed)),
    ]);
    assert!(store.oldest_idle_jobs(9).unwrap().is_empty());
    (0..2).for_each(|_| assert!(!store.write(&[set_status(1, "a", Status::Lost, true)]).ended));
    assert_eq!(store.events()[2..], [FeedEvent::MinionLost, FeedEvent::JobEnded { exit: Exit::Failure }]);
    assert_eq!(store.oldest_idle_jobs(9).unwrap().into_iter().map(|job| job.spec.jid).collect::<Vec<_>>(), [jid(1)]);

    let open = open(&store.scratch, store.url.as_deref()).join("next").unwrap().open_jobs.remove(0);
    assert_eq!((open.sealed, open.targets.len(), open.targets[0].status), (Some(vec![1]), 1, Status::Lost));
    assert!(store.size().unwrap() > empty + 100_000);
    store.write(&[JobWrite::Delete { jid: jid(1) }.into()]);
    assert!(store.size().unwrap() < empty + 10_000);
    assert_eq!((store.events(), store.feed_end().unwrap()), (vec![], 4));
    assert!(store.write(&[report(1, "a", 0, &[], None)]).ended);
}

#[test]
fn only_a_waiting_minion_that_was_not_killed_gets_its_turn() {
    let store = Opened::new();
    store.write(&[
        job(1, "cmd.run", Status::Waiting, &["a", "b", "c"]),
        JobWrite::RequestKill { jid: jid(1), minion: id("b") }.into(),
    ]);
    let releases =
        ["a", "a", "b"].map(|minion| JobWrite::Release { jid: jid(1), minion: id(minion), age_us: 7 }.into());
    let changes = store.commit(&[&releases]).unwrap().entries.remove(0).changes;
    assert!(
        matches!(&changes[..], [Change::Released(_, minions), Change::Stamped(_)] if *minions == [id("a")]),
        "{changes:?}"
    );
    let turns: Vec<_> =
        store.progress(&jid(1)).unwrap().iter().map(|turn| (turn.status, turn.released, turn.kill_requested)).collect();
    assert_eq!(turns, [(Status::Queued, true, false), (Status::Waiting, false, true), (Status::Waiting, false, false)]);
}

#[test]
fn of_two_writes_on_one_condition_the_second_leaves_nothing_behind() {
    let (store, digest) = (Opened::new(), Digest::of(b"x"));
    let join_token = JoinTokenInfo {
        digest,
        ids: "*".to_owned(),
        uses_left: 1,
        expires_us: 9,
        creator: String::new(),
        grains: brine_proto::Map::new(),
    };
    store.write(&[TrustWrite::AddJoinToken(Box::new(join_token)).into()]);
    let token = |created_us| {
        let token = Token {
            name: "ci".to_owned(),
            scope: Scope::EVERYTHING,
            creator: String::new(),
            created_us,
            expires_us: 9,
        };
        Write::from(TrustWrite::AddToken { hash: Digest::of(&[created_us as u8]), token: Box::new(token) })
    };
    let contenders = |number: u8| {
        let key = TrustWrite::Key { minion: id("a"), key: PublicKey([number; 32]), state: Some(KeyState::Accepted) };
        [
            vec![key.into(), TrustWrite::ExpectKeys { minion: id("a"), keys: Vec::new() }.into()],
            vec![TrustWrite::SpendJoinToken { digest }.into()],
            vec![token(number.into())],
            vec![job(1, "test.ping", Status::Queued, &["a"])],
            vec![JobWrite::IdempotencyKey { key: digest, request: digest, jid: jid(number.into()) }.into()],
            vec![
                ClusterWrite::MasterKey {
                    old: None,
                    new: SealedKey { fingerprint: number.to_string(), sealed: Vec::new() },
                }
                .into(),
            ],
        ]
        .map(|writes| {
            [Write::Audit(AuditWrite::record(&number.to_string(), "", ""))]
                .into_iter()
                .chain(writes)
                .collect::<Vec<_>>()
        })
    };
    for ((first, second), third) in contenders(1).iter().zip(&contenders(2)).zip(&contenders(3)) {
        assert_eq!(
            [store.accepts(&[first, second]), store.accepts(&[third])].concat(),
            [true, false, false],
            "{first:?}"
        );
    }
    let audit = store.audit(&AuditFilter { user: None, since_us: None, limit: 99 }).unwrap();
    assert_eq!(audit.iter().map(|entry| entry.user.as_str()).collect::<String>(), "111111");
    assert_eq!(store.accepts(&[&[token(9)]]), [true], "an expired token gives up its name");
}

#[test]
fn a_late_result_of_an_older_highstate_does_not_replace_a_newer_one() {
    let store = Opened::new();
    (1..=3).for_each(|number| assert!(!store.write(&[job(number, "state.apply", Status::Queued, &["a"])]).ended));
    let ends = [(1, Some(true)), (3, None), (2, Some(true))];
    store.write(&ends.map(|(number, result)| report(number, "a", 0, &[result], Some(Status::Succeeded))));
    let (_, latest) = store.convergence().unwrap().remove(0);
    assert_eq!((latest.jid, latest.verdict, latest.converged_us.is_some()), (jid(3), Verdict::Drifted, true));
    assert_eq!(store.last_runs().unwrap()[0].1.jid, jid(3));
}

#[test]
fn patterns_and_order_are_those_of_the_rest_of_brine() {
    let store = Opened::new();
    let names = ["A", "_x", "a", "a+b", "a-b", "a.b", "a@b", "aXb", "a_b", "ab", "b"];
    (1..)
        .zip(names)
        .for_each(|(number, name)| assert!(!store.write(&[job(number, "test.ping", Status::Queued, &[name])]).ended));
    let mut random = fastrand::Rng::with_seed(11);
    let pieces = [
        "a", "b", "A", "*", "?", "[", "]", "[!", "-", "^", ".", "_", "%", "\\", "+", "(", "[a-b]", "[b-a]", "[+-.]",
        "'", "\0",
    ];
    let mut matched = 0;
    for _ in 0..1500 {
        let pattern: String = (0..random.usize(1..5)).map(|_| random.choice(pieces).unwrap()).collect();
        let found =
            store.jobs(&JobFilter { minion: Some(pattern.clone()), limit: 99, ..JobFilter::default() }).unwrap();
        let found: Vec<_> = found.iter().rev().map(|job| names[job.spec.created_us as usize - 1]).collect();
        assert_eq!(
            found,
            names.into_iter().filter(|name| glob::matches(&pattern, name)).collect::<Vec<_>>(),
            "{pattern:?}"
        );
        matched += found.len();
    }
    assert!(matched > 100);
    store.write(&[job(99, "test.ping", Status::Queued, &["b", "a-b", "ab", "A", "_x"])]);
    assert_eq!(store.targets(&jid(99)).unwrap(), ["A", "_x", "a-b", "ab", "b"].map(id));
}

#[test]
fn any_text_can_be_stored_and_a_talkative_minion_keeps_only_its_latest_events() {
    let store = Opened::new();
    store.write(&[Write::Audit(AuditWrite::record("o'; --", "?1 $1", "nul \0 é"))]);
    let entry =
        store.audit(&AuditFilter { user: Some("o'; --".to_owned()), since_us: None, limit: 9 }).unwrap().remove(0);
    assert_eq!([entry.action, entry.subject], ["?1 $1", "nul \u{fffd} é"]);

    let sent = |minion, tag: u32| {
        Write::Feed(FeedWrite::Append {
            minion: id(minion),
            event: FeedEvent::Sent { chain: Vec::new(), tag: tag.to_string(), data: Map::new() },
        })
    };
    store.write(&[sent("quiet", 0)]);
    store.write(&(0..SENT_EVENTS_KEPT + 5).map(|tag| sent("loud", tag)).collect::<Vec<_>>());
    let positions: Vec<_> = store.feed(0, 3).unwrap().iter().map(|entry| entry.position).collect();
    assert_eq!(positions, [1, 7, 8]);
}

#[tokio::test]
async fn a_full_queue_refuses_writes_and_takes_them_again_once_it_has_drained() {
    let scratch = Scratch::new();
    let (writer, committer) = Writer::new(open(&scratch, None).into());
    let queued: Vec<_> = (0..Writer::LONGEST_QUEUE).map(|_| writer.write(Vec::new())).collect();
    assert_eq!(writer.write(Vec::new()).await.unwrap_err().fault, Fault::Overloaded);
    assert_eq!(writer.backlog(), Writer::LONGEST_QUEUE);

    tokio::spawn(committer.run_in_task(drop));
    for write in queued {
        write.await.unwrap();
    }
    writer.write(Vec::new()).await.unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_migrations_of_both_databases_give_the_same_columns_and_indexes() {
    let (scratch, url) = (Scratch::new(), postgres::shared_store().unwrap());
    drop([open(&scratch, None), open(&scratch, Some(&url))]);
    // Text must sort by bytes, as it does in SQLite. PostgreSQL keeps the format in a table, and SQLite in a pragma.
    let in_postgres = postgres::sql(
        &url,
        "SELECT table_name || '.' || column_name || ' ' || is_nullable || ' ' || CASE
                WHEN data_type = 'bigint' THEN 'INTEGER'
                WHEN data_type = 'bytea' THEN 'BLOB'
                WHEN data_type = 'text' AND collation_name = 'C' THEN 'TEXT'
                ELSE data_type END
         FROM information_schema.columns WHERE table_schema = current_schema() AND table_name <> 'format'
         UNION ALL
         SELECT tablename || ' ' || indexname FROM pg_indexes
         WHERE schemaname = current_schema() AND indexname NOT IN (SELECT conname FROM pg_constraint)",
    );
    let sqlite = rusqlite::Connection::open(scratch.path("store.sqlite")).unwrap();
    let mut in_sqlite = sqlite
        .prepare(
            "SELECT t.name || '.' || c.name || iif(c.\"notnull\" OR c.pk, ' NO ', ' YES ') || c.type
             FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'
             UNION ALL
             SELECT tbl_name || ' ' || name FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL",
        )
        .unwrap();
    let in_sqlite: BTreeSet<String> = in_sqlite.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    let in_postgres: BTreeSet<String> = in_postgres.lines().map(str::to_owned).collect();
    assert!(in_sqlite.contains("jobs.jid NO TEXT") && in_sqlite.contains("jobs jobs_by_time"), "{in_sqlite:?}");
    assert_eq!(in_sqlite.symmetric_difference(&in_postgres).collect::<Vec<_>>(), Vec::<&String>::new());
}

#[test]
fn a_backup_taken_while_jobs_are_stored_can_be_served() {
    let fleet = Fleet::on_sqlite(&["a"]);
    let first = fleet.submit(&["a", "test.echo", "kept"]);
    fleet.wait(&first).exits(0);
    let busy: Vec<_> = (0..8).map(|_| fleet.start_master_command(&["run", "a", "test.ping"])).collect();
    fleet.master(&["store", "backup", "copy.sqlite"]).exits(0).says("Wrote and checked");
    busy.into_iter().for_each(|run| drop(run.finish().exits(0)));
    fleet.master(&["store", "backup", "copy.sqlite"]).exits(2).says("exists");
    fleet.master(&["store", "backup", "no/folder"]).exits(2).says("cannot write no/folder");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fleet.path("copy.sqlite").metadata().unwrap()) & 0o777, 0o600);

    fleet.stop(MASTER, "KILL");
    for leftover in ["wal", "shm"] {
        std::fs::remove_file(fleet.path(&format!("master/data/store.sqlite-{leftover}"))).unwrap();
    }
    std::fs::rename(fleet.path("copy.sqlite"), fleet.path("master/data/store.sqlite")).unwrap();
    fleet.start(MASTER);
    assert_eq!(fleet.show(&first, "a")["return"], "kept");
}
