//! What the model is told about the place: instructions, skills, git, and the user's own shell functions.

use mw_testkit::{Agent, Exchange, FULL, Provider, Reply, Running, assert_has};
use serde_json::json;

fn ask_in(agent: &Agent, directory: &str) -> (Running, Exchange) {
    (
        Running::new(
            agent
                .home
                .mw(&["ask", "go"])
                .current_dir(agent.home.work.join(directory)),
        ),
        agent.model.next(),
    )
}

#[test]
fn instructions_come_from_the_top_down_and_deeper_ones_leave_the_system_prompt_alone() {
    let agent = Agent::with(Provider::Anthropic, FULL);
    let home = &agent.home;
    home.ok(&["project", "remove"]);
    for (file, text) in [
        ("../mw/config/AGENTS.md", "Rule 1"),
        ("AGENTS.md", "\u{feff}Rule 2\r\n"),
        ("CLAUDE.md", "Rule 0"),
        ("../AGENTS.md", "Rule 0"),
        ("app/CLAUDE.md", "Rule 3"),
        ("app/db/AGENTS.md", "Rule 4"),
        ("app/db/a.sql", ""),
        ("docs/AGENTS.md", "Rule 5"),
        ("app/node_modules/x/AGENTS.md", "Rule 0"),
        ("app/node_modules/x/a.js", ""),
    ] {
        home.write(file, text);
    }
    home.sh("git init -qb trunk");
    let (client, exchange) = ask_in(&agent, "app");
    let system = exchange.system.clone();
    let rules = |text: &str| {
        text.split("Rule ")
            .skip(1)
            .map(|rest| &rest[..1])
            .collect::<String>()
    };
    assert_eq!(rules(&system), "123");
    assert_has!(system, "on trunk", "| ?? app/", "\n\nRule 2\n\n");

    let read = |path| ("read_file", json!({ "path": path }).to_string());
    exchange.reply(&Reply {
        reasoning: "hm",
        calls: vec![read("db/a.sql"), read("node_modules/x/a.js")],
        ..Reply::default()
    });
    let exchange = agent.model.next();
    assert_eq!(rules(&exchange.news()), "4");
    exchange.call(
        "shell",
        json!({"command": "touch ../new; git switch -qc side; cd db"}),
    );
    agent.model.next().say("Done.");
    client.finish();

    let (_client, exchange) = ask_in(&agent, "docs");
    assert_eq!(exchange.system, system);
    assert_eq!(rules(&format!("{:?}", exchange.messages)), "45");
    assert_has!(exchange.news(), "Git branch: \"side\"");
}

#[test]
fn skills_are_listed_and_read_on_demand_and_a_broken_one_is_named_once() {
    let agent = Agent::new("");
    let skill = |name: &str, description: &str| {
        format!(
            "---\r\nname: {name}\r\ndescription: {description}\r\nallowed-tools: Bash\r\n---\r\nThe body.\r\n"
        )
    };
    let home = &agent.home;
    home.write(
        ".claude/skills/release/SKILL.md",
        &skill("release", "Use when: a version is cut"),
    );
    home.write(
        "../.agents/skills/release/SKILL.md",
        &skill("release", "Shadowed"),
    );
    home.write(
        "../.agents/skills/pdf/SKILL.md",
        &skill("pdf", "Fills forms"),
    );
    home.write("../mw/config/skills/broken/SKILL.md", "No head");
    home.write(".env", &skill("leak", "hidden"));
    home.sh("mkdir .claude/skills/leak; ln -s ../../../.env .claude/skills/leak/SKILL.md");

    let (client, exchange) = agent.ask("go");
    let file = format!("{}/.agents/skills/pdf/SKILL.md", home.base().display());
    assert_has!(
        exchange.system,
        format!("- pdf ({file}): Fills forms\n"),
        "SKILL.md): Use when: a version is cut\n"
    );
    assert!(
        !["Shadowed", "The body", "hidden"]
            .iter()
            .any(|text| exchange.system.contains(text))
    );
    exchange.call("read_file", json!({ "path": file }));
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "The body.");
    exchange.say("Done.");
    assert_has!(
        client.finish().stderr,
        "broken/SKILL.md is left out",
        "leak/SKILL.md is left out"
    );
    assert!(
        !agent
            .turn_by(home.spawn(&["ask", "go"]), &[])
            .1
            .stderr
            .contains("left out")
    );
}

