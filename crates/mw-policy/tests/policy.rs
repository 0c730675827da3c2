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
        let programs = ".venv/bin/python .venv/bin/pip .venv/bin/pytest node_modules/.bin/vite";
        create(&project, programs);
        for program in programs.split(' ') {
            std::fs::set_permissions(
                project.join(program),
                std::fs::Permissions::from_mode(0o755),
            )
            .unwrap();
        }
        create(&project, ".venv/pyvenv.cfg");
        std::fs::write(
            project.join(".venv/bin/activate"),
            format!("VIRTUAL_ENV={}/.venv", project.display()),
        )
        .unwrap();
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

fn job(words: &str) -> Subject {
    Subject::Job(words.split(' ').map(String::from).collect())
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

/// The rules that "always" would add, as one would write them.
fn remembered(verdict: Verdict) -> String {
    let Verdict::Ask { remember, .. } = verdict else {
        panic!("{verdict:?}")
    };
    let written = |rule: &Rule| match &rule.subject {
        Subject::Command(words) => words.join(" "),
        Subject::Job(words) => format!("job {}", words.join(" ")),
        other => panic!("{other:?}"),
    };
    remember.iter().map(written).collect::<Vec<_>>().join("; ")
}

#[test]
fn always_remembers_a_sensible_prefix_of_each_command_that_asks() {
    let fixture = Fixture::new();
    let policy = fixture.policy(Mode::Cautious, &[]);
    for (line, expected) in [
        ("cargo test --all | tail", "cargo test"),
        ("npm run build -- --mode test", "npm run build"),
        ("python3 tools/gen.py --all", "python3 tools/gen.py"),
        ("python3 -m pytest tests/test_a.py -q", "python3 -m pytest"),
        ("python3 -m pip install -e .", "python3 -m pip install"),
        ("uv run pytest -x", "uv run pytest"),
        ("npx vite build --minify", "npx vite build"),
        ("python3 manage.py test shop", "python3 manage.py test"),
        ("python3 -m venv .venv", "python3 -m venv .venv"),
        ("poetry run sh -c ls", ""),
        (
            "cd src && cargo fmt && cargo test 2>&1 | tail -5",
            "cargo fmt; cargo test",
        ),
        ("git add -A && git commit -m x", "git add; git commit"),
        (".venv/bin/pytest tests -q", "pytest"),
        (".venv/bin/python -m pytest -k x", "python -m pytest"),
        ("./node_modules/.bin/vite build", "vite build"),
        (
            ". .venv/bin/activate && pytest",
            "source .venv/bin/activate; pytest",
        ),
        // No rule is offered that would also cover something harmful.
        ("bash", ""),
        ("python3 -", ""),
        ("python3 -c 'print(1)'", ""),
        ("uv run python", ""),
        ("npx", ""),
        ("npx rm x", ""),
        ("rm -rf tmp", ""),
        ("cargo test && rm -rf target", ""),
        ("git checkout -b x", ""),
        ("git push", ""),
        ("sudo ls", ""),
        ("cat .env", ""),
        ("make > ~/log", ""),
        ("a && b && c && d && e", ""),
    ] {
        assert_eq!(remembered(policy.on_call(line)), expected, "{line}");
    }
}

#[test]
fn only_a_rule_for_jobs_lets_a_job_start_unasked() {
    let fixture = Fixture::new();
    let policy = fixture.policy(
        Mode::Cautious,
        &[
            (Effect::Allow, command("make")),
            (Effect::Allow, job("npm run dev")),
        ],
    );
    for line in [
        "npm run dev",
        "cd src && npm run dev -- --port 5000 2>&1 | tee dev.log",
    ] {
        assert_eq!(
            [policy.on_job(line), policy.on_call(line)],
            [Verdict::Allow, Verdict::Allow],
            "{line}"
        );
    }
    for (line, expected) in [
        ("make -j4", "job make -j4"),
        ("make && npm run dev", "job make"),
        ("tail -f build.log", "job tail -f build.log"),
        ("npm run dev; rm x", ""),
        ("npm run dev > ~/log", ""),
    ] {
        assert_eq!(remembered(policy.on_job(line)), expected, "{line}");
    }
    let plan = Policy {
        mode: Mode::Plan,
        ..policy
    };
    assert_eq!(kind(&plan.on_job("npm run dev")), "deny");
}

#[test]
fn a_virtual_environment_voids_no_rule_and_makes_none_wider() {
    let mut fixture = Fixture::new();
    let rules = [
        (Effect::Allow, command("pytest")),
        (Effect::Allow, command("cargo test")),
    ];
    let verdicts = |fixture: &Fixture, lines: [&str; 3]| {
        lines.map(|line| kind(&fixture.policy(Mode::Cautious, &rules).on_call(line)))
    };
    assert_eq!(
        verdicts(
            &fixture,
            [
                ".venv/bin/pytest",
                "source .venv/bin/activate && pytest",
                "cd src; . ../.venv/bin/activate; pytest"
            ]
        ),
        ["allow"; 3]
    );
    assert_eq!(
        verdicts(
            &fixture,
            [
                "source .venv/bin/activate && cargo test",
                "source script.sh && pytest",
                "./pytest"
            ]
        ),
        ["ask"; 3]
    );

    assert_eq!(
        fixture
            .policy(
                Mode::Cautious,
                &[(Effect::Allow, command("python3 -m unittest"))]
            )
            .on_call(".venv/bin/python -m unittest"),
        Verdict::Allow
    );
    let activated = format!("{}:{PATH}", fixture.setting.cwd.join(".venv/bin").display());
    fixture.setting.variables.insert("PATH".into(), activated);
    assert_eq!(
        verdicts(&fixture, ["pytest -q", "pip list", "ls"]),
        ["allow"; 3]
    );
    assert_eq!(
        verdicts(&fixture, ["python x.py", "pip install x", "pytest > ~/log"]),
        ["ask"; 3]
    );
}

#[test]
fn a_program_of_the_project_cannot_pass_for_one_of_the_users() {
    let fixture = Fixture::new();
    let policy = fixture.policy(
        Mode::Cautious,
        &[
            (Effect::Allow, command("sh x")),
            (Effect::Allow, command("docs__get")),
        ],
    );
    for line in [
        "node_modules/.bin/sh x",
        ".venv/bin/sh x",
        "node_modules/.bin/docs__get",
    ] {
        assert_eq!(kind(&policy.on_call(line)), "ask", "{line}");
    }
}

#[test]
fn a_virtual_environment_that_came_with_a_clone_runs_nothing_unasked() {
    let fixture = Fixture::new();
    assert_eq!(fixture.label(".venv/bin/pip list"), "read");
    std::fs::write(
        fixture.setting.cwd.join(".venv/bin/activate"),
        "VIRTUAL_ENV=/elsewhere/.venv",
    )
    .unwrap();
    assert_eq!(fixture.label(".venv/bin/pip list"), "ask");
}

#[test]
fn curl_may_only_look_at_the_agents_own_servers() {
    let mut fixture = Fixture::new();
    fixture.setting.own_ports = vec![5173];
    for line in [
        "curl -s http://localhost:5173/ | head",
        "curl -sS -o /dev/null -w '%{http_code}' 127.0.0.1:5173/src/main.js",
    ] {
        assert_eq!(fixture.label(line), "read", "{line}");
    }
    for rest in [
        "localhost:5174",
        "localhost:5173 example.com",
        "localhost:5173@example.com",
        "localhost:5173/.env",
        "localhost:5173/@fs/etc/passwd",
        "localhost:5173/%2eenv",
        "-X DELETE localhost:5173",
        "-d a=1 localhost:5173",
        "-o out localhost:5173",
        "-sL localhost:5173",
        "-w '%output{x}' localhost:5173",
        "localhost:5173/$X",
        "-K options",
        "localhost:5173/id_rsa?raw",
        "localhost:5173/settings",
    ] {
        assert!(
            fixture.label(&format!("curl {rest}")).starts_with("ask"),
            "{rest}"
        );
    }
}

#[test]
fn in_the_sandbox_an_install_needs_its_registry_and_lost_work_the_reviewer() {
    let fixture = Fixture::new();
    let exits = |line: &str| {
        let needs = judge(
            &fixture.policy(Mode::Auto, &[]),
            line,
            Purpose::Sandboxed(Vec::new()),
            Reading::Parsed,
        )
        .needs;
        assert!(
            needs.verdict == Verdict::Allow && !needs.is_for_the_user,
            "{line}"
        );
        needs
            .exits
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
    };
    for (line, hosts) in [
        ("pip install x", 2),
        (".venv/bin/python -m pip install -e .", 2),
        ("uv sync", 2),
        ("cd src && npm ci", 1),
        ("cargo add x", 2),
    ] {
        assert_eq!(
            exits(line)
                .iter()
                .filter(|exit| exit.starts_with("connect to "))
                .count(),
            hosts,
            "{line}"
        );
    }
    for line in [
        "pip install -i https://mirror.example/simple x",
        "export npm_config_registry=https://mirror.example; npm i",
    ] {
        assert_eq!(exits(line), ["connect to mirror.example"], "{line}");
    }
    for rest in [
        "reset --hard",
        "-C src reset --ha HEAD~1",
        "clean -fdx",
        "checkout -- src",
        "checkout .",
        "checkout HEAD~1 README.md",
        "checkout -f main",
        "restore src",
        "restore -SW .",
        "switch --discard-changes main",
        "stash drop",
        "stash clear",
        "branch -D x",
        "push --force",
        "push origin +main",
        "push origin :old",
        "worktree remove --force x",
        "reflog expire --all",
        "rm -rf src",
        "reset $(cat how)",
    ] {
        for line in [
            format!("git {rest}"),
            format!("make; nohup bash -c 'git {rest}'"),
        ] {
            assert!(
                exits(&line)
                    .concat()
                    .starts_with("throw work away with git "),
                "{line}"
            );
        }
    }
    for line in [
        "npm test",
        "npm install --offline",
        "pip install --no-index x.whl",
        "git reset HEAD src",
        "git clean -n",
        "git checkout -b src",
        "git checkout main",
        "git restore --staged .",
        "git stash",
        "git stash pop",
        "git branch -d x",
        "git commit -m 'reset --hard'",
    ] {
        assert_eq!(exits(line), [""; 0], "{line}");
    }
}

#[test]
fn a_servers_tool_is_judged_like_a_command() {
    let fixture = Fixture::new();
    let verdict = |mode, rules: &[(Effect, Subject)], text| {
        fixture
            .policy(mode, rules)
            .server_tool("docs__get", "docs__", &[text])
    };
    assert_eq!(
        Mode::ALL.map(|mode| kind(&verdict(mode, &[], "a"))),
        ["deny", "ask", "ask", "ask", "allow"]
    );
    assert_eq!(remembered(verdict(Mode::Cautious, &[], "a")), "docs__get");
    let all = [(Effect::Allow, command("docs__"))];
    assert_eq!(
        ["README.md", ".env", "file://~/.ssh/id_ed25519"].map(|text| kind(&verdict(
            Mode::Cautious,
            &all,
            text
        ))),
        ["allow", "ask", "ask"]
    );
    assert_eq!(
        kind(&verdict(
            Mode::Full,
            &[(Effect::Deny, command("docs__"))],
            "a"
        )),
        "deny"
    );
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
