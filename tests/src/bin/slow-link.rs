//! Relays UDP on loopback with a delay each way, and prints the address to send to.
#![allow(clippy::print_stdout, reason = "it is a command")]

use clap::Parser;

#[derive(Parser)]
struct Options {
    server: std::net::SocketAddr,
    #[arg(value_parser = brine_proto::duration::parse)]
    delay: std::time::Duration,
}

fn main() {
    let Options { server, delay } = Options::parse();
    let link = brine_tests::LossyLink::to(server, 0.0, delay, 0);
    println!("{}", link.address);
    // Each line of input asks how many bytes have gone to clients. The end of input ends the relay.
    for _ in std::io::stdin().lines() {
        println!("{}", link.bytes_to_clients());
    }
}