const RC: &str = r#"
case $- in *i*) ;; *) return ;; esac
echo Welcome
sleep 300 &
_nvm_bin() { echo "/nvm/$1"; }
_unused() { :; }
nvm() { export NVM_BIN=$(_nvm_bin "$2"); }
ls() { echo fancy; }
cd() { echo fancy; }
alias rm='rm -i' greet='echo hello'
"#;

#[test]
fn the_shell_has_the_rc_files_functions_but_none_that_changes_a_standard_command() {
    for (shell, mode) in [("bash", "full"), ("zsh", "full"), ("bash", "auto")] {
        let agent = Agent::new(&format!(
            "{}[shell]\nprogram = '{shell}'\n",
            FULL.replace("'full'", &format!("'{mode}'"))
        ));
        agent.home.write(&format!("../.{shell}rc"), RC);
        let results = agent.shell([
            "nvm use 22; greet",
            "echo $NVM_BIN",
            "touch a; rm a; cd .; ls",
            "type _unused >/dev/null 2>&1",
        ]);
        assert_eq!(
            results,
            [
                "Exit code 0.\n| hello\n",
                "Exit code 0.\n| /nvm/22\n",
                "Exit code 0.\n| gate\n",
                "Exit code 1.\n"
            ],
            "{shell}"
        );
    }
}

#[test]
fn a_rule_allows_a_function_of_the_users_and_an_rc_file_that_fails_costs_nothing_else() {
    let agent = Agent::new(
        "[permissions]\nquestion_timeout = 0\nrules = [{ effect = 'allow', command = 'nvm use' }]\n[shell]\nprogram = 'bash'\n",
    );
    agent.home.write("../.bashrc", RC);
    let [allowed, other] = agent.shell(["nvm use 22", "greet"]);
    assert!(
        allowed == "Exit code 0.\n" && other.contains("nobody was there"),
        "{allowed}{other}"
    );

    agent.home.write("../.bashrc", "exec true");
    agent.home.ok(&["new"]);
    let (results, ran) = agent.turn_by(
        agent.home.spawn(&["ask", "go"]),
        &[("shell", json!({"command": "echo fine"}))],
    );
    assert_has!(results[0], "| fine");
    assert_has!(ran.stderr, ".bashrc ended the shell");
}

#[test]
fn a_failed_edit_shows_the_nearest_lines() {
    let agent = Agent::new("");
    agent.home.write(
        "a.py",
        "import os\n\ndef total(items):\n\treturn sum(items)\n",
    );
    let edit = json!({"path": "a.py", "old_string": "def total(items):\n    return sum(items)", "new_string": ""});
    assert_has!(
        agent.turn(&[("edit_file", edit)])[0],
        "3\tdef total(items):\n4\t\treturn sum(items)\n"
    );
}

#[test]
fn instructions_do_not_come_from_a_file_that_a_rule_guards() {
    let agent = Agent::new("[permissions]\nrules = [{ effect = 'deny', read = '~/notes' }]\n");
    agent.home.write("../notes/passwords.md", "hunter2");
    agent.home.sh("ln -s ../notes/passwords.md AGENTS.md");
    let (client, exchange) = agent.ask("go");
    assert!(!exchange.body.to_string().contains("hunter2"));
    exchange.say("Done.");
    assert_has!(
        client.finish().stderr,
        "AGENTS.md is left out",
        "a rule of the user's denies"
    );
}
