//! Reads the command lines of Docker, podman and compose, as far as needed to find their containers.

use mw_protocol::OsText;

/// The programs that start containers.
pub const ENGINES: [&str; 5] = [
    "docker",
    "podman",
    "nerdctl",
    "docker-compose",
    "podman-compose",
];

/// The options before an engine's command that take a value.
const GLOBAL_VALUES: &str = "-c --context -H --host -l --log-level --config --tlscacert --tlscert --tlskey \
    --connection --url --identity --root --runroot --runtime --storage-driver --storage-opt --cgroup-manager \
    --events-backend --tmpdir --module --conmon --hooks-dir --imagestore --volumepath -n --namespace -a --address";
/// The same before compose's command.
const COMPOSE_VALUES: &str = "-f --file -p --project-name --profile --env-file --project-directory --ansi --progress \
    --parallel --in-pod --pod-args --podman-path --podman-args --podman-run-args";
/// The same for `compose up` and `start`.
const START_VALUES: &str =
    "-t --timeout --scale --pull --attach --no-attach --exit-code-from --wait-timeout --build-arg";
/// The options of `run` and `create` that take no value. Most do.
const CREATE_FLAGS: &str = "--rm --rmi --detach --interactive --tty --init --privileged --read-only --replace --quiet \
    --publish-all --no-healthcheck --no-hosts --sig-proxy --oom-kill-disable --env-host --tls-verify --rootfs";

/// A call that starts containers.
#[derive(Debug, PartialEq)]
pub enum Request {
    /// `run` or `create`.
    Create {
        /// The index at which its own options begin.
        options_at: usize,
        name: Option<String>,
    },
    Start {
        names: Vec<String>,
    },
    /// `compose up` or `compose start`. No services means all.
    Compose {
        services: Vec<String>,
        is_detached: bool,
    },
}

/// Whether a shell line has an engine's name as a word.
pub fn names_an_engine(line: &str) -> bool {
    let mut words = line.split(|c: char| !(c.is_alphanumeric() || "-_.".contains(c)));
    words.any(|word| ENGINES.contains(&word))
}

/// What a call asks for, if it starts containers, and how many of its words are the client with its global options.
pub fn parse(words: &[String]) -> Option<(usize, Request)> {
    let program_at = program_at(words)?;
    let word = |at: usize| words.get(at).map(String::as_str);
    let mut at = program_at + 1;
    if !words[program_at].ends_with("-compose") {
        at = after_options(words, at, GLOBAL_VALUES);
        if word(at)? != "compose" {
            let verb_at = at + usize::from(word(at)? == "container");
            let (rest, options_at) = (words.get(verb_at + 1..)?, verb_at + 1);
            let request = match word(verb_at)? {
                "run" | "create" => Request::Create {
                    options_at,
                    name: name_among(rest),
                },
                "start" => Request::Start {
                    names: operands(rest, "--detach-keys --filter"),
                },
                _ => return None,
            };
            return Some((at, request));
        }
        at += 1;
    }
    at = after_options(words, at, COMPOSE_VALUES);
    let rest = words.get(at + 1..)?;
    let is_detached = match word(at)? {
        "up" => rest.iter().any(|word| is_among(word, "-d --detach --wait")),
        "start" => true,
        _ => return None,
    };
    let services = operands(rest, START_VALUES);
    Some((
        at,
        Request::Compose {
            services,
            is_detached,
        },
    ))
}

/// The engine's name in a client's words.
pub fn program_of(client: &[OsText]) -> String {
    significant(client).into_iter().next().unwrap_or_default()
}

/// Whether two clients differ only in how their program was found.
pub fn is_the_same_client(one: &[OsText], other: &[OsText]) -> bool {
    significant(one) == significant(other)
}

fn significant(client: &[OsText]) -> Vec<String> {
    let mut words: Vec<String> = client.iter().map(OsText::to_string).collect();
    if let Some(at) = program_at(&words) {
        words[at] = file_name(&words[at]).to_owned();
        words.drain(..at);
    }
    words
}

/// An engine that is a script, as podman-compose is, comes after its interpreter.
fn program_at(words: &[String]) -> Option<usize> {
    let is_an_engine = |at: usize| {
        words
            .get(at)
            .is_some_and(|word| ENGINES.contains(&file_name(word)))
    };
    let interpreter = file_name(words.first()?);
    let is_a_script = interpreter.starts_with("python") || is_among(interpreter, "sh bash");
    [Some(0), is_a_script.then_some(1)]
        .into_iter()
        .flatten()
        .find(|&at| is_an_engine(at))
}

fn after_options(words: &[String], mut at: usize, with_values: &str) -> usize {
    while let Some(option) = words.get(at).filter(|word| word.starts_with('-')) {
        at += 1 + usize::from(is_among(option, with_values));
    }
    at
}

fn operands(words: &[String], with_values: &str) -> Vec<String> {
    let (mut operands, mut at) = (Vec::new(), after_options(words, 0, with_values));
    while let Some(operand) = words.get(at) {
        operands.push(operand.clone());
        at = after_options(words, at + 1, with_values);
    }
    operands
}

/// The value of `--name` before the image. After the image it would be the container's own argument.
fn name_among(words: &[String]) -> Option<String> {
    let mut words = words.iter();
    while let Some(option) = words.next().filter(|word| word.starts_with('-')) {
        let is_short = !option.starts_with("--");
        let stands_alone = option.contains('=')
            || is_among(option, CREATE_FLAGS)
            || (is_short && (option.len() > 2 || "ditPq".contains(&option[1..])));
        match option.strip_prefix("--name=") {
            Some(name) => return Some(name.to_owned()),
            None if option == "--name" => return words.next().cloned(),
            None if stands_alone => {}
            None => drop(words.next()),
        }
    }
    None
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|item| item == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split_whitespace().map(String::from).collect()
    }

    #[test]
    fn calls_that_start_containers_are_told_from_others() {
        let create = |options_at, name: Option<&str>| Request::Create {
            options_at,
            name: name.map(String::from),
        };
        let compose = |services, is_detached| Request::Compose {
            services: words(services),
            is_detached,
        };
        for (line, expected) in [
            (
                "docker run --rm -it -p 80:80 --name web nginx",
                Some((1, create(2, Some("web")))),
            ),
            (
                "/bin/podman --log-level info container create --name=a b",
                Some((3, create(5, Some("a")))),
            ),
            (
                "docker run -e A=1 --rm image tool --name other",
                Some((1, create(2, None))),
            ),
            (
                "docker start -a db",
                Some((1, Request::Start { names: words("db") })),
            ),
            (
                "docker -c far compose -f up.yml up --build",
                Some((6, compose("", false))),
            ),
            (
                "python3 /bin/podman-compose -p x up -t 3 db -d web",
                Some((4, compose("db web", true))),
            ),
            ("docker build -t run .", None),
            ("docker compose logs up", None),
            ("docker compose -f", None),
            ("docker container", None),
            ("man docker run", None),
        ] {
            assert_eq!(parse(&words(line)), expected, "{line}");
        }
    }

    #[test]
    fn an_engine_is_named_only_by_a_whole_word() {
        assert!(names_an_engine("cd x&&exec podman-compose up"));
        assert!(!names_an_engine(
            "cat docker-compose.yml Dockerfile my-docker"
        ));
    }
}
