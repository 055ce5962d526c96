//! Minions whose UDP does not get through.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use brine_tests::{Background, Fleet, LossyLink, MASTER, wait_until};
use serde_json::Value;

fn transport(fleet: &Fleet, id: &str) -> Value {
    let mut minion = fleet.master(&["minions", "--out", "json"]).json()[id].take();
    if minion["connected"] == true { minion["transport"].take() } else { Value::Null }
}

fn doctor(fleet: &Fleet, id: &str) -> brine_tests::Reply {
    Background::start(fleet.command("minion", id, &["doctor"])).finish()
}

#[test]
fn a_minion_falls_back_to_tcp_and_returns_to_udp_without_losing_a_job() {
    let fleet = Fleet::of(&[]);
    let link = LossyLink::with_tcp(fleet.address, 0.0, 1);
    link.set_udp_cut(true);
    fleet.join("a", &format!("master: {}", link.address));
    assert_eq!(transport(&fleet, "a"), "tcp");
    fleet.master(&["minions"]).says(" tcp ");
    doctor(&fleet, "a").exits(0).says("over TCP, since UDP does not get through");
    fleet.write_bytes("states/large", &(0..3_000_000_u32).map(|number| (number % 251) as u8).collect::<Vec<_>>());
    fleet.write("states/s.sls", "@ROOT@/copy: {file.managed: [source: 'salt://large']}");
    fleet.call("a", &["state.apply", "s"]).exits(0);
    assert_eq!(std::fs::read(fleet.path("copy")).unwrap(), std::fs::read(fleet.path("states/large")).unwrap());

    let jid = fleet.submit(&["a", "cmd.run", "until [ -e @ROOT@/go ]; do sleep 0.1; done; echo once >>@ROOT@/log"]);
    link.set_udp_cut(false);
    wait_until("UDP", || {
        fleet.run(&["a", "test.ping"]).exits(0);
        transport(&fleet, "a") == "udp"
    });
    link.set_udp_cut(true);
    wait_until("TCP again", || transport(&fleet, "a") == "tcp");
    fleet.write("go", "");
    fleet.wait(&jid).exits(0);
    assert_eq!(fleet.read("log"), "once\n");
    assert!(!fleet.log(MASTER).contains("second host"));
}

#[test]
fn over_tcp_keys_are_checked_and_rotated_as_over_udp() {
    let fleet = Fleet::configured("auto_accept: false", &[]);
    fleet.add_minion("a", "transport: tcp");
    fleet.await_log("a", "waiting for an operator");
    fleet.master(&["key", "accept", "a", "-y"]).exits(0);
    fleet.await_connected("a", true);
    fleet.stop("a", "TERM");
    fleet.master(&["key", "rotate"]).exits(0);
    fleet.start("a");
    fleet.await_log("a", "has rotated its key");
    fleet.await_connected("a", true);
    fleet.stop(MASTER, "KILL");
    fleet.start(MASTER);
    fleet.run(&["a", "test.ping"]).exits(0);
    assert_eq!(transport(&fleet, "a"), "tcp");

    let other = Fleet::of(&[]);
    fleet.configure("a", &format!("transport: tcp\nmaster: {}", other.address));
    doctor(&fleet, "a").exits(1).says("not the pinned one");
}

#[test]
fn a_stranger_on_tcp_is_dropped_and_a_minion_on_udp_alone_says_why_it_waits() {
    let fleet = Fleet::of(&["a"]);
    for bytes in [&b"PUT / HTTP/1.1\r\n\r\n"[..], b"G\0\0", b"\0\0", b""] {
        let mut stream = TcpStream::connect(fleet.address).unwrap();
        stream.set_read_timeout(Some(brine_tests::PATIENCE)).unwrap();
        stream.write_all(bytes).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
    // Only a cloud machine with an unused token is given the minion's program.
    for (path, status) in [("/".to_owned(), "404"), (format!("/minion/{}/x86_64", "0".repeat(64)), "403")] {
        let (mut stream, mut answer) = (TcpStream::connect(fleet.address).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.ends_with("\r\n\r\n"), "{answer}");
    }
    assert_eq!(transport(&fleet, "a"), "udp");
    let link = LossyLink::with_tcp(fleet.address, 0.0, 1);
    link.set_udp_cut(true);
    fleet.define_minion("b", &format!("transport: udp\nmaster: {}", link.address));
    doctor(&fleet, "b").exits(1).says("no answer from UDP");
}

#[test]
fn the_proxy_carries_tcp_and_resolves_the_name() {
    let fleet = Fleet::of(&[]);
    let (proxy, master, (heads, seen)) = (TcpListener::bind("127.0.0.1:0").unwrap(), fleet.address, mpsc::channel());
    let port = proxy.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in proxy.incoming().flatten().take(8) {
            let head: Vec<_> =
                BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let _ = heads.send(head);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(master).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    // The resolver refuses a name with a label this long, without asking anybody.
    let name = format!("{}.invalid", "m".repeat(64));
    fleet.join(
        "a",
        &format!("master: {name}\nproxy_host: 127.0.0.1\nproxy_port: {port}\nproxy_username: u\nproxy_password: p"),
    );
    let head = seen.recv().unwrap();
    assert_eq!(head[0], format!("CONNECT {name}:4507 HTTP/1.1"));
    assert!(head.contains(&"Proxy-Authorization: Basic dTpw".to_owned()), "{head:?}");
    fleet.run(&["a", "test.ping"]).exits(0);
    doctor(&fleet, "a").exits(0).says("so the proxy must");
}
