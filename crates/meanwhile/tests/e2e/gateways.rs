//! Reaching a model as the caller's environment says: its server, its proxy and its certificates.

use mw_testkit::assert_has;
use mw_testkit::{
    Agent, COMPANY_PROXY, FULL, Home, Model, Provider, Running, Terminal, eventually,
    system_program,
};
use serde_json::json;

const KEY: &str = "dummy-gateway-key";

/// A home whose configuration names no server. Its proxy leads nowhere, so that no mistake reaches a vendor.
fn without_a_server(provider: Provider) -> Agent {
    let config = format!(
        "[model]\nprovider = '{}'\nname = 'scripted'\n{FULL}",
        provider.name()
    );
    let mut home = Home::with_config(&config);
    home.wrapper = ["env", "HTTPS_PROXY=http://127.0.0.1:9"]
        .map(String::from)
        .into();
    Agent {
        home,
        model: Model::start(provider),
    }
}

#[test]
fn the_providers_own_variables_name_the_server() {
    for (provider, server, key) in [
        (
            Provider::Anthropic,
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_API_KEY",
        ),
        (Provider::OpenAi, "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        (Provider::OpenAiChat, "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        (Provider::Gemini, "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
        (Provider::Ollama, "OLLAMA_HOST", "OLLAMA_API_KEY"),
    ] {
        let Agent { home, model } = without_a_server(provider);
        let url = format!("{}?tenant=a/b", model.url());
        let client = Running::new(home.mw(&["ask", "go"]).envs([(server, &*url), (key, KEY)]));
        let exchange = model.next();
        assert_eq!(exchange.key.as_deref(), Some(KEY));
        assert_has!(exchange.target, "?tenant=a/b");
        exchange.say("done");
        assert_eq!(client.finish().code, 0);
    }
}

#[test]
fn after_a_restart_a_wake_goes_to_the_same_server_or_waits() {
    let agent = without_a_server(Provider::OpenAi);
    let Agent { home, model } = &agent;
    home.sh(&format!("echo {KEY} | mw login"));
    let start = (
        "shell",
        json!({"command": "read <gate", "background": true}),
    );
    for loses_the_environment in [false, true] {
        let client = Running::new(home.mw(&["ask", "go"]).env("OPENAI_BASE_URL", model.url()));
        agent.turn_by(client, std::slice::from_ref(&start));
        home.ok(&["daemon", "restart"]);
        if loses_the_environment {
            home.sh("find $MW_HOME/runtime -name state.json -delete");
        }
        home.open_gate();
        if loses_the_environment {
            eventually("the note", || {
                home.ok(&["history"])
                    .contains("the model's server was set by")
            });
        } else {
            model.next().say("It has ended.");
            agent.await_turns(2);
        }
    }
}

#[test]
fn a_proxy_and_a_certificate_count_although_the_daemon_started_without_them() {
    let model = Model::start(Provider::Anthropic);
    let home = Home::with_config(&model.config().replace(&model.url(), "https://model.test"));
    home.ok(&["status"]);
    let openssl = system_program("openssl");
    let made = home.sh(&format!(
        "new() {{ {} req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \"$@\"; }}
         new -subj /CN=company -keyout ca.key -out ca.pem &&
         new -subj /CN=model.test -CA ca.pem -CAkey ca.key -keyout key -out cert \
             -addext subjectAltName=DNS:model.test -addext basicConstraints=CA:FALSE && cat cert key >both",
        openssl.display()
    ));
    assert_eq!(made.code, 0, "{}", made.stderr);
    let arguments = ["-c", COMPANY_PROXY, &model.port().to_string(), "both"];
    let mut proxy = Running::new(home.command("python3").args(arguments));
    let url = format!("http://me:pw@127.0.0.1:{}", proxy.read_until("\n").trim());
    let ask = |variables: &[(&str, &str)]| {
        Running::new(home.mw(&["ask", "go"]).envs(variables.iter().copied()))
    };

    assert_has!(
        ask(&[("https_proxy", &url)]).finish().stderr,
        "certificate",
        "set SSL_CERT_FILE"
    );
    let missing = ask(&[("HTTPS_PROXY", &url), ("SSL_CERT_FILE", "gone.pem")]).finish();
    assert_has!(missing.stderr, "gone.pem (SSL_CERT_FILE)");
    for variable in ["HTTPS_PROXY", "ALL_PROXY"] {
        let client = ask(&[(variable, &url), ("SSL_CERT_FILE", "ca.pem")]);
        model.next().say("done");
        assert_eq!(client.finish().code, 0);
        assert_eq!(proxy.read_until("\n"), "CONNECT model.test:443 bWU6cHc=\n");
    }
}

#[test]
fn a_closed_terminals_key_serves_its_last_wake_and_is_then_forgotten() {
    let agent = Agent::new(FULL);
    let terminal = Terminal::open(
        &agent.home,
        &format!("OPENAI_API_KEY={KEY} mw ask go | cat"),
    );
    agent.model.next().call(
        "shell",
        json!({"command": "read <gate", "background": true}),
    );
    agent.model.next().say("It runs.");
    terminal.finish();
    agent.home.open_gate();
    let woken = agent.model.next();
    assert_eq!(woken.key.as_deref(), Some(KEY));
    woken.say("It has ended.");

    let conversation = agent.home.json(&["show", "j1"])["conversation"].take();
    let history = || {
        agent
            .home
            .ok(&["history", "--conversation", conversation.as_str().unwrap()])
    };
    eventually("the wake to end", || {
        history().matches("tokens in").count() == 2
    });
    agent.home.ok(&["restart", "j1"]);
    agent.home.open_gate();
    eventually("the note", || {
        history().contains("the API key is no longer available")
    });
}

#[test]
fn a_wake_without_the_prompts_key_does_not_go_to_another_provider() {
    let Agent { home, model } = without_a_server(Provider::OpenAi);
    home.configure(FULL);
    home.sh(&format!("echo {KEY} | mw login anthropic"));
    let variables = [
        ("OPENAI_BASE_URL", model.url()),
        ("OPENAI_API_KEY", "dummy".into()),
    ];
    let client = Running::new(home.mw(&["ask", "go"]).envs(variables));
    let agent = Agent { home, model };
    agent.turn_by(
        client,
        &[(
            "shell",
            json!({"command": "read <gate", "background": true}),
        )],
    );
    agent.home.ok(&["daemon", "restart"]);
    agent.home.open_gate();
    eventually("the note", || {
        agent
            .home
            .ok(&["history"])
            .contains("the API key is no longer available")
    });
}
