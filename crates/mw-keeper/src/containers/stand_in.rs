//! The stand-ins: links to the keeper's program that are named like the engines. Each labels the
//! container that it is asked for, records the call, and becomes the real engine.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use mw_protocol::{Context, OsText, Result};
use mw_sys::programs;

use super::command_line::{self, ENGINES, Request};
use crate::MARK_VARIABLE;
use crate::control::Launch;
use crate::errands::Invocation;

/// Holds a line of JSON for each call. It lies beside the stand-ins, and marks their directory.
const CALLS_FILE: &str = "meanwhile-calls";
/// A loop that runs containers for hours adds nothing new after its first rounds.
const MAX_CALLS_BYTES: u64 = 1 << 20;

/// The label of the containers that this keeper's job has created.
pub fn label(keeper: impl std::fmt::Display) -> String {
    format!("meanwhile.keeper={keeper}")
}

/// Puts a stand-in for each installed engine at the front of the command's `PATH`, if the launch asks for that.
pub fn install_stand_ins(launch: &mut Launch) -> Result<()> {
    let (Some(directory), Some(path)) = (&launch.stand_ins, launch.process_env.var("PATH")) else {
        return Ok(());
    };
    let directory = directory.as_path();
    let is_installed =
        |engine: &&str| programs::find(Path::new(engine), &launch.process_env).is_some();
    let installed: Vec<&str> = ENGINES.into_iter().filter(is_installed).collect();
    let directories = std::iter::once(directory.to_owned()).chain(std::env::split_paths(path));
    // A directory with a colon in its name cannot be in `PATH`. The search of the processes is left then.
    let (false, Ok(path)) = (installed.is_empty(), std::env::join_paths(directories)) else {
        return Ok(());
    };
    let install = || {
        std::fs::DirBuilder::new().mode(0o700).create(directory)?;
        mw_text::log::create_private(&directory.join(CALLS_FILE))?;
        let program = std::env::current_exe()?;
        let link = |engine| std::os::unix::fs::symlink(&program, directory.join(engine));
        installed.into_iter().try_for_each(link)
    };
    install().cannot(format_args!("create {}", directory.display()))?;
    launch.process_env.set_var("PATH", path);
    Ok(())
}

/// Removes the stand-ins of a job that has ended.
pub fn remove_stand_ins(launch: &Launch) {
    if let Some(directory) = &launch.stand_ins {
        // What is left goes with the job's other files.
        let _ = std::fs::remove_dir_all(directory.as_path());
    }
}

/// The calls that the job's stand-ins have passed on.
pub fn recorded(launch: &Launch) -> Vec<Invocation> {
    let calls = launch
        .stand_ins
        .as_ref()
        .map(|directory| directory.as_path().join(CALLS_FILE));
    let Some(Ok(calls)) = calls.map(File::open) else {
        return Vec::new();
    };
    let lines = BufReader::new(calls.take(2 * MAX_CALLS_BYTES)).lines();
    let lines = lines.map_while(io::Result::ok);
    lines
        .filter_map(|line| serde_json::from_str(&line).ok())
        .collect()
}

/// If this process was started under an engine's name, becomes that engine. It returns only if that fails.
pub fn run_stand_in() -> Option<ExitCode> {
    let mut argv: Vec<OsString> = std::env::args_os().collect();
    let engine = Path::new(argv.first()?).file_name()?.to_owned();
    ENGINES.iter().find(|known| engine == **known)?;
    argv[0] = engine;
    let (ours, path): (Vec<PathBuf>, Vec<PathBuf>) =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .partition(|directory| directory.join(CALLS_FILE).exists());
    let path = std::env::join_paths(path).unwrap_or_default();
    let words: Vec<String> = argv
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    if let (Some((_, request)), Some(directory)) = (command_line::parse(&words), ours.first()) {
        if let (Request::Create { options_at, .. }, Ok(keeper)) =
            (request, std::env::var(MARK_VARIABLE))
        {
            argv.splice(
                options_at..options_at,
                ["--label".into(), label(keeper).into()],
            );
        }
        if let Err(error) = record(&argv, &path, directory) {
            eprintln!(
                "meanwhile cannot record this container, so a stop may leave it running: {error}"
            );
        }
    }
    let error = Command::new(&argv[0])
        .args(&argv[1..])
        .env("PATH", path)
        .exec();
    eprintln!("{}: {error}", words[0]);
    Some(ExitCode::from(127))
}

fn record(argv: &[OsString], path: &OsStr, directory: &Path) -> io::Result<()> {
    let variables = std::env::vars_os().filter(|(name, _)| name != "PATH");
    let variables = variables.chain([("PATH".into(), path.to_owned())]);
    let call = Invocation {
        argv: argv.iter().map(OsText::from).collect(),
        cwd: std::env::current_dir()?.into(),
        env: variables
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    };
    let mut calls = File::options()
        .append(true)
        .open(directory.join(CALLS_FILE))?;
    if calls.metadata()?.len() < MAX_CALLS_BYTES {
        calls.write_all((serde_json::to_string(&call)? + "\n").as_bytes())?;
    }
    Ok(())
}
