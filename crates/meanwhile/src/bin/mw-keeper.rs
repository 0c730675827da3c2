fn main() -> std::process::ExitCode {
    mw_keeper::containers::run_stand_in()
        .or_else(mw_sandbox::run_stage)
        .or_else(mw_keeper::tether::run_stage)
        .unwrap_or_else(mw_keeper::run)
}
