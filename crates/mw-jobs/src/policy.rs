//! What the policy needs to know about where a line would run.

use mw_config::Roots;
use mw_policy::PolicyContext;
use mw_protocol::{ConversationId, ProcessEnv};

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
