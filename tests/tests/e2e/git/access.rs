//! Credentials for a remote on the web.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use brine_tests::{Fleet, MASTER};

use super::{Repository, TOP, said, saying, start};

const PASSWORD: &str = "it's $ecret\\/@";
/// `deploy` and the password, in Base64.
const LOGIN: &str = "Authorization: Basic ZGVwbG95Oml0J3MgJGVjcmV0XC9A";

/// Serves the files of a folder to whoever logs in, which is all that git's simpler protocol needs.
fn serve(folder: PathBuf) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or("/");
            let (status, body) = match std::fs::read(folder.join(&path[1..])) {
                _ if !head.iter().any(|line| line == LOGIN) => {
                    ("401 No\r\nWWW-Authenticate: Basic realm=git", Vec::new())
                }
                Ok(body) => ("200 OK", body),
                Err(_) => ("404 Missing", Vec::new()),
            };
            let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.into_bytes(), body].concat());
        }
    });
    address
}

#[test]
fn a_password_is_used_and_shown_nowhere() {
    let fleet = Fleet::unstarted();
    let repository = Repository::new(&fleet, "repo");
    repository.commit(&[TOP, ("say.sls", &saying("one"))]);
    repository.git("update-server-info");
    fleet.write("pillar/top.sls", "base: {'*': [all]}");
    let address = serve(fleet.path("repo"));
    let in_address = format!("['http://deploy:it%27s%20%24ecret%5C%2F%40@{address}/.git': [insecure_auth: true]]");
    fleet.write("pillar/all.sls", "keys: {{ opts.keys() | list | json }}");
    start(&fleet, &format!("gitfs_remotes: {in_address}"));
    assert_eq!(said(&fleet, &[]), "one");
    fleet.run(&["web1", "pillar.items", "unmask=True"]).exits(0).says("file_roots").never_says("gitfs");

    for (password, code) in [(PASSWORD, 0), ("a wrong $ecret", 1)] {
        let settings = format!("gitfs_user: deploy\ngitfs_password: {password:?}\ngitfs_insecure_auth: true");
        fleet.stop(MASTER, "TERM").never_says("ecret");
        fleet.configure(MASTER, &format!("{settings}\ngitfs_remotes: ['http://{address}/.git']")).start(MASTER);
        fleet.master(&["runner", "fileserver.update"]).exits(code).never_says("ecret");
    }
    fleet.master(&["runner", "fileserver.remotes"]).says("Authentication failed").never_says("ecret");
    fleet.master(&["jobs", "show", "last", "--out", "json"]).says(&address.to_string()).never_says("ecret");
    assert!(!fleet.stored().contains("$ecret") && !fleet.log(MASTER).contains("ecret"));
}
