//! A model server that speaks the providers' wire formats and says what the test tells it to.

mod anthropic;
mod dialect;
mod gemini;
mod history;
mod http;
mod images;
mod ollama;
mod openai;
mod openai_chat;
mod server;
mod signatures;

use std::net::{Shutdown, TcpStream};

use dialect::{Dialect, Script};
use history::{Entry, Prompt, ensure};
use serde_json::Value;
use server::Server;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Provider {
    Anthropic,
    /// The Responses API.
    OpenAi,
    OpenAiChat,
    Gemini,
    Ollama,
}

impl Provider {
    pub const ALL: [Self; 5] = [
        Self::Anthropic,
        Self::OpenAi,
        Self::OpenAiChat,
        Self::Gemini,
        Self::Ollama,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
            Self::OpenAiChat => "openai-chat",
            Self::Gemini => "gemini",
            Self::Ollama => "ollama",
        }
    }

    fn dialect(self) -> Dialect {
        match self {
            Self::Anthropic => anthropic::DIALECT,
            Self::OpenAi => openai::DIALECT,
            Self::OpenAiChat => openai_chat::DIALECT,
            Self::Gemini => gemini::DIALECT,
            Self::Ollama => ollama::DIALECT,
        }
    }
}

pub struct Model {
    provider: Provider,
    /// Some rules hold only for some models, as they do at the providers.
    name: &'static str,
    server: Server,
}

impl Model {
    pub fn start(provider: Provider) -> Self {
        Self::named(provider, "scripted")
    }

    pub fn named(provider: Provider, name: &'static str) -> Self {
        Self {
            provider,
            name,
            server: Server::start(provider.dialect()),
        }
    }

    pub fn port(&self) -> u16 {
        self.server.address.port()
    }

    /// Without any path.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.address)
    }

    pub fn config(&self) -> String {
        let (provider, name) = (self.provider.name(), self.name);
        let url = self.url() + self.provider.dialect().base;
        format!("[model]\nprovider = \"{provider}\"\nname = \"{name}\"\nbase_url = \"{url}\"\n")
    }

    /// Waits for a chat request, and panics if the provider would reject it.
    #[track_caller]
    pub fn next(&self) -> Exchange {
        let (request, stream) = self.take();
        let (body, prompt) = match self.accept(&request) {
            Ok(accepted) => accepted,
            Err(reason) => panic!(
                "{} would reject this request: {reason}\n{}",
                self.provider.name(),
                String::from_utf8_lossy(&request.body)
            ),
        };
        self.exchange(request, stream, body, prompt)
    }

    /// Waits for a request that the provider would reject, and rejects it. Returns the reason.
    #[track_caller]
    pub fn reject_next(&self) -> String {
        let (request, stream) = self.take();
        let reason = self
            .accept(&request)
            .err()
            .expect("the provider would take this request");
        http::send_json(
            &stream,
            400,
            None,
            &(self.provider.dialect().error)(400, &reason),
        );
        reason
    }

    /// Waits for a request of another client, whatever its faults.
    #[track_caller]
    pub fn next_unchecked(&self) -> Exchange {
        let (request, stream) = self.take();
        let body = serde_json::from_slice(&request.body).unwrap();
        self.exchange(request, stream, body, Prompt::default())
    }

    #[track_caller]
    fn take(&self) -> (http::Request, TcpStream) {
        let name = self.provider.name();
        self.server
            .take()
            .unwrap_or_else(|| panic!("gave up waiting for a request to {name}"))
    }

    fn exchange(
        &self,
        request: http::Request,
        stream: TcpStream,
        body: Value,
        prompt: Prompt,
    ) -> Exchange {
        let (header, prefix) = self.provider.dialect().key;
        let key = request
            .header(header)
            .and_then(|value| value.strip_prefix(prefix));
        Exchange {
            key: key.map(str::to_owned),
            target: request.target,
            body,
            system: prompt.system.join("\n"),
            tools: prompt.tools,
            images: prompt.images,
            messages: prompt
                .history
                .into_iter()
                .map(Entry::into_message)
                .collect(),
            provider: self.provider,
            stream,
        }
    }

    /// No chat request has arrived that `next` has not yet returned.
    pub fn is_idle(&self) -> bool {
        self.server.is_idle()
    }

    fn accept(&self, request: &http::Request) -> Result<(Value, Prompt), String> {
        let dialect = self.provider.dialect();
        ensure(
            request.method == "POST" && (dialect.is_chat)(request),
            &format!(
                "{} {} is not a request for a streamed chat",
                request.method, request.target
            ),
        )?;
        let body: Value = serde_json::from_slice(&request.body).map_err(|e| e.to_string())?;
        let mut prompt = (dialect.read)(request, &body)?;
        prompt.images = images::read(self.provider, self.name, &body)?;
        history::check(&prompt.history)?;
        signatures::check(self.provider, &prompt.history)?;
        Ok((body, prompt))
    }
}

