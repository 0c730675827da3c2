//! `mw setup`, on the files of other agents.

use mw_testkit::assert_has;
use mw_testkit::{Home, Terminal, program};

const CODEX: &str = "# mine\nmodel = 'm'  # this one\n\n[mcp_servers.other]\ncommand = 'x'\n\n[tui]\ntheme = 'dark'\n";
const GEMINI: &str = "{\n    // mine\n    \"hooks\": {\n        \"AfterTool\": [\n            {\"hooks\": [{\"command\": \"x\"}]}\n        ]\n    },\n    \"theme\": \"dark\" /* this one */\n}\n";

fn files(home: &Home) -> String {
    home.sh("cd; find . -type f | sort | xargs -r tail -n +1")
        .stdout
}

#[test]
fn it_keeps_what_the_user_wrote_can_run_twice_and_can_be_taken_back() {
    let styles: [fn(&str) -> String; 3] = [
        str::to_owned,
        |text| text.replacen('\n', "\r\n", 1),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
    ];
    for style in styles {
        let home = Home::new();
        home.write("../dotfiles/codex.toml", &style(CODEX));
        home.write("../.gemini/settings.json", &style(GEMINI));
        home.sh("cd; mkdir -p .codex .claude .pi/agent .config/opencode; ln -s ../dotfiles/codex.toml .codex/config.toml; chmod 640 dotfiles/*");
        let before = files(&home);
        assert_has!(
            home.ok(&["setup", "--dry-run"]),
            "+[mcp_servers.meanwhile]",
            "create",
            "outside its own sandbox",
            "experimental.modelSteering",
            "Bash(…) rules do not apply"
        );
        home.fails(&["setup"], 1, "--yes");
        assert_eq!(files(&home), before);

        home.ok(&["setup", "--yes"]);
        let after = files(&home);
        assert_has!(
            after,
            "# this one",
            "/* this one */",
            r#"{"command": "x"}"#,
            "hook gemini",
            program("mw").display().to_string()
        );
        assert_eq!(
            home.sh("cd; stat -c %a dotfiles/*; readlink .codex/config.toml")
                .stdout,
            "640\n../dotfiles/codex.toml\n"
        );
        assert_eq!(
            home.ok(&["setup", "--yes"])
                .matches("set up already")
                .count(),
            5
        );
        assert_eq!(files(&home), after);

        home.ok(&["setup", "--remove", "--yes"]);
        assert_eq!(files(&home), before);
        assert!(!home.base().join(".claude/skills/meanwhile").exists());
    }
}

#[test]
fn a_config_that_cannot_be_parsed_stops_everything() {
    for (file, text) in [
        (".codex/config.toml", "model = "),
        (".codex/config.toml", "mcp_servers = 3"),
        (".gemini/settings.json", "{\"a\": 1 \"b\": 2}"),
        (".gemini/settings.json", "{\"hooks\": []}"),
    ] {
        let home = Home::new();
        home.write("../.claude/settings.json", "{}");
        home.write(&format!("../{file}"), text);
        let before = files(&home);
        home.fails(&["setup", "--yes"], 1, file);
        assert_eq!(files(&home), before);
    }
}

#[test]
fn the_sandbox_is_offered_and_kept_and_the_doctor_sees_how_things_stand() {
    let home = Home::new();
    let mut terminal = Terminal::open(&home, "mw setup codex");
    terminal.read_until("[s]andbox");
    terminal.type_in("s\n");
    terminal.read_until("Switch that on?");
    terminal.type_in("y\n");
    assert_eq!(terminal.finish().0, 0);
    assert_has!(
        home.sh("cat $MW_HOME/config/config.toml").stdout,
        "auto = true"
    );
    home.sh("echo 'tool_timeout_sec = 9' >>~/.codex/config.toml; mkdir ~/.gemini");
    assert_has!(
        home.ok(&["doctor"]),
        "✓ codex     set up, with the sandbox",
        "! gemini",
        "mw setup gemini"
    );

    home.sh("sed -i 's|^command = .*|command = \"/old/mw\"|' ~/.codex/config.toml");
    assert_has!(
        home.fails(&["doctor"], 1, "").stdout,
        "✗ codex",
        "names another mw"
    );
    home.ok(&["setup", "codex", "--yes"]);
    assert_has!(
        home.read("../.codex/config.toml"),
        "--sandbox",
        "tool_timeout_sec = 9"
    );
    home.ok(&["setup", "codex", "--yes", "--no-sandbox"]);
    assert_has!(home.ok(&["doctor"]), "without the sandbox");
}

