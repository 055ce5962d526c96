fn main() -> std::process::ExitCode {
    brine_host::process::serve_if_launcher();
    brine_minion::worker::work_if_worker();
    brine_minion::cli::main()
}