/// A request that awaits its answer.
pub struct Exchange {
    /// From the provider's own auth header.
    pub key: Option<String>,
    /// The path and the query.
    pub target: String,
    pub body: Value,
    pub system: String,
    pub tools: Vec<String>,
    pub images: Vec<Vec<u8>>,
    /// The history, without the system prompt.
    pub messages: Vec<Message>,
    provider: Provider,
    stream: TcpStream,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    User(String),
    Assistant {
        text: String,
        calls: Vec<(String, Value)>,
    },
    Result(String),
}

#[derive(Clone, Default)]
pub struct Reply {
    /// Empty for none.
    pub reasoning: &'static str,
    pub text: String,
    /// Tool names, and arguments as raw text that may be malformed JSON.
    pub calls: Vec<(&'static str, String)>,
    /// Ended by the output token limit.
    pub cut_off: bool,
    /// Ended by a refusal or a filter, after all else in it.
    pub refused: bool,
    /// More reasoning and then this text follow the first, where the API keeps them apart.
    pub afterthought: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Stall,
    /// The connection closes in the middle of the chunked body.
    Drop,
    /// The HTTP body ends cleanly.
    EndEarly,
    /// The provider's in-stream error, then a clean end.
    ErrorEvent,
}

impl Exchange {
    /// What the model is told since it last spoke.
    pub fn news(&self) -> String {
        let mut texts = Vec::new();
        for message in &self.messages {
            match message {
                Message::User(text) | Message::Result(text) => texts.push(text.as_str()),
                Message::Assistant { .. } => texts.clear(),
            }
        }
        texts.join("\n")
    }

    pub fn say(self, text: &str) {
        self.reply(&Reply {
            text: text.to_owned(),
            ..Reply::default()
        });
    }

    pub fn call(self, tool: &str, arguments: Value) {
        // `Reply` takes only names that live forever.
        let tool: &'static str = tool.to_owned().leak();
        self.reply(&Reply {
            calls: vec![(tool, arguments.to_string())],
            ..Reply::default()
        });
    }

    pub fn reply(self, reply: &Reply) {
        let script = self.begin(reply);
        http::send_events(&self.stream, &script.closing);
        http::end_stream(&self.stream);
    }

    pub fn fail(self, status: u16, retry_after: Option<&str>, message: &str) {
        let body = (self.provider.dialect().error)(status, message);
        http::send_json(&self.stream, status, retry_after, &body);
    }

    /// Fails with exactly this body.
    pub fn fail_with(self, status: u16, body: &Value) {
        http::send_json(&self.stream, status, None, body);
    }

    /// Begins a stream, and reports in it that the request is more than the context holds.
    pub fn overflow_in_the_stream(self) {
        let dialect = self.provider.dialect();
        http::begin_stream(&self.stream, dialect.content_type);
        http::send_events(&self.stream, &[(dialect.overflow)()]);
        http::end_stream(&self.stream);
    }

    /// Streams all but the reply's closing events. A stall lasts until the result is dropped.
    pub fn break_off(self, reply: &Reply, fault: Fault) -> TcpStream {
        let script = self.begin(reply);
        match fault {
            Fault::Stall => {}
            Fault::Drop => {
                let _ = self.stream.shutdown(Shutdown::Both);
            }
            Fault::EndEarly => http::end_stream(&self.stream),
            Fault::ErrorEvent => {
                http::send_events(&self.stream, &script.failure);
                http::end_stream(&self.stream);
            }
        }
        self.stream
    }

    fn begin(&self, reply: &Reply) -> Script {
        let dialect = self.provider.dialect();
        let mut reply = reply.clone();
        if !matches!(self.provider, Provider::Anthropic | Provider::OpenAi) {
            reply.text += std::mem::take(&mut reply.afterthought);
        }
        let script = (dialect.script)(&self.body, &reply);
        http::begin_stream(&self.stream, dialect.content_type);
        http::send_events(&self.stream, &script.content);
        script
    }
}