#[test]
fn a_removal_takes_only_what_is_ours() {
    let home = Home::new();
    home.ok(&["setup", "--remove"]);
    let gemini = r#"{"context": {"includeDirectories": ["meanwhile"]}, "mcpServers": {}}"#;
    home.write("../.gemini/settings.json", gemini);
    home.sh("cd; mkdir .codex dotfiles; ln -s ../dotfiles/new.toml .codex/config.toml");
    home.ok(&["setup", "codex", "--yes"]);
    home.sh("sed -i '1i # model = 1' ~/dotfiles/new.toml");
    home.ok(&["setup", "--remove", "--yes"]);
    assert_eq!(home.read("../dotfiles/new.toml"), "# model = 1\n");
    assert_eq!(home.read("../.gemini/settings.json"), gemini);
}

#[test]
fn a_removal_gives_geminis_settings_their_earlier_values() {
    let home = Home::new();
    let settings = "{\n  \"experimental\": {\"modelSteering\": true},\n  \"tools\": {\"shell\": {\"backgroundCompletionBehavior\": \"notify\"}}\n}\n";
    home.write("../.gemini/settings.json", settings);
    for _ in 0..2 {
        home.ok(&["setup", "gemini", "--yes"]);
    }
    assert_has!(home.read("../.gemini/settings.json"), "\"inject\"");
    home.ok(&["setup", "gemini", "--remove", "--yes"]);
    assert_eq!(home.read("../.gemini/settings.json"), settings);

    home.ok(&["setup", "gemini", "--yes"]);
    home.sh("sed -i 's/: true/: false/' ~/.gemini/settings.json");
    assert_has!(home.ok(&["setup", "gemini", "--yes"]), "set up already");
}

#[test]
fn claude_is_allowed_to_read_only_if_that_is_asked_for() {
    let home = Home::new();
    let settings =
        "{\n  \"permissions\": {\"allow\": [\"mcp__plugin_meanwhile_meanwhile__job_list\"]}\n}\n";
    home.write("../.claude/settings.json", settings);
    assert_has!(
        home.run(&["setup", "claude", "--yes"]).stderr,
        "--allow-reading"
    );
    assert_eq!(home.read("../.claude/settings.json"), settings);
    home.ok(&["setup", "claude", "--yes", "--allow-reading"]);
    let allowed = home.read("../.claude/settings.json");
    assert!(
        allowed.contains("__job_output") && !allowed.contains("__job_start"),
        "{allowed}"
    );
    home.ok(&["setup", "claude", "--remove", "--yes"]);
    assert_eq!(home.read("../.claude/settings.json"), settings);
}

#[test]
fn the_doctor_weighs_an_adapter_against_the_version_of_its_host() {
    let home = Home::new();
    home.ok(&["setup", "opencode", "--yes"]);
    let doctor = |version: &str| {
        home.write("bin/opencode", &format!("#!/bin/sh\necho {version}"));
        home.sh("chmod +x bin/opencode; PATH=$PWD/bin:$PATH mw doctor")
            .stdout
    };
    assert_has!(doctor("2.2.5"), "✓ opencode", "version 2.2.5");
    assert_has!(doctor("1.3.0"), "! opencode", "older than 1.19.5");
    // As in the plugin of 0.1.0.
    home.sh("sed -i '/^export default/d' ~/.config/opencode/plugins/meanwhile.js");
    assert_has!(
        doctor("1.19.5"),
        "! opencode",
        "it works, but",
        "mw setup opencode"
    );
    assert_has!(doctor("2.2.5"), "✗ opencode", "opencode 2 does not load it");
}

#[test]
fn a_file_whose_lines_end_in_lone_returns_stays_valid() {
    let home = Home::new();
    let hooks = "{\r  \"hooks\": {\r    \"Stop\": [1]\r  }\r}\r";
    home.write("../.codex/hooks.json", hooks);
    home.ok(&["setup", "codex", "--yes"]);
    let merged: serde_json::Value =
        serde_json::from_str(&home.read("../.codex/hooks.json")).unwrap();
    assert_eq!(merged["hooks"].as_object().unwrap().len(), 5);
}
