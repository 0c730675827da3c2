//! Two everyday tasks from start to end, with real programs, and how many questions each raises.

use mw_testkit::{
    Agent, Running, Terminal, assert_has, eventually, free_port, system_program, test_tool,
};
use serde_json::{Value, json};

/// A call, and what its result must say.
type Step = (&'static str, Value, &'static str);

fn shell(line: &str, expected: &'static str) -> Step {
    ("shell", json!({ "command": line }), expected)
}

/// Does a task in a new conversation, answering "always" to every question. Returns what was asked about.
fn questions_of(agent: &Agent, key: &str, mode: &str, steps: &[Step]) -> Vec<String> {
    let node = system_program("npm")
        .parent()
        .unwrap()
        .display()
        .to_string();
    let mut terminal = Terminal::open(
        &agent.home,
        &format!("PATH=$PATH:{node} mw ask --conversation {key} --mode {mode} go | cat"),
    );
    let (asked, mut answered) = (|| agent.questions(&["--conversation", key]), 0);
    let mut exchange = agent.model.next();
    for (tool, arguments, expected) in steps {
        exchange.call(tool, arguments.clone());
        eventually("a question or the result", || {
            !agent.model.is_idle() || asked().len() > answered
        });
        if agent.model.is_idle() {
            terminal.read_until("in this project: ");
            terminal.type_in("a\r");
            answered += 1;
        }
        exchange = agent.model.next();
        if exchange.tools.is_empty() {
            assert_has!(exchange.news(), "connect to ");
            exchange.say("ALLOW: an ordinary install");
            exchange = agent.model.next();
        }
        assert_has!(exchange.news(), *expected);
    }
    exchange.say("Done.");
    terminal.finish();
    asked()
}

/// Each run begins from the same files. The last one has none of the rules that the first has left.
fn count_questions(agent: &Agent, reset: impl Fn(), steps: &[Step]) -> [Vec<String>; 3] {
    [
        ("first", "cautious"),
        ("second", "cautious"),
        ("third", "auto"),
    ]
    .map(|(key, mode)| {
        if mode == "auto" {
            agent.home.ok(&["project", "remove"]);
            agent.home.ok(&["project", "add"]);
        }
        reset();
        questions_of(agent, key, mode, steps)
    })
}

#[test]
fn a_python_fix_with_a_venv() {
    let agent = Agent::new("");
    let home = &agent.home;
    home.write(
        "test_stats.py",
        "from stats import mean\n\ndef test_mean():\n    assert mean([1, 2]) == 1.5\n",
    );
    home.write(".gitignore", ".venv\n__pycache__\n.pytest_cache\n");
    // It takes pip and pytest from elsewhere, so that no package has to be fetched.
    let venv = format!(
        "git init -q; /usr/bin/python3 -m venv --without-pip --system-site-packages .venv; cp -r {}/lib/*/site-packages/pip .venv/lib/*/site-packages
         for program in pip pytest; do printf '#!/bin/sh\\nexec {}/.venv/bin/python -m %s \"$@\"' $program >.venv/bin/$program; chmod +x .venv/bin/$program; done",
        test_tool("venv").display(), home.work.display()
    );
    assert_eq!(
        Running::new(home.command("bash").args(["-ec", &venv]))
            .finish()
            .stderr,
        ""
    );
    let steps = [
        shell("git status --short && ls -a", "stats.py"),
        shell(
            ".venv/bin/pip list --disable-pip-version-check | grep -i pytest",
            "| pytest",
        ),
        shell(
            "source .venv/bin/activate && python -m pytest -q 2>&1 | tail -20",
            "1 failed",
        ),
        ("read_file", json!({"path": "stats.py"}), "//"),
        (
            "edit_file",
            json!({"path": "stats.py", "old_string": "//", "new_string": "/"}),
            "Changed",
        ),
        shell("python -m pytest test_stats.py::test_mean -q", "1 passed"),
        shell("pytest -q", "1 passed"),
        shell(".venv/bin/pytest -x && git diff --stat", "1 passed"),
        shell(
            "pip list --disable-pip-version-check >/dev/null",
            "Exit code 0",
        ),
    ];
    let asked = count_questions(
        &agent,
        || {
            home.write(
                "stats.py",
                "def mean(items):\n    return sum(items) // len(items)\n",
            );
        },
        &steps,
    );
    assert_eq!(asked.each_ref().map(Vec::len), [2, 0, 0], "{asked:?}");
}

#[test]
fn a_vite_feature_with_a_dev_server() {
    let modules = test_tool("node_modules").canonicalize().unwrap();
    let agent = Agent::new(&format!("[sandbox]\nunmask = [{modules:?}]\n"));
    let (home, port) = (&agent.home, free_port());
    let scripts = json!({"dev": format!("vite --host 127.0.0.1 --port {port} --strictPort"), "build": "vite build"});
    home.write("package.json", &json!({"name": "app", "scripts": scripts, "devDependencies": {"vite": format!("file:{}/vite", modules.display())}}).to_string());
    home.write(
        ".npmrc",
        "offline=true\naudit=false\nupdate-notifier=false\nignore-scripts=true\nbin-links=false\n",
    );
    home.write(".gitignore", "node_modules\ndist\n");
    home.write(
        "index.html",
        r#"<script type="module" src="/main.js"></script>"#,
    );
    let start = json!({"command": "npm run dev", "name": "dev", "service": true, "ready": {"port": port.parse::<u16>().unwrap()}});
    let steps = [
        shell("cat package.json && git status --short", "vite build"),
        shell("npm install", "Exit code 0"),
        shell("npm ls --depth=0", "vite@"),
        ("shell", start, "Started"),
        (
            "write_file",
            json!({"path": "counter.js", "content": "export const count = 42;\n"}),
            "counter.js",
        ),
        (
            "edit_file",
            json!({"path": "main.js", "old_string": "console.log(1)", "new_string": "import { count } from './counter.js'; console.log(count)"}),
            "Changed",
        ),
        shell(
            &format!("curl -s http://127.0.0.1:{port}/counter.js | head -5"),
            "count = 42",
        ),
        ("job_output", json!({"id": "dev"}), "dev"),
        ("job_restart", json!({"id": "dev"}), "dev"),
        shell("npm run build 2>&1 | tail -5", "built in"),
        ("job_stop", json!({"id": "dev"}), "stopped"),
    ];
    let reset = || {
        // npm is kept from linking the program itself, since that would change a file that all tests share.
        home.sh("git init -q; rm -f counter.js; mkdir -p node_modules/.bin; ln -sf ../vite/bin/vite.js node_modules/.bin/vite");
        home.write("main.js", "console.log(1)");
    };
    let asked = count_questions(&agent, reset, &steps);
    assert_eq!(asked.each_ref().map(Vec::len), [3, 0, 0], "{asked:?}");
}
