//! An installation whose agent talks to a scripted model, in a project.

use serde_json::{Value, json};

use super::{Exchange, Home, Model, Provider, Ran, Running};

pub const FULL: &str = "[permissions]\nmode = 'full'\nallow_full = true\n";

pub struct Agent {
    pub home: Home,
    pub model: Model,
}

impl Agent {
    /// `config` follows the keys of `[model]`.
    pub fn new(config: &str) -> Self {
        Self::with(Provider::OpenAiChat, config)
    }

    pub fn with(provider: Provider, config: &str) -> Self {
        Self::at(Model::start(provider), config)
    }

    pub fn at(model: Model, config: &str) -> Self {
        let home = Home::with_config(&format!("{}{config}", model.config()));
        home.ok(&["project", "add"]);
        Self { home, model }
    }

    /// Sends a prompt, and returns the client with the model's first request.
    #[track_caller]
    pub fn ask(&self, prompt: &str) -> (Running, Exchange) {
        (self.home.spawn(&["ask", prompt]), self.model.next())
    }

    /// One whole turn of calls, made one after another. Returns their results.
    #[track_caller]
    pub fn turn(&self, calls: &[(&str, Value)]) -> Vec<String> {
        self.turn_by(self.home.spawn(&["ask", "go"]), calls).0
    }

    #[track_caller]
    pub fn turn_by(&self, client: Running, calls: &[(&str, Value)]) -> (Vec<String>, Ran) {
        let (mut exchange, mut results) = (self.model.next(), Vec::new());
        for (tool, arguments) in calls {
            exchange.call(tool, arguments.clone());
            exchange = self.model.next();
            results.push(exchange.news());
        }
        exchange.say("done");
        let ran = client.finish();
        assert_eq!(ran.code, 0, "{}", ran.stderr);
        (results, ran)
    }

    /// One turn of foreground shell calls.
    #[track_caller]
    pub fn shell<const N: usize>(&self, lines: [&str; N]) -> [String; N] {
        self.turn(&lines.map(|line| ("shell", json!({"command": line}))))
            .try_into()
            .unwrap()
    }

    /// One turn that starts a job, with these options.
    #[track_caller]
    pub fn start(&self, line: &str, mut options: Value) {
        (options["command"], options["background"]) = (line.into(), true.into());
        let results = self.turn(&[("shell", options)]);
        assert!(results[0].starts_with("Started"), "{results:?}");
    }

    /// What has been asked about in the conversation that these options name.
    pub fn questions(&self, options: &[&str]) -> Vec<String> {
        let history = self.home.json(&[options, &["history"]].concat());
        let asked = history
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["type"] == "question");
        asked
            .map(|entry| entry["subject"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Returns once the conversation has had this many turns, and is idle.
    pub fn await_turns(&self, turns: usize) {
        let ended = || {
            self.home
                .json(&["history"])
                .as_array()
                .unwrap()
                .iter()
                .filter(|entry| entry["type"] == "end")
                .count()
        };
        super::eventually("turns to end", || ended() >= turns);
    }
}
