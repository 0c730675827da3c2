//! What is generated from the code: the reference pages, man pages and completions.

use std::fmt::Write;
use std::path::Path;

use mw_testkit::assert_has;
use mw_testkit::{Home, Terminal};
use serde_json::Value;

const GENERATED: &str =
    "<!-- The rest is generated. `MW_UPDATE_DOCS=1 cargo test manual::` renews it. -->\n";

/// What a page has above its generated part stays as it is.
fn assert_current(name: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../docs")
        .join(name);
    let page = std::fs::read_to_string(&path).unwrap_or_default();
    let current = page
        .split_once(GENERATED)
        .map_or(String::new(), |(head, _)| [head, GENERATED].concat())
        + generated;
    if std::env::var_os("MW_UPDATE_DOCS").is_some() {
        std::fs::write(path, &current).unwrap();
    } else {
        assert!(
            page == current,
            "docs/{name} is out of date; `MW_UPDATE_DOCS=1 cargo test manual::` renews it"
        );
    }
}

fn describe_command(home: &Home, words: &[&str], page: &mut String) {
    let help = home.ok(&[words, &["-h"]].concat());
    let is_own = |section: &&str| words.is_empty() || !section.starts_with("Global options:");
    let own = help
        .split("\n\n")
        .filter(is_own)
        .collect::<Vec<_>>()
        .join("\n\n");
    let lines: Vec<&str> = own
        .lines()
        .filter(|line| !line.contains("-h, --help"))
        .map(str::trim_end)
        .collect();
    let title = [&["mw"], words].concat().join(" ");
    write!(
        page,
        "\n## {title}\n\n```\n{}\n```\n",
        lines
            .join("\n")
            .replace("Options:\n\n", "")
            .trim_end()
            .trim_end_matches("Options:")
            .trim_end()
    )
    .unwrap();
    let commands = help
        .split("\n\n")
        .filter(|section| {
            section.lines().next().is_some_and(|title| {
                title == "Commands:"
                    || (words.is_empty() && title.ends_with(':') && title != "Options:")
            })
        })
        .flat_map(|section| section.lines().skip(1))
        .filter_map(|line| line.split_whitespace().next());
    commands
        .filter(|name| *name != "help")
        .for_each(|name| describe_command(home, &[words, &[name]].concat(), page));
}

#[test]
fn the_command_reference_is_current() {
    let mut page = String::new();
    describe_command(&Home::new(), &[], &mut page);
    assert_has!(page, "## mw daemon install", "--ready-port");
    assert_current("commands.md", &page);
}

/// The words that a key takes, wherever its schema has them.
fn choices(about: &Value) -> Vec<String> {
    let listed = about["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .chain(about.get("const"));
    let nested = ["oneOf", "anyOf"]
        .into_iter()
        .filter_map(|key| about[key].as_array())
        .flatten()
        .flat_map(choices);
    listed
        .filter_map(Value::as_str)
        .map(|word| format!("`{word}`"))
        .chain(nested)
        .collect()
}

#[test]
fn the_settings_reference_and_the_schema_are_current() {
    let printed = Home::new().ok(&["config", "--schema"]);
    assert_current("config.schema.json", &printed);
    let (schema, mut page) = (
        serde_json::from_str::<Value>(&printed).unwrap(),
        String::new(),
    );
    let description = |about: &Value| {
        about["description"]
            .as_str()
            .expect("every key has a comment")
            .replace('\n', " ")
    };
    for (table, whole) in schema["properties"].as_object().unwrap() {
        // These have one table for each name that the user chooses.
        let (table, keys) = match table.as_str() {
            "mcp" => (
                "mcp.servers.NAME",
                &whole["properties"]["servers"]["additionalProperties"],
            ),
            "models" => ("models.NAME", &whole["additionalProperties"]),
            other => (other, whole),
        };
        write!(
            page,
            "\n## [{table}]\n\n{}\n\n| Key | Takes | Default | |\n|---|---|---|---|\n",
            description(whole)
        )
        .unwrap();
        for (key, about) in keys["properties"].as_object().unwrap() {
            let takes = match (about["title"].as_str(), about["type"].as_str()) {
                _ if !choices(about).is_empty() => choices(about).join(", "),
                (Some(title), _) => format!("A {title}"),
                (_, Some("integer")) => format!("{} to {}", about["minimum"], about["maximum"]),
                _ if about["type"][0] == "number" => "A number".to_owned(),
                (_, Some("boolean")) => "`true`, `false`".to_owned(),
                (_, Some("array")) => "A list".to_owned(),
                (_, Some("object")) => "A table".to_owned(),
                _ => "Text".to_owned(),
            };
            let default = Some(&about["default"])
                .filter(|value| !value.is_null())
                .map(|value| format!("`{value}`").replace(',', ", "));
            writeln!(
                page,
                "| `{key}` | {takes} | {} | {} |",
                default.unwrap_or_default(),
                description(about)
            )
            .unwrap();
        }
    }
    assert_current("config.md", &page);
}

#[test]
fn there_is_a_man_page_for_each_command() {
    let home = Home::new();
    home.ok(&["man", "pages"]);
    assert_has!(home.read("pages/mw-run.1"), r"\-\-ready\-port");
    assert_has!(
        home.sh("ls pages").stdout,
        "mw.1",
        "mwd.1",
        "mw-daemon-install.1"
    );
}

#[test]
fn each_shell_completes_options_and_the_jobs_of_the_moment() {
    let home = Home::new();
    assert_eq!(home.sh("MW_COMPLETE=fish mw -- mw stop j").stdout, "");
    assert_eq!(home.processes_named("mwd"), []);
    home.start(&["--name", "builder"], "echo '\x1b[2J'; sleep 300");
    home.start(&["--name", "bui$(x)"], "true");
    home.write(".zshrc", "PS1='ready> '; mw completions zsh >_mw; fpath=($PWD $fpath); autoload compinit; compinit -uD");
    home.write("bashrc", "PS1='ready> '; source <(mw completions bash)");
    home.sh("mkdir -p ~/.local/share/fish/generated_completions");
    for shell in [
        "ZDOTDIR=$PWD zsh -d",
        "bash --rcfile bashrc",
        "fish -C 'mw completions fish | source; function fish_prompt; echo -n \"ready> \"; end'",
    ] {
        let mut terminal = Terminal::open(&home, &format!("MW_CONVERSATION= TERM=xterm {shell}"));
        terminal.see("ready>");
        terminal.type_in("mw wait --time\t1 bui\tX");
        terminal.see("mw wait --timeout 1 builder X");
        terminal.type_in("\x15mw run --cwd ~/wor\t setsi\tgat\tX");
        terminal.await_screen("a path, a program and a file", |screen| {
            screen.contains(" ~/work") && screen.contains(" setsid gate X")
        });
        terminal.type_in("\x15exit\r");
        terminal.finish();
    }
}
