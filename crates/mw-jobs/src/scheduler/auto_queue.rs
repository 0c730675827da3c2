//! Which of an agent's commands go to a queue unasked. A pure decision.
//!
//! It goes by the words alone. A wrong guess only makes a job wait its turn, or lets it start at once.

use mw_config::QueueConfig;
use mw_protocol::HEAVY;

/// The first words of builds and test runs.
const BUILDS_AND_TESTS: &str = "cargo build, cargo test, cargo check, cargo clippy, cargo nextest, cargo bench, cargo install, \
    go build, go test, go vet, make, ninja, cmake --build, ctest, meson compile, meson test, bazel build, bazel test, \
    gradle build, gradle test, gradle check, gradle assemble, gradlew build, gradlew test, gradlew check, gradlew assemble, \
    mvn compile, mvn test, mvn package, mvn verify, mvn install, mvn clean, sbt compile, sbt test, dotnet build, dotnet test, \
    pytest, tox, nox, unittest, mypy, jest, vitest, tsc, playwright test, next build, vite build, webpack, \
    npm test, npm build, pnpm test, pnpm build, yarn test, yarn build, bun test, bun build, \
    rspec, rake test, rails test, phpunit, mix compile, mix test, swift build, swift test, zig build, \
    cabal build, cabal test, stack build, stack test, docker build, podman build";

/// Words that only run the command after them.
const WRAPPERS: &str = "time, env, nice, sh, bash, exec, timeout, do, then, else, !, uv run, poetry run, pipenv run, pdm run, hatch run, \
    python -m, python3 -m, npx, bunx, pnpm exec, bundle exec";

/// With one of these words a command builds nothing, or never ends and would hold its place for ever.
const EXCEPTIONS: [&str; 11] = [
    "--help",
    "--version",
    "--watch",
    "--watchAll",
    "--continuous",
    "watch",
    "dev",
    "serve",
    "server",
    "start",
    "run",
];

/// The queue for an agent's line, if `queue.auto` is on and one of its commands is known. A rule of the user's comes first.
pub fn queue_for(line: &str, config: &QueueConfig) -> Option<String> {
    if !config.auto {
        return None;
    }
    let mut is_heavy = false;
    for command in commands_of(line) {
        let words: Vec<&str> = command.split_whitespace().collect();
        let mut rest = &words[..];
        loop {
            if let Some(rule) = config
                .rules
                .iter()
                .rfind(|rule| after(rest, &rule.command).is_some())
            {
                return Some(rule.queue.clone());
            }
            let Some(inner) = unwrapped(rest) else { break };
            rest = inner;
        }
        is_heavy |= is_a_build_or_test(rest);
    }
    is_heavy.then(|| HEAVY.to_owned())
}

/// Splits a line where a shell would begin another command, and takes its quotes out.
fn commands_of(line: &str) -> Vec<String> {
    let (mut commands, mut command, mut quote) = (Vec::new(), String::new(), None);
    // What follows is a here-document's text.
    for c in line.split("<<").next().unwrap_or_default().chars() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some(_), _) => command.push(if c.is_whitespace() { '_' } else { c }),
            (None, '"' | '\'') => quote = Some(c),
            (None, ';' | '&' | '|' | '(' | ')' | '{' | '}' | '\n') => {
                commands.push(std::mem::take(&mut command));
            }
            (None, _) => command.push(c),
        }
    }
    commands.push(command);
    commands
}

/// The command that these words run in turn: without a variable, a wrapper, or a wrapper's option or number.
fn unwrapped<'a>(words: &'a [&'a str]) -> Option<&'a [&'a str]> {
    let (first, rest) = words.split_first()?;
    if first.contains('=') || first.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
        return Some(rest);
    }
    WRAPPERS
        .split(',')
        .find_map(|wrapper| after(words, wrapper))
}

fn is_a_build_or_test(words: &[&str]) -> bool {
    // The word says nothing in `npm run test` and `vitest run`, but `make run` starts a program.
    let is_make = after(words, "make").is_some();
    let words: Vec<&str> = words
        .iter()
        .filter(|word| !word.starts_with('+') && (is_make || **word != "run"))
        .flat_map(|word| word.split(':'))
        .collect();
    !words.iter().any(|word| EXCEPTIONS.contains(word))
        && BUILDS_AND_TESTS
            .split(',')
            .any(|known| after(&words, known).is_some())
}

/// What follows the first words of a command, if they are these. The program may be given with a directory.
fn after<'a>(words: &'a [&'a str], beginning: &str) -> Option<&'a [&'a str]> {
    let mut rest = words;
    for (index, wanted) in beginning.split_whitespace().enumerate() {
        let word;
        (word, rest) = rest.split_first()?;
        let is_the_program = index == 0 && word.rsplit('/').next() == wanted.rsplit('/').next();
        if *word != wanted && !is_the_program {
            return None;
        }
    }
    Some(rest)
}

#[cfg(test)]
mod tests {
    use mw_config::QueueRule;

    use super::*;

    #[test]
    fn builds_and_tests_are_known_through_their_wrappers_and_servers_are_not() {
        let rule = |command: &str, queue: &str| QueueRule {
            command: command.to_owned(),
            queue: queue.to_owned(),
        };
        let rules = vec![rule("pytest tests/db", "db"), rule("./check", "heavy")];
        let config = QueueConfig {
            auto: true,
            rules,
            ..QueueConfig::default()
        };
        for (line, queue) in [
            ("cargo test", Some("heavy")),
            (
                "cd api && RUST_LOG='a b' timeout 600 cargo +nightly nextest run 2>&1 | tail",
                Some("heavy"),
            ),
            ("uv run --frozen python -m pytest -x", Some("heavy")),
            (".venv/bin/pytest tests/db -q", Some("db")),
            ("npm run test:unit", Some("heavy")),
            ("npx vitest run", Some("heavy")),
            ("make -j8", Some("heavy")),
            ("./check all", Some("heavy")),
            ("make && pytest tests/db", Some("db")),
            ("bash check", Some("heavy")),
            ("make --version", None),
            ("make dev", None),
            ("make run", None),
            ("tsc --watch", None),
            ("npm run test:watch", None),
            ("npm run dev", None),
            ("cargo run", None),
            ("git commit -m 'fix; cargo test passes'", None),
            ("cat >notes <<END\nmake\nEND", None),
            ("", None),
        ] {
            assert_eq!(queue_for(line, &config).as_deref(), queue, "{line}");
        }
        assert_eq!(queue_for("cargo test", &QueueConfig::default()), None);
    }
}
