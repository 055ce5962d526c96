fn main() -> std::process::ExitCode {
    brine_host::process::serve_if_launcher();
    brine_master::work_if_worker();
    brine_master::cli::main()
}
