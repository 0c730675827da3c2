use std::collections::BTreeMap;

use mw_protocol::{Condition, PortChoice};

use super::*;

const SHOP: &str = r#"
env = { MODE = "dev", WORKERS = 2 }

[services.api]
run = """
serve \
  --port $PORT"""
port = "auto"
after = ["migrate"]
env = { MODE = "café" }
ready = { http = "/health" }

[tasks.migrate]
run = "migrate"
after = "db"

[tasks.seed]
run = "seed"

[services.db]
run = "db"
port = 5432
"#;

fn load(name: &str, text: &str) -> Result<Stack> {
    let read = |path: &Path| Ok(path.ends_with(name).then(|| text.to_owned()));
    Stack::load(Path::new(""), read).map(Option::unwrap)
}

fn selected(stack: &Stack, names: &[&str]) -> Vec<String> {
    let names: Vec<String> = names.iter().map(ToString::to_string).collect();
    let entries = stack.select(&names).unwrap();
    entries.iter().map(|entry| entry.name.clone()).collect()
}

fn digests(name: &str, text: &str) -> Vec<String> {
    let entries = load(name, text).unwrap().entries;
    entries
        .iter()
        .map(|entry| entry.digest(&BTreeMap::new()))
        .collect()
}

#[test]
fn entries_come_after_what_they_need() {
    let stack = load(STACK_FILE, SHOP).unwrap();
    assert_eq!(selected(&stack, &[]), ["db", "migrate", "api"]);
    assert_eq!(
        selected(&stack, &["seed", "migrate"]),
        ["seed", "db", "migrate"]
    );
    let api = stack.entries.last().unwrap();
    assert_eq!(api.needs, ["db", "migrate"]);
    assert_eq!(api.options.port, Some(PortChoice::Auto));
    assert_eq!(
        api.ready.as_ref().unwrap().value,
        Condition::Http("/health".into())
    );
    let env = api.env.values().map(|value| value.value.to_shell_word());
    assert_eq!(env.collect::<Vec<_>>(), ["\"café\"", "\"2\""]);
    let error = stack.select(&["migrat".into()]).unwrap_err();
    assert_eq!(error.hint.unwrap(), "did you mean `migrate`?");
}

#[test]
fn only_a_change_of_meaning_changes_a_digest() {
    let plain = digests(STACK_FILE, SHOP);
    let saved_otherwise = SHOP
        .replace(" = ", "\t=  ")
        .replace("\n[", "\n# note\n [")
        .replace('\n', "\r\n");
    assert_eq!(digests(STACK_FILE, &saved_otherwise), plain);
    let changed = digests(STACK_FILE, &SHOP.replace("café", "cafe"));
    assert_eq!(changed[..3], plain[..3]);
    assert_ne!(changed[3], plain[3]);

    let script = "[services.a]\nrun = '''\none\ntwo\n'''\n";
    assert_eq!(
        digests(STACK_FILE, &script.replace('\n', "\r\n")),
        digests(STACK_FILE, script)
    );
    assert_eq!(
        digests(PROCFILE, "# all\r\n\r\n web :\tserve :80 \r\nwork_2:go"),
        digests(PROCFILE, "web: serve :80\nwork_2: go\n")
    );
}

#[test]
fn a_mistake_names_its_file_and_line() {
    for (lines, mistake) in [
        ("prot = 1", "3: services.a.prot: unknown key `prot`"),
        ("port = 70000", "3: services.a.port: a port is `auto`"),
        (
            "restart = 'on_failure'",
            "3: services.a.restart: unknown value",
        ),
        (
            "after = ['b']",
            "3: `after` names \"b\", which is not a service or a task",
        ),
        ("after = 'a'", "3: `after` makes a cycle: a → a"),
        (
            "after = 'b'\n[tasks.b]\nrun = 'x'\nafter = 'c'\n[tasks.c]\nrun = 'x'\nafter = 'b'",
            "9: `after` makes a cycle: b → c → b",
        ),
        ("ready = {}", "3: `ready` needs exactly one"),
        (
            "ready = { line = 'x', port = 1 }",
            "3: `ready` needs exactly one",
        ),
        ("[services.a.env]\nA = '${B'", "4: expected ${NAME}"),
        ("env.A = [1]", "3: services.a.env.A: expected a string"),
        ("[tasks.a]\nrun = 'x'", "3: there is an entry \"a\" already"),
        ("[tasks.b]", "3: tasks.b: missing field `run`"),
        (
            "[tasks.b]\nrun = 'x'\nport = 'auto'",
            "5: a task runs to its end",
        ),
        (
            "port = 80\n[services.b]\nrun = 'x'\nport = 80",
            "4: \"b\" and \"a\" both have port 80",
        ),
        (
            "port = 'auto'\n[services.A]\nrun = 'x'\nport = 1",
            "4: the ports of \"A\" and \"a\" would both be $A_PORT",
        ),
    ] {
        let error = load(STACK_FILE, &format!("[services.a]\nrun = 'x'\n{lines}\n")).unwrap_err();
        assert!(
            error
                .message
                .starts_with(&format!("meanwhile.toml:{mistake}")),
            "{error}"
        );
    }
    for (text, mistake) in [
        ("web: x\n\nworker x", "Procfile:3: expected `name: command`"),
        ("web:  ", "Procfile:1: expected `name: command`"),
        (
            "web: x\nweb: y",
            "Procfile:2: there is an entry \"web\" already",
        ),
    ] {
        assert_eq!(load(PROCFILE, text).unwrap_err().message, mistake);
    }
}

#[test]
fn a_stack_has_at_most_64_entries() {
    let lines = |count| (0..count).map(|n| format!("s{n}: x\n")).collect::<String>();
    assert_eq!(load(PROCFILE, &lines(64)).unwrap().entries.len(), 64);
    let error = load(PROCFILE, &lines(50_000)).unwrap_err();
    assert_eq!(
        error.message,
        "Procfile:65: a stack may have at most 64 entries"
    );
}
