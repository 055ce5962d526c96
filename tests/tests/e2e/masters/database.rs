//! Setting up the database, reaching it, and moving into it.

use std::process::Command;

use brine_tests::{Background, MASTER, signal, wait_for, wait_until};

use super::{Cluster, MASTERS};

#[test]
#[ignore = "needs PostgreSQL"]
fn masters_that_start_together_migrate_once_and_a_newer_store_is_refused_untouched() {
    let cluster = Cluster::unstarted("");
    // They all wait for the database, and so reach it at the same moment.
    cluster.database.crash();
    MASTERS.iter().for_each(|master| cluster.start_as(master, cluster.command(MASTER, master, &["serve"])));
    MASTERS.iter().for_each(|master| cluster.await_log(master, "waiting for it"));
    cluster.database.start();
    MASTERS.iter().for_each(|master| cluster.await_master(master));
    assert_eq!(cluster.database.sql("SELECT (SELECT count(*) FROM head), (SELECT count(*) FROM members)"), "1|3");

    cluster.stop("master3", "TERM");
    cluster.database.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0");
    cluster.configure("master3", &format!("store: {}?dbname=latin", cluster.database.url()));
    cluster.at("master3", &["serve"]).exits(2).says("its encoding is LATIN1");
    cluster.configure("master3", "");
    std::fs::remove_dir_all(cluster.path("master3/data/pki")).unwrap();
    cluster.at("master3", &["serve"]).exits(2).says("replace it with a copy of theirs");

    cluster.stop("master2", "TERM");
    cluster.database.sql("UPDATE format SET version = 9999");
    cluster.await_log(MASTER, "this one knows 2; starting afresh");
    cluster.stop(MASTER, "CONT").exits(2);
    let dump = || {
        let dumped = cluster.database.run("pg_dump", &[&cluster.database.url()]).text();
        dumped.lines().filter(|line| !line.contains("restrict ")).collect::<String>()
    };
    let before = dump();
    cluster.at("master2", &["serve"]).exits(2).says("format 9999, from a newer release");
    assert!(dump() == before);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_takes_connections_and_says_nothing_is_passed_over() {
    let cluster = Cluster::unstarted("");
    let silent = std::net::TcpListener::bind((cluster.address.ip(), 0)).unwrap();
    let both = cluster.database.url().replace('@', &format!("@{},", silent.local_addr().unwrap()));
    cluster.configure(MASTER, &format!("store: {both}")).start(MASTER);
    cluster.master(&["key", "token"]).exits(0);
    assert_eq!(cluster.database.sql("SELECT count(*) FROM invitations"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_master_waits_for_a_restore_to_finish() {
    let cluster = Cluster::spread("", &["a"]);
    let jid = cluster.submit(&["a", "test.echo", "kept"]);
    cluster.wait(&jid).exits(0);
    MASTERS.iter().for_each(|master| drop(cluster.stop(master, "TERM")));
    let (database, url) = (&cluster.database, cluster.database.url());
    database.run("pg_dump", &["--format=custom", "--file=dump", &url]);
    database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    database.run("pg_restore", &["--section=pre-data", "--section=data", "--dbname", &url, "dump"]);
    cluster.start_as(MASTER, cluster.command(MASTER, MASTER, &["serve"]));
    cluster.await_log(MASTER, "a restore of it has not finished; waiting");
    database.run("pg_restore", &["--section=post-data", "--single-transaction", "--dbname", &url, "dump"]);
    cluster.await_master(MASTER);
    cluster.wait(&jid).exits(0).says("kept");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_master_starts_afresh_when_the_database_has_gone_back() {
    let cluster = Cluster::spread("", &["a", "b"]);
    cluster.run(&["*", "test.ping"]).exits(0);
    signal(cluster.pid("master2"), "STOP");
    cluster.database.sql("UPDATE head SET changes = changes - 1, tag = 0; TRUNCATE changes");
    signal(cluster.pid("master2"), "CONT");
    MASTERS.iter().for_each(|master| cluster.await_log(master, "starting afresh"));
    wait_until("the fleet to answer", || cluster.run(&["*", "test.ping"]).code == Some(0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_missing_standby_is_named_rather_than_waited_for() {
    let cluster = Cluster::spread("", &["a"]);
    let await_standby = |names: &str| {
        cluster.database.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'"));
        cluster.database.sql("SELECT pg_reload_conf()");
        // Otherwise a job could be stored before the setting holds. It is the checkpointer that puts it into effect.
        wait_until("the setting", || cluster.database.sql("SHOW synchronous_standby_names").trim() == names);
        cluster.database.sql("CHECKPOINT");
    };
    // If another write is the first to be held up, the job is refused before it is written. So that takes a new try.
    wait_until("a job to be held up", || {
        await_standby("");
        wait_until("a job to run", || cluster.run(&["a", "test.ping"]).code == Some(0));
        await_standby("absent");
        cluster.run(&["a", "test.ping"]).stderr.contains("may have been stored")
    });
    wait_until("the other to say why", || cluster.log("master2").contains("synchronous standby"));
    wait_until("the other to refuse jobs", || {
        let reply = cluster.at("master2", &["run", "a", "test.ping"]).exits(4);
        reply.stderr.contains("waiting for a synchronous standby; the job was not started")
    });
    await_standby("");
    wait_until("jobs to start again", || cluster.run(&["a", "test.ping"]).code == Some(0));
    assert!(MASTERS.iter().all(|master| !cluster.log(master).contains("afresh")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stalled_connection_does_not_keep_a_revocation_from_its_master() {
    let cluster = Cluster::spread("", &["a", "b"]);
    let member =
        format!("SELECT 'brine-master ' || member FROM members WHERE name = '{}'", cluster.address_of("master2"));
    let pooled = format!(
        "SELECT pid FROM pg_stat_activity WHERE application_name = ({member}) AND query = 'COMMIT' AND state = 'idle'"
    );
    let stalled =
        wait_for("its pool to be idle", || Some(cluster.database.sql(&pooled)).filter(|pids| !pids.is_empty()));
    let tell = |name| stalled.lines().for_each(|pid| signal(pid.parse().unwrap(), name));
    tell("STOP");
    cluster.master(&["key", "reject", "b", "-y"]).exits(0);
    cluster.await_log("b", "rejected");
    tell("CONT");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_home_made_certificate_is_accepted_where_libpq_accepts_it() {
    let cluster = Cluster::unstarted("");
    let (ip, database) = (cluster.address.ip(), &cluster.database);
    // Signed without extensions, each has only a common name and, before OpenSSL 3.2, is of X.509 version 1.
    let script = format!(
        "new='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         openssl req -x509 $new -subj /CN=authority -keyout ca.key -out ca.pem
         for name in db.invalid {ip}; do
             openssl req $new -subj /CN=$name -keyout $name.key | openssl x509 -req -CA ca.pem -CAkey ca.key -out $name.pem
         done"
    );
    let mut shell = cluster.own(Command::new("sh"));
    shell.args(["-ec", &script]);
    Background::start(shell).finish().exits(0);
    database.sql("ALTER SYSTEM SET ssl = on");
    let names = ["db.invalid".to_owned(), ip.to_string()];
    for (name, other) in [(&names[0], &names[1]), (&names[1], &names[0])] {
        database.write("server.crt", &cluster.read(&format!("{name}.pem")));
        database.write("server.key", &cluster.read(&format!("{name}.key")));
        database.crash();
        database.start();
        let url =
            |host: &str, mode: &str| format!("postgres://brine@{host}:15432/postgres?hostaddr={ip}&sslmode={mode}");
        let checked = cluster.expand("verify-full&sslrootcert=@ROOT@/ca.pem");
        for url in [url(name, &checked), url(other, "require")] {
            brine_tests::postgres::sql(&url, "SELECT 1");
            cluster.configure(MASTER, &format!("store: {url}")).start(MASTER);
            cluster.stop(MASTER, "TERM");
        }
        cluster.configure(MASTER, &format!("store: {}", url(other, &checked)));
        cluster.master(&["serve"]).exits(2).says("mismatch");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_database_must_prove_its_name_and_the_password_is_never_shown() {
    let cluster = Cluster::unstarted("");
    let (ip, database) = (cluster.address.ip(), &cluster.database);
    let openssl = |arguments: &str| {
        let mut command = cluster.own(Command::new("openssl"));
        command
            .args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(' '))
            .args(arguments.split(' '));
        Background::start(command).finish().exits(0);
    };
    openssl("-subj /CN=authority -keyout ca.key -out ca.pem");
    openssl("-subj /CN=stranger -keyout stranger.key -out stranger.pem");
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    openssl(&format!("-subj /CN=db -keyout db.key -out db.pem {signed} -addext subjectAltName=IP:{ip}"));
    openssl(&format!("-subj /CN=app -keyout app.key -out app.pem {signed}"));
    for (file, from) in [("server.crt", "db.pem"), ("server.key", "db.key"), ("root.crt", "ca.pem")] {
        database.write(file, &cluster.read(from));
    }
    database.write(
        "pg_hba.conf",
        "local all all trust\nhostssl all app 127.0.0.0/8 scram-sha-256 clientcert=verify-full\n",
    );
    for statement in [
        "CREATE ROLE app LOGIN PASSWORD 'hunter2/@'",
        "CREATE DATABASE app OWNER app",
        "ALTER SYSTEM SET ssl = on",
        "ALTER SYSTEM SET ssl_ca_file = 'root.crt'",
    ] {
        database.sql(statement);
    }
    database.crash();
    database.start();

    let configure = |password: &str, host: &str, options: &str| {
        let identity = "sslcert=../app.pem&sslkey=../app.key";
        cluster.configure(MASTER, &format!("store: postgres://app:{password}@{host}:15432/app?{identity}&{options}"));
    };
    let (host, by_other_name) = (ip.to_string(), format!("hostaddr={ip}&sslrootcert=../ca.pem"));
    for (password, host, options, complaint) in [
        ("hunter2%2F%40", &*host, "sslrootcert=../stranger.pem", "certificate verify failed"),
        ("hunter2%2F%40", "db.invalid", &*by_other_name, "hostname mismatch"),
        ("hunter2%2F%40", &*host, "sslmode=disable", "no encryption"),
        ("hunter2", &*host, "sslrootcert=../ca.pem", "password authentication failed"),
        ("hunter2", &*host, "sslmode=maybe", "`sslmode` is one of"),
    ] {
        configure(password, host, options);
        cluster.master(&["serve"]).exits(2).says(complaint).never_says("hunter2");
    }
    configure("hunter2%2F%40", "db.invalid", &format!("{by_other_name}&sslmode=verify-ca"));
    cluster.start(MASTER);
    cluster.stop(MASTER, "TERM");
    configure("hunter2%2F%40", &host, "sslrootcert=../ca.pem");
    cluster.start(MASTER);
    cluster.join("a", "");
    cluster.write("pillar/top.sls", "base: {'*': [all]}\n").write("pillar/all.sls", "opts: {{ opts | json }}\n");
    cluster.call("a", &["pillar.items"]).exits(0).says("file_roots").never_says("hunter2");
    cluster.master(&["check-config"]).exits(0).never_says("hunter2");
    cluster.stop(MASTER, "TERM").never_says("hunter2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_moves_from_sqlite_with_its_jobs_under_way() {
    let cluster = Cluster::unstarted("");
    let shared = cluster.read("master/master.yaml");
    cluster.write("master/master.yaml", &shared.replace("store:", "#"));
    cluster.start(MASTER);
    ["web1", "web2"].iter().for_each(|minion| cluster.join(minion, &cluster.knowing(&MASTERS[..2])));
    cluster.write_gated("app");
    cluster.run(&["*", "mine.send", "test.echo", "kept"]).exits(0);
    cluster.master(&["token", "create", "ci"]).exits(0);
    let views = |master| {
        [&["jobs", "show", "last"][..], &["token", "list"], &["key", "list"]]
            .map(|view| cluster.ask(master, view).exits(0).json())
    };
    let (earlier, audit) = (views(MASTER), cluster.ask(MASTER, &["audit"]).json());
    let first = earlier[0]["jid"].as_str().unwrap();
    let jid = cluster.submit(&["*", "state.sls", "app", "pillar={a: b}", "--batch", "1"]);
    cluster.await_logged("app-web1");

    cluster.master(&["store", "copy"]).exits(2).says("set `store: postgres://");
    cluster.write("master/master.yaml", &shared);
    cluster.master(&["store", "copy"]).exits(2).says("stop it first");
    cluster.stop(MASTER, "KILL");
    cluster.start("master3");
    cluster.stop("master3", "TERM");
    cluster.master(&["serve"]).exits(2).says("`master store copy`");
    let copied = cluster.ask(MASTER, &["store", "copy"]).exits(0).json();
    assert_eq!([&copied["rows"]["jobs"], &copied["rows"]["targets"], &copied["rows"]["keys"]], [2, 4, 2]);
    cluster.master(&["store", "copy"]).exits(2).says("the database is in use");

    cluster.write("states/app.sls", "not: [the same").write("go", "");
    cluster.start("master2");
    cluster.expect_whole("master2", &jid, &["web1", "web2"]);
    assert_eq!(cluster.logged(), "app-web1 app-web2");
    assert_eq!(cluster.ask("master2", &["jobs", "show", first]).json(), earlier[0]);
    assert_eq!(views("master2")[1..], earlier[1..]);
    assert!(cluster.ask("master2", &["audit"]).json().as_array().unwrap().starts_with(audit.as_array().unwrap()));
    cluster.ask("master2", &["run", "web1", "mine.get", "web2", "test.echo"]).exits(0).says("kept");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dump_revives_no_key_and_no_token_even_if_the_master_that_revoked_them_is_gone() {
    let cluster = Cluster::led_by_first("", &["kept", "deleted", "rejected"], &[]);
    let (database, url) = (&cluster.database, cluster.database.url());
    let spent = crate::restore::grant_and_revoke(&cluster, || {
        drop(database.run("pg_dump", &["--format=custom", "--file=dump", &url]))
    });
    cluster.ask("master2", &["key", "list"]).exits(0);
    MASTERS.iter().for_each(|master| drop(cluster.stop(master, "TERM")));
    database.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    database.run("pg_restore", &["--single-transaction", "--dbname", &url, "dump"]);
    std::fs::remove_file(cluster.path("master/data/revocations")).unwrap();
    ["master2", MASTER].iter().for_each(|master| cluster.start(master));
    crate::restore::expect_still_revoked(&cluster, &spent);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_runs_while_the_database_is_away_and_is_recorded_when_it_is_back() {
    let cluster = Cluster::unstarted("");
    cluster.start(MASTER);
    cluster.join("a", "");
    cluster.write("states/file", "from the tree");
    cluster.database.crash();
    cluster.await_log(MASTER, "new ones are refused");
    cluster.call("a", &["cp.get_file_str", "salt://file"]).exits(0).says("from the tree").says("recorded later");
    cluster.database.start();
    wait_until("the record", || cluster.master(&["jobs", "show", "last"]).text().contains("from the tree"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_is_not_pruned_while_it_is_watched_at_another_master() {
    let cluster = Cluster::spread("keep_jobs: 1s", &["a"]);
    let pruner = brine_tests::wait_for("a master to prune", || {
        let masters = cluster.ask(MASTER, &["masters"]).json();
        masters.as_array().unwrap().iter().position(|master| master["duties"].to_string().contains("housekeeping"))
    });
    let large = format!("touch @ROOT@/held; {}; yes | head -c 2000000", crate::support::gate("go"));
    let watcher = brine_tests::Background::start(cluster.command(
        MASTER,
        MASTERS[(pruner + 1) % 3],
        &["run", "a", "cmd.run", &large],
    ));
    wait_until("the job", || cluster.exists("held"));
    let watched = cluster.ask(MASTER, &["jobs", "show", "last"]).json()["jid"].as_str().unwrap().to_owned();
    signal(watcher.pid(), "STOP");
    cluster.write("go", "");
    cluster.wait(&watched).exits(0);
    let is_kept = |jid: &str| cluster.master(&["jobs", "list"]).text().contains(jid);
    let later = cluster.submit(&["a", "test.ping"]);
    wait_until("a later job to go", || !is_kept(&later));
    assert!(is_kept(&watched));
    signal(watcher.pid(), "CONT");
    watcher.finish().exits(0);
    wait_until("the watched job to go", || !is_kept(&watched));
}
