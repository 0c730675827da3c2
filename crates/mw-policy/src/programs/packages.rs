//! Package managers: which of their commands only list, and which need a registry.

use super::Call;
use crate::act::{Act, Arg};
use crate::places::among;
use crate::url::host_of;

/// None of these runs a program, writes a file or asks a server.
const LISTING_OPTIONS: &str = "-v -a -g -l -e --verbose --all --global --local --user --editable --files --format --json --long \
    --parseable --depth --omit --not-required --disable-pip-version-check";
const OFFLINE_OPTIONS: &str = "--offline --no-index --frozen --local --help -h";
const REGISTRY_OPTIONS: &str = "--registry --index-url -i --index --default-index";

/// Where some package managers get their packages.
struct Registry {
    managers: &'static str,
    /// The subcommands that fetch.
    fetching: &'static str,
    /// The variables that name another registry.
    variables: &'static str,
    hosts: &'static str,
}

const REGISTRIES: [Registry; 6] = [
    Registry {
        managers: "pip pip3 pipx uv poetry pdm pipenv",
        fetching: "install download wheel add sync lock update",
        variables: "UV_DEFAULT_INDEX UV_INDEX_URL PIP_INDEX_URL",
        hosts: "pypi.org files.pythonhosted.org",
    },
    Registry {
        managers: "npm pnpm bun",
        fetching: "install i ci add update up create view info outdated dlx",
        variables: "npm_config_registry NPM_CONFIG_REGISTRY",
        hosts: "registry.npmjs.org",
    },
    Registry {
        managers: "yarn",
        fetching: "install add upgrade up create dlx",
        variables: "YARN_NPM_REGISTRY_SERVER YARN_REGISTRY npm_config_registry",
        hosts: "registry.yarnpkg.com registry.npmjs.org",
    },
    Registry {
        managers: "cargo",
        fetching: "add fetch install update vendor",
        variables: "",
        hosts: "index.crates.io static.crates.io",
    },
    Registry {
        managers: "go",
        fetching: "get install download tidy",
        variables: "GOPROXY",
        hosts: "proxy.golang.org sum.golang.org",
    },
    Registry {
        managers: "gem bundle",
        fetching: "install add update",
        variables: "",
        hosts: "rubygems.org index.rubygems.org",
    },
];

/// The manager that a command runs, with its arguments. `python -m pip` is `pip`.
fn manager<'a>(call: &Call<'a, '_>) -> (&'a str, &'a [Arg]) {
    match call.args {
        [option, module, rest @ ..] if call.name.starts_with("python") && option.text == "-m" => {
            (&module.text, rest)
        }
        [group, rest @ ..] if among(call.name, "uv go") && among(&group.text, "pip mod tool") => {
            (call.name, rest)
        }
        all => (call.name, all),
    }
}

/// Whether the command only says what is installed.
pub fn only_lists(call: &Call) -> bool {
    let (name, [subcommand, rest @ ..]) = manager(call) else {
        return false;
    };
    let lists = match name {
        "pip" | "pip3" => among(&subcommand.text, "list show freeze check"),
        "npm" => among(&subcommand.text, "ls list ll explain why"),
        _ => false,
    };
    let is_plain = |arg: &Arg| {
        arg.known
            && (!arg.text.starts_with('-')
                || among(
                    arg.text.split('=').next().unwrap_or_default(),
                    LISTING_OPTIONS,
                ))
    };
    // With `python -m pip`, a file in the current directory could take the place of a module.
    lists && call.name == name && rest.iter().all(is_plain)
}

/// Notes the hosts from which the command would fetch packages.
pub fn predict_hosts(call: &mut Call) {
    let (name, args) = manager(call);
    let subcommand = args
        .iter()
        .map(|arg| arg.text.as_str())
        .find(|word| !word.starts_with('-'));
    let subcommand = subcommand.or((name == "yarn" && args.is_empty()).then_some("install"));
    let fetches = |registry: &&Registry| {
        among(name, registry.managers)
            && subcommand.is_some_and(|word| among(word, registry.fetching))
    };
    let Some(registry) = REGISTRIES.iter().find(fetches) else {
        return;
    };
    if args.iter().any(|arg| among(&arg.text, OFFLINE_OPTIONS)) {
        return;
    }
    let by_variable = || {
        registry
            .variables
            .split_whitespace()
            .find_map(|name| call.walker.variable(name))
    };
    let chosen = call
        .values(REGISTRY_OPTIONS)
        .pop()
        .map(String::from)
        .or_else(by_variable);
    let mut hosts: Vec<String> = match chosen {
        Some(urls) => urls.split([',', '|']).filter_map(host_of).collect(),
        None => registry.hosts.split(' ').map(String::from).collect(),
    };
    hosts.extend(
        call.values("--extra-index-url")
            .into_iter()
            .filter_map(host_of),
    );
    call.acts.extend(hosts.into_iter().map(Act::Fetch));
}
