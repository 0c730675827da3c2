//! What the policy needs to know about a job: where its lines would run, and what they are.

use std::collections::BTreeSet;

use mw_config::Roots;
use mw_policy::PolicyContext;
use mw_protocol::{Condition, ConversationId, JobSpec, ProcessEnv, words};

/// The context of a line that plain bash runs, outside any project.
pub fn plain_context(
    roots: &Roots,
    conversation: ConversationId,
    process_env: &ProcessEnv,
) -> PolicyContext {
    let scratch = roots.scratch(conversation);
    let text = |(name, value): (&mw_protocol::OsText, &mw_protocol::OsText)| {
        Some((name.0.to_str()?.to_owned(), value.0.to_str()?.to_owned()))
    };
    let variables = process_env
        .env
        .iter()
        .filter_map(text)
        .chain([("SCRATCH".to_owned(), scratch.display().to_string())]);
    PolicyContext {
        cwd: process_env.cwd.as_path().to_owned(),
        home: process_env
            .var("HOME")
            .map(|home| home.as_path().to_owned())
            .or_else(std::env::home_dir)
            .unwrap_or_default(),
        own_config: roots.config.path.clone(),
        own_roots: [&roots.data, &roots.state, &roots.runtime]
            .map(|root| root.path.clone())
            .into(),
        trusted_path: process_env
            .var("PATH")
            .map(ToString::to_string)
            .unwrap_or_default(),
        variables: variables.collect(),
        scratch,
        ..PolicyContext::default()
    }
}

/// The lines that an agent would have typed to do what a start does: one for its command, and one
/// each for its stop command and its ready command. `settings` are its variables as `NAME=word`.
pub fn lines_to_judge(
    spec: &JobSpec,
    from: &std::path::Path,
    settings: impl Iterator<Item = String>,
) -> Vec<String> {
    let cwd = &spec.process_env.cwd;
    let moves = (cwd.as_path() != from).then(|| words::command_line(&["cd".into(), cwd.clone()]));
    let reads = spec
        .env_files
        .iter()
        .map(|file| words::command_line(&["source".into(), file.clone()]));
    let exports = settings.map(|setting| format!("export {setting}"));
    let lead: String = moves
        .into_iter()
        .chain(unset_on_a_host(spec))
        .chain(reads)
        .chain(exports)
        .map(|line| line + "\n")
        .collect();
    let ready = match &spec.ready {
        Some(Condition::Command(line)) => Some(line.clone()),
        _ => None,
    };
    let stop = spec.stop_command.as_ref().map(ToString::to_string);
    // Its options can write files and run programs too.
    let submits = spec
        .slurm
        .as_ref()
        .map(|slurm| format!("sbatch {}", words::command_line(&slurm.options)));
    let commands = [crate::each::as_one_line(spec)]
        .into_iter()
        .chain(submits)
        .chain(stop)
        .chain(ready);
    commands.map(|command| format!("{lead}{command}")).collect()
}

/// A job on a host lacks its starter's variables, so `rm -r "$OUT"/*` must not be judged with their values.
fn unset_on_a_host(spec: &JobSpec) -> Option<String> {
    spec.host()?;
    let line = spec.command.to_line();
    let words: BTreeSet<&str> = line
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .collect();
    let is_lost = |name: &&str| {
        !["HOME", "PATH", "PWD"].contains(name) && spec.process_env.var(name).is_some()
    };
    let lost: Vec<&str> = words.into_iter().filter(is_lost).collect();
    (line.contains('$') && !lost.is_empty()).then(|| format!("unset {}", lost.join(" ")))
}
