use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use brine_tests::{Fleet, MASTER, wait_until};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use serde_json::Value;

/// An HTTP server that answers with `status`, and keeps the head and body of what it accepted.
pub(crate) struct Sink {
    pub(crate) url: String,
    status: Arc<Mutex<u16>>,
    accepted: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Sink {
    pub(crate) fn start(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sink = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            status: Arc::new(status.into()),
            accepted: Arc::default(),
        };
        let (status, accepted) = (sink.status.clone(), sink.accepted.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let head: Vec<String> =
                    (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
                let Ok(body) = serde_json::from_reader(reader.take(length.unwrap_or(0))) else { continue };
                let status = *status.lock().unwrap();
                accepted.lock().unwrap().extend((status == 200).then(|| (head.join("\n"), body)));
                // The status is the answer, although the body breaks off.
                let _ = write!(&stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 9\r\n\r\nok");
            }
        });
        sink
    }

    pub(crate) fn await_requests(&self, count: usize) -> Vec<(String, Value)> {
        wait_until("the deliveries", || self.accepted.lock().unwrap().len() >= count);
        self.accepted.lock().unwrap().clone()
    }
}

#[test]
fn each_sink_gets_every_return_in_order_though_one_is_down_and_one_is_dead() {
    let (webhook, collector, dead) = (Sink::start(503), Sink::start(200), TcpListener::bind("127.0.0.1:0").unwrap());
    let settings = format!(
        "returners:\n- file: returns.jsonl\n- {{webhook: '{}/hook', headers: {{X-Token: abc}}}}\n- otlp: {}\n- webhook: http://{}/",
        webhook.url,
        collector.url,
        dead.local_addr().unwrap()
    );
    let fleet = Fleet::configured(&settings, &["m"]);
    fleet.write("states/app.sls", "good: test.nop\nbad: test.fail_without_changes\n");
    fleet.run(&["m", "state.apply", "app"]).exits(1);
    fleet.run(&["m", "test.echo", "second"]).exits(0);

    wait_until("the file", || fleet.read("master/returns.jsonl").matches('\n').count() == 2);
    let lines: Vec<Value> =
        fleet.read("master/returns.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        [&lines[0]["status"], &lines[1]["return"], &lines[1]["function"], &lines[1]["minion"]],
        ["failed", "second", "test.echo", "m"]
    );

    let (head, body) = collector.await_requests(2).swap_remove(0);
    assert!(head.starts_with("POST /v1/traces "), "{head}");
    let request: ExportTraceServiceRequest = serde_json::from_value(body).unwrap();
    let spans = &request.resource_spans[0].scope_spans[0].spans;
    let seen: Vec<_> = spans
        .iter()
        .map(|span| (span.name.as_str(), span.status.as_ref().unwrap().code, span.parent_span_id == spans[0].span_id))
        .collect();
    assert_eq!(seen, [("state.apply", 2, false), ("good", 1, true), ("bad", 2, true)]);
    assert!(spans[0].trace_id.len() == 16 && spans[0].start_time_unix_nano < spans[1].start_time_unix_nano);

    fleet.await_log(MASTER, "HTTP status 503");
    fleet.stop(MASTER, "KILL");
    *webhook.status.lock().unwrap() = 200;
    fleet.start(MASTER);
    let (heads, bodies): (Vec<_>, Vec<_>) = webhook.await_requests(2).into_iter().unzip();
    assert_eq!(bodies, lines);
    assert!(heads[0].contains("x-token: abc"), "{heads:?}");
}

#[test]
fn a_returner_that_cannot_work_stops_the_master_from_starting() {
    let fleet = Fleet::unstarted();
    for (entry, cause) in [
        ("{file: a, otlp: b}", "exactly one of"),
        ("{webhook: 'ftp://x'}", "http://"),
        ("{file: a}, {file: a}", "twice"),
    ] {
        fleet.configure(MASTER, &format!("returners: [{entry}]")).master(&["serve"]).exits(2).says(cause);
    }
}

#[test]
fn a_job_is_kept_past_both_limits_until_a_sink_that_is_down_has_had_it() {
    let webhook = Sink::start(200);
    let settings = format!("returners: [webhook: '{}']\nkeep_jobs: 1s\nmax_store_size: 1", webhook.url);
    let fleet = Fleet::configured(&settings, &["m"]);
    let is_kept = |jid: &str| fleet.master(&["jobs", "show", jid]).code == Some(0);
    let delivered = fleet.submit(&["m", "test.echo", "first"]);
    webhook.await_requests(1);
    *webhook.status.lock().unwrap() = 503;
    let undelivered = fleet.submit(&["m", "test.echo", "second"]);
    wait_until("the delivered job to go", || !is_kept(&delivered));
    // The sixth try comes after the job has grown old enough, and housekeeping has run again.
    wait_until("several tries", || fleet.log(MASTER).matches("HTTP status 503").count() >= 6);
    assert!(is_kept(&undelivered));

    *webhook.status.lock().unwrap() = 200;
    fleet.stop(MASTER, "TERM");
    fleet.start(MASTER);
    assert_eq!(webhook.await_requests(2)[1].1["return"], "second");
    wait_until("that job to go too", || !is_kept(&undelivered));
}
