fn main() -> std::process::ExitCode {
    brine_modules::process::serve_if_launcher();
    brine_minion::worker::work_if_worker();
    brine_minion::cli::main()
}
