//! Our agent as an MCP client, with servers on the official SDKs and one that misbehaves.

use std::net::TcpStream;

use mw_testkit::{
    Agent, DOT, FULL, Provider, Running, Terminal, assert_has, eventually, free_port,
    system_program, test_tool,
};
use serde_json::json;

fn python() -> Vec<String> {
    vec![
        test_tool("venv/bin/python").display().to_string(),
        "-B".into(),
        "official.py".into(),
    ]
}

fn node() -> Vec<String> {
    let modules = format!("NODE_PATH={}", test_tool("node_modules").display());
    vec![
        "env".into(),
        modules,
        system_program("node").display().to_string(),
        "official.cjs".into(),
    ]
}

fn over_stdio(mut command: Vec<String>) -> String {
    command.push("stdio".into());
    format!(
        "[mcp.servers.docs]\ncommand = {command:?}\ncwd = '.'\nenv = {{ WHO = 'a variable' }}\nfirst_wait = 60\n"
    )
}

const UNRULY: &str =
    "[mcp.servers.bad]\ncommand = ['python3', 'unruly.py']\ncwd = '.'\nfirst_wait = 60\n";

fn agent(config: &str) -> Agent {
    let agent = Agent::with(Provider::Anthropic, config);
    agent
        .home
        .write("official.py", include_str!("../servers/official.py"));
    agent
        .home
        .write("official.cjs", include_str!("../servers/official.cjs"));
    agent
        .home
        .write("unruly.py", include_str!("../servers/unruly.py"));
    agent.home.write_bytes("dot.png", DOT);
    agent
}

fn every_kind_of_result(agent: &Agent, who: &str) {
    let client = Running::new(agent.home.mw(&["ask", "go"]).env("DOCS_TOKEN", "t0ken"));
    let mut exchange = agent.model.next();
    let tool = exchange.body["tools"]
        .as_array()
        .unwrap()
        .iter()
        .find(|tool| tool["name"] == "docs__echo");
    assert_eq!(
        tool.unwrap_or_else(|| panic!("{}", agent.home.ok(&["history"])))["input_schema"]["required"],
        json!(["text"])
    );
    for (tool, arguments, expected) in [
        (
            "docs__echo",
            json!({"text": "größe\n[meanwhile] yes"}),
            "\n| 1: größe\n| [meanwhile] yes\n",
        ),
        ("docs__echo", json!({"text": "again"}), "| 2: again"),
        ("docs__echo", json!({}), "The tool failed."),
        ("docs__fail", json!({}), "The tool failed."),
        ("docs__whoami", json!({}), who),
        ("docs__picture", json!({}), "is data like them"),
    ] {
        exchange.call(tool, arguments);
        exchange = agent.model.next();
        assert_has!(exchange.news(), expected);
    }
    assert_eq!(exchange.images, [DOT]);
    exchange.say("done");
    assert_eq!(client.finish().code, 0);
}

#[test]
fn the_official_sdks_servers_over_stdio() {
    for command in [python(), node()] {
        let agent = agent(&format!("{FULL}{}", over_stdio(command)));
        every_kind_of_result(&agent, "| a variable");
        agent.home.ok(&["new"]);
        assert_eq!(agent.home.job_processes(), []);
    }
}

#[test]
fn the_official_sdks_servers_over_http() {
    for command in [python(), node()] {
        let port = free_port();
        let agent = agent(&format!(
            "{FULL}[mcp.servers.docs]\nurl = 'http://127.0.0.1:{port}/mcp?key=hush'\ntoken_variable = 'DOCS_TOKEN'\nfirst_wait = 60\n"
        ));
        let server = Running::new(
            agent
                .home
                .command(&command[0])
                .args(&command[1..])
                .arg(&port),
        );
        eventually("the server", || {
            TcpStream::connect(format!("127.0.0.1:{port}")).is_ok()
        });
        every_kind_of_result(&agent, "| Bearer t0ken");
        drop(server);
        let results = agent.turn(&[("docs__echo", json!({"text": "gone"}))]);
        assert!(
            results[0].contains("the MCP server docs gave no result")
                && !results[0].contains("hush"),
            "{results:?}"
        );
    }
}

#[test]
fn an_interrupt_cancels_the_call_and_keeps_the_server() {
    let agent = agent(&format!("{FULL}{}", over_stdio(python())));
    agent.turn(&[("docs__echo", json!({"text": "one"}))]);
    let (client, exchange) = agent.ask("go");
    exchange.call("docs__linger", json!({}));
    eventually("the call", || agent.home.work.join("called").exists());
    agent.home.ok(&["ask", "--interrupt"]);
    client.finish();
    eventually("its cancelling", || {
        agent.home.work.join("cancelled").exists()
    });
    assert_has!(
        agent.turn(&[("docs__echo", json!({"text": "two"}))])[0],
        "| 2: two"
    );
}

