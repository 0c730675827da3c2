//! The names of servers' tools, and of their settings.

use mw_config::ServerConfig;

/// The most that every provider takes.
const MAX_NAME_BYTES: usize = 64;
const HASH_CHARS: usize = 6;

/// `server__tool`. A name that had to be changed ends in a hash, so that it stays apart from others.
pub fn tool_name(server: &str, tool: &str) -> String {
    let plain = tool.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let mut name = format!("{server}__{plain}");
    if plain != tool || name.len() > MAX_NAME_BYTES {
        name.truncate(MAX_NAME_BYTES - HASH_CHARS - 1);
        name = format!(
            "{name}_{}",
            &blake3::hash(tool.as_bytes()).to_hex()[..HASH_CHARS]
        );
    }
    name
}

/// It changes with the settings that say which server this is.
pub fn fingerprint(
    ServerConfig {
        command,
        env,
        cwd,
        url,
        headers,
        token_variable,
        ..
    }: &ServerConfig,
) -> String {
    let settings = serde_json::json!([command, env, cwd, url, headers, token_variable]);
    blake3::hash(settings.to_string().as_bytes()).to_hex()[..32].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_a_distinct_one_that_providers_take() {
        assert_eq!(tool_name("docs", "get_page-2"), "docs__get_page-2");
        let long = "é".repeat(100);
        let names =
            ["a.b", "a/b", "a_b", &long, &format!("{long}x")].map(|tool| tool_name("docs", tool));
        for (index, name) in names.iter().enumerate() {
            assert!(
                name.len() <= 64
                    && name
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)),
                "{name}"
            );
            assert!(!names[..index].contains(name), "{name}");
        }
    }
}
