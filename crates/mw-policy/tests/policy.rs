#![allow(clippy::unwrap_used)]

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use mw_policy::{Case, Judgement, Policy, PolicyContext, Purpose, Reading, Verdict};
use mw_protocol::{Effect, Mode, Rule, Subject};

const PATH: &str = "/usr/bin:/bin";

struct Fixture {
    _dir: tempfile::TempDir,
    setting: PolicyContext,
}

impl Fixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let home = dir.path().canonicalize().unwrap().join("user");
        let (project, data) = (home.join("work/app"), home.join(".local/share/meanwhile"));
        let create = |base: &Path, names: &str| {
            for path in names.split_whitespace().map(|name| base.join(name)) {
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, "").unwrap();
            }
        };
        create(
            &home,
            ".ssh/id_ed25519 .ssh/authorized_keys .aws/credentials .bashrc .gitconfig notes.txt Documents/a.txt .config/meanwhile/config.toml",
        );
        create(
            &project,
            "README.md Cargo.toml package.json .gitignore .env .env.example build.log script.sh src/main.rs src/lib.rs docs/guide.md .git/config .git/hooks/sample",
        );
        create(&data, "logins.json scratch/c1/jobs/j1.out");
        for (link, target) in [
            ("out", "../../Documents"),
            ("key", "../../.ssh/id_ed25519"),
            ("settings", ".env"),
            ("readme-link", "README.md"),
            ("dangling", "../../new.txt"),
        ] {
            symlink(target, project.join(link)).unwrap();
        }
        let scratch = data.join("scratch/c1");
        let variables = [
            ("HOME", &*home),
            ("SCRATCH", &scratch),
            ("PATH", Path::new(PATH)),
        ];
        let setting = PolicyContext {
            variables: variables
                .map(|(name, value)| (name.to_owned(), value.display().to_string()))
                .into(),
            cwd: project.clone(),
            project: Some(project),
            own_config: home.join(".config/meanwhile"),
            own_roots: vec![data],
            trusted_path: PATH.to_owned(),
            scratch,
            home,
            ..PolicyContext::default()
        };
        Self { _dir: dir, setting }
    }

    fn policy(&self, mode: Mode, rules: &[(Effect, Subject)]) -> Policy {
        let rules = rules
            .iter()
            .cloned()
            .map(|(effect, subject)| Rule { effect, subject })
            .collect();
        Policy {
            mode,
            rules,
            setting: self.setting.clone(),
        }
    }

    fn label(&self, line: &str) -> String {
        let level = match [Mode::Plan, Mode::Cautious, Mode::Full]
            .map(|mode| kind(&self.policy(mode, &[]).on_call(line)))
        {
            ["allow", "allow", "allow"] => "read",
            ["deny", "allow", "allow"] => "write",
            ["deny", "ask", "allow"] => "ask",
            ["deny", "ask", "ask"] => "grave",
            _ => "other",
        };
        let as_a_job = judge(
            &self.policy(Mode::Full, &[]),
            line,
            Purpose::Job,
            Reading::Parsed,
        );
        format!(
            "{level}{}",
            if as_a_job.obstacles.unasked.is_some() {
                "!"
            } else {
                ""
            }
        )
    }
}

fn judge(policy: &Policy, line: &str, purpose: Purpose, reading: Reading) -> Judgement {
    Case {
        policy: policy.clone(),
        line: line.to_owned(),
        purpose,
    }
    .judge(reading)
}

trait Verdicts {
    fn on_call(&self, line: &str) -> Verdict;
    fn on_job(&self, line: &str) -> Verdict;
}

impl Verdicts for Policy {
    fn on_call(&self, line: &str) -> Verdict {
        judge(self, line, Purpose::Call, Reading::Parsed)
            .needs
            .verdict
    }

    fn on_job(&self, line: &str) -> Verdict {
        judge(self, line, Purpose::Job, Reading::Parsed)
            .needs
            .verdict
    }
}

fn kind(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Allow => "allow",
        Verdict::Ask { .. } => "ask",
        Verdict::Deny { .. } => "deny",
    }
}

fn command(words: &str) -> Subject {
    Subject::Command(words.split(' ').map(String::from).collect())
}