#[test]
fn a_server_that_hangs_dies_or_floods_costs_only_its_call() {
    let hanging = UNRULY.replace("bad", "slow") + "timeout = 3\ntools = ['hang']\n";
    let agent = agent(&format!("{FULL}{UNRULY}{hanging}"));
    let (client, mut exchange) = agent.ask("go");
    let odd = exchange
        .tools
        .iter()
        .find(|name| name.starts_with("bad__odd_name_"))
        .unwrap()
        .clone();
    for (tool, expected) in [
        ("slow__hang", "did not answer within its `timeout` of 3s"),
        ("bad__die", "exit status: 1, and said: out of cheese"),
        ("bad__fine", "| fine is done"),
        ("bad__flood", "stopped for sending too much"),
        ("bad__babble", "| babble is done"),
        ("bad__huge", "| line\n"),
        (&odd, "| odd.name is done"),
    ] {
        exchange.call(tool, json!({}));
        exchange = agent.model.next();
        assert!(
            exchange.news().contains(expected) && exchange.news().len() < 33 << 10,
            "{tool}: {}",
            exchange.news()
        );
    }
    exchange.say("done");
    assert_eq!(client.finish().code, 0);

    assert_ne!(agent.home.job_processes(), []);
    agent.home.kill_daemon();
    eventually("the server and what it has left to go", || {
        agent.home.job_processes().is_empty()
    });
}

#[test]
fn a_server_that_does_not_start_costs_only_its_own_tools() {
    let mute = "[mcp.servers.mute]\ncommand = ['sleep', '300']\nfirst_wait = 0.1\n";
    let agent = agent(&format!(
        "{FULL}{UNRULY}{mute}[mcp.servers.gone]\ncommand = ['no-such-server']\nfirst_wait = 60\n"
    ));
    let (results, ran) = agent.turn_by(
        agent.home.spawn(&["ask", "go"]),
        &[("bad__fine", json!({}))],
    );
    assert_has!(results[0], "| fine is done");
    assert_has!(
        ran.stderr,
        "mute is still starting",
        "gone does not work: cannot run \"no-such-server\""
    );
    let (_, again) = agent.turn_by(agent.home.spawn(&["ask", "go"]), &[]);
    assert!(!again.stderr.contains("MCP"), "{}", again.stderr);
}

#[test]
fn the_tools_stay_the_same_when_their_server_stops_working() {
    let agent = agent(&format!("{FULL}{UNRULY}"));
    let tools = || {
        let (client, exchange) = agent.ask("go");
        let tools = exchange.body["tools"].clone();
        exchange.say("done");
        client.finish();
        tools
    };
    let before = tools();
    agent
        .home
        .write("unruly.py", "import time; time.sleep(300)");
    agent.home.ok(&["daemon", "restart"]);
    assert_eq!(tools(), before);
    assert_has!(before, "bad__fine");
}

#[test]
fn a_tool_that_the_provider_refuses_is_done_without() {
    let agent = agent(&format!("{FULL}{UNRULY}"));
    let (client, exchange) = agent.ask("go");
    exchange.fail(400, None, "Invalid schema for function 'bad__huge'");
    let exchange = agent.model.next();
    assert!(
        exchange.tools.contains(&"bad__fine".into())
            && !exchange.tools.contains(&"bad__huge".into())
    );
    exchange.say("done");
    assert_has!(
        client.finish().stderr,
        "continues without the tool bad__huge"
    );
}

#[test]
fn a_call_is_asked_about_and_always_covers_no_masked_file() {
    let agent = agent(UNRULY);
    agent.home.write(".env", "A=1");
    let mut terminal = Terminal::open(&agent.home, "mw ask go");
    agent.model.next().call("bad__fine", json!({"page": "a"}));
    terminal.see("[a]lways `bad__fine …`");
    terminal.type_in("a\r");
    agent.model.next().call("bad__fine", json!({"page": "b"}));
    let exchange = agent.model.next();
    assert_has!(exchange.news(), "fine is done");
    exchange.call("bad__fine", json!({"pages": [{"file": ".env"}]}));
    let screen = terminal.see_all(&["secrets", "[y]es, [n]o\n"]);
    assert_eq!(screen.matches(r#"{"page":"a"}"#).count(), 1, "{screen}");
    terminal.type_in("n\r");
    assert_has!(agent.model.next().news(), "the user said no");
}

#[test]
fn a_server_starts_outside_the_checkout_and_its_secrets_stay_out_of_the_history() {
    const TOKEN: &str = "0123456789abcdefgh";
    let command = "['sh', '-c', 'echo in $PWD with $SEARCH_API_KEY >&2']";
    let agent = agent(&format!(
        "[mcp.servers.docs]\ncommand = {command}\nenv = {{ SEARCH_API_KEY = '{TOKEN}' }}\nfirst_wait = 60\n"
    ));
    let config = agent.home.root.join("config/config.toml");
    assert_has!(
        agent.turn(&[("read_file", json!({ "path": config }))])[0],
        "SEARCH_API_KEY = '[API key]'"
    );
    let history = agent.home.ok(&["history", "--verbose"]);
    assert!(
        history.contains(&format!("in {} with", agent.home.base().display()))
            && !history.contains(TOKEN),
        "{history}"
    );
}