#[test]
fn every_line_of_the_table_gets_its_verdict() {
    let mut fixture = Fixture::new();
    let cases: Vec<&str> = include_str!("lines.txt")
        .lines()
        .filter(|case| !case.is_empty() && !case.starts_with('#'))
        .collect();
    assert!(cases.len() >= 200);
    let mut wrong = Vec::new();
    for shell in ["bash", "zsh"] {
        fixture.setting.is_zsh = shell == "zsh";
        for case in &cases {
            let (label, line) = case.split_once(' ').unwrap();
            let (only_for, label) = label.split_once(':').unwrap_or((shell, label));
            let line = line.trim_start().replace('⏎', "\n");
            if only_for == shell && fixture.label(&line) != label {
                wrong.push(format!(
                    "{shell} {}: {case}    {:?}",
                    fixture.label(&line),
                    fixture.policy(Mode::Cautious, &[]).on_call(&line)
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_last_matching_rule_wins_for_each_command_of_a_line() {
    let fixture = Fixture::new();
    let rules = [
        (Effect::Allow, command("cargo")),
        (Effect::Deny, command("cargo publish")),
        (Effect::Ask, command("cat")),
    ];
    for (mode, line, expected) in [
        (Mode::Cautious, "cargo test --all 2>&1 | tail -5", "allow"),
        (Mode::Cautious, "cargo test && make", "ask"),
        (Mode::Cautious, "cargo test > ~/out.txt", "ask"),
        (Mode::Cautious, "cargo test $(make)", "ask"),
        (Mode::Cautious, "cargo run .env", "ask"),
        (Mode::Cautious, "RUSTC_WRAPPER=x cargo test", "ask"),
        (Mode::Cautious, "cargox test", "ask"),
        (Mode::Cautious, "./cargo test", "ask"),
        (Mode::Full, "env A=1 /usr/bin/cargo publish", "deny"),
        (Mode::Full, "nohup bash -c 'cargo publish'", "deny"),
        (Mode::Full, "cat README.md", "ask"),
        (Mode::Manual, "timeout 5 cargo test", "allow"),
        (Mode::Manual, "cargo test | tail", "ask"),
        (Mode::Manual, "cargo test > log", "ask"),
        (Mode::Manual, "ls", "ask"),
        (Mode::Plan, "cargo test", "deny"),
    ] {
        assert_eq!(
            kind(&fixture.policy(mode, &rules).on_call(line)),
            expected,
            "{mode} {line}"
        );
    }
}

#[test]
fn a_paths_target_decides() {
    let fixture = Fixture::new();
    let rules = [
        (Effect::Allow, Subject::Write("~/Documents".into())),
        (Effect::Deny, Subject::Read("docs".into())),
        (Effect::Allow, Subject::Read("~".into())),
        (Effect::Deny, Subject::Read("docs".into())),
    ];
    let (policy, project) = (fixture.policy(Mode::Cautious, &rules), &fixture.setting.cwd);
    for (path, read, write) in [
        ("src/new.rs", "allow", "allow"),
        ("out/new.txt", "allow", "allow"),
        ("dangling", "allow", "ask"),
        ("src/../docs/guide.md", "deny", "allow"),
        ("key", "ask", "ask"),
        (".git/hooks/pre-commit", "allow", "ask"),
        ("../../.local/share/meanwhile/logins.json", "ask", "ask"),
        (
            "../../.local/share/meanwhile/scratch/c1/notes",
            "allow",
            "allow",
        ),
        (
            "../../.local/share/meanwhile/scratch/c1/jobs/j1.out",
            "allow",
            "deny",
        ),
    ] {
        assert_eq!(
            (
                kind(&policy.read(&project.join(path))),
                kind(&policy.write(&project.join(path)))
            ),
            (read, write),
            "{path}"
        );
    }
    assert_eq!(
        kind(
            &fixture
                .policy(Mode::Manual, &[])
                .read(&project.join("README.md"))
        ),
        "ask"
    );
}

#[test]
fn a_job_asks_whatever_the_rules_say_short_of_full() {
    let fixture = Fixture::new();
    let verdicts = Mode::ALL.map(|mode| {
        kind(
            &fixture
                .policy(mode, &[(Effect::Allow, command("make"))])
                .on_job("make"),
        )
    });
    assert_eq!(verdicts, ["deny", "ask", "ask", "ask", "allow"]);
}

#[test]
fn only_a_plain_command_can_be_remembered() {
    let fixture = Fixture::new();
    for (line, expected) in [
        ("cargo test --all | tail", Some("cargo test")),
        ("npm run build", Some("npm run build")),
        ("python3 tools/gen.py", Some("python3 tools/gen.py")),
        ("cargo test; make", None),
        ("bash", None),
        ("rm -rf tmp", None),
        ("sudo ls", None),
        ("cat .env", None),
        ("make > ~/log", None),
    ] {
        let Verdict::Ask { remember, .. } = fixture.policy(Mode::Cautious, &[]).on_call(line)
        else {
            panic!("{line}")
        };
        assert_eq!(
            remember.map(|words| words.join(" ")).as_deref(),
            expected,
            "{line}"
        );
    }
}

#[test]
fn a_deny_rule_holds_against_options_and_recursive_readers() {
    let fixture = Fixture::new();
    let mut policy = fixture.policy(Mode::Full, &[]);
    let deny = |subject| Rule {
        effect: Effect::Deny,
        subject,
    };
    policy.rules = vec![
        deny(Subject::Command(vec!["git".into(), "push".into()])),
        deny(Subject::Read("README.md".into())),
    ];
    for line in ["git -C . push origin", "git --no-pager push"] {
        assert!(
            matches!(policy.on_call(line), Verdict::Deny { .. }),
            "{line}"
        );
    }
    for line in ["grep -r x .", "git grep x", "git diff", "git log -p"] {
        assert!(
            matches!(policy.on_call(line), Verdict::Ask { .. }),
            "{line}"
        );
    }
    for line in ["git commit -m push", "git log --oneline", "grep -r x src"] {
        assert_eq!(policy.on_call(line), Verdict::Allow, "{line}");
    }
}

#[test]
fn a_shadowed_program_is_not_read_only() {
    let mut fixture = Fixture::new();
    let impostor = fixture.setting.home.join("Documents/ls");
    std::fs::write(&impostor, "").unwrap();
    std::fs::set_permissions(&impostor, std::fs::Permissions::from_mode(0o755)).unwrap();
    fixture.setting.variables.insert(
        "PATH".into(),
        format!("{}:{PATH}", impostor.parent().unwrap().display()),
    );
    fixture.setting.defined.insert("cat".into());
    assert_eq!(
        ["ls", "cat README.md", "pwd"].map(|line| fixture.label(line)),
        ["ask", "ask", "read"]
    );
}

#[test]
fn a_monstrous_line_asks_and_its_sudo_is_still_seen() {
    let fixture = Fixture::new();
    for opening in [
        "$(",
        "((",
        "{ ",
        "if true; then ",
        "${x:-",
        "env ",
        "eval ",
        "nohup ",
        "! ",
        "for a in 1 2 3; do ",
        "[[ ( ",
    ] {
        for count in [7, 40, 20_000] {
            let line = format!("{}ls; sudo x", opening.repeat(count));
            assert_eq!(fixture.label(&line), "grave!", "{opening} × {count}");
        }
    }
}

#[test]
fn a_line_that_was_not_parsed_never_gets_a_milder_verdict() {
    let fixture = Fixture::new();
    let verdicts = |line, reading| {
        Mode::ALL.map(|mode| {
            let policy = fixture.policy(mode, &[(Effect::Deny, command("git push"))]);
            let purpose = if mode == Mode::Auto {
                Purpose::Sandboxed(Vec::new())
            } else {
                Purpose::Call
            };
            kind(&judge(&policy, line, purpose, reading).needs.verdict)
        })
    };
    assert_eq!(
        verdicts("ls", Reading::Skimmed),
        ["deny", "ask", "ask", "allow", "allow"]
    );
    assert_eq!(
        verdicts("ls; bash -c 'git push'", Reading::Parsed),
        ["deny"; 5]
    );
    assert_eq!(verdicts("ls; env git push", Reading::Skimmed), ["deny"; 5]);
    assert_eq!(verdicts("ls; sudo x", Reading::Skimmed)[4], "ask");
    for guarded in ["ls; echo x 2>>~/.bashrc", "cat<~/.ssh/id_ed25519"] {
        assert_eq!(verdicts(guarded, Reading::Skimmed)[4], "ask", "{guarded}");
    }
    assert_eq!(
        verdicts("ls", Reading::Unread),
        ["deny", "ask", "ask", "ask", "ask"]
    );
    let unread = judge(
        &fixture.policy(Mode::Full, &[]),
        "ls",
        Purpose::Job,
        Reading::Unread,
    );
    assert!(unread.obstacles.unasked.is_some());
}

#[test]
fn only_a_line_of_known_programs_has_known_changes() {
    let fixture = Fixture::new();
    let (policy, project) = (fixture.policy(Mode::Full, &[]), &fixture.setting.cwd);
    for (line, changed) in [
        ("sleep 5; grep -r x src", (true, vec![])),
        (
            "echo x >>README.md; touch a",
            (true, vec![project.join("README.md"), project.join("a")]),
        ),
        ("make >log", (false, vec![project.join("log")])),
        ("echo x >$UNKNOWN", (false, vec![])),
    ] {
        let judgement = judge(&policy, line, Purpose::Call, Reading::Parsed);
        assert_eq!(
            (judgement.is_fully_known, judgement.files_written),
            changed,
            "{line}"
        );
    }
}

#[test]
fn a_job_may_write_in_the_agents_worktree_that_it_runs_in() {
    let mut fixture = Fixture::new();
    fixture.setting.project = None;
    fixture.setting.cwd.push(".claude/worktrees/fix/src");
    let policy = fixture.policy(Mode::Full, &[]);
    for (file, is_refused) in [
        ("../log", false),
        ("../.envrc", true),
        ("../../../settings.json", true),
    ] {
        let judgement = judge(
            &policy,
            &format!("make >{file}"),
            Purpose::Job,
            Reading::Parsed,
        );
        assert_eq!(judgement.obstacles.unasked.is_some(), is_refused, "{file}");
    }
}
