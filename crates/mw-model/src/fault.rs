//! What went wrong with one attempt: what kind of fault it is, and what the user is told.

use std::time::Duration;

use jiff::Timestamp;
use mw_protocol::agent::Provider;
use mw_protocol::{Error, ErrorKind, HumanDuration, words};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::Value;

use crate::json::{items, text};
use crate::network::root_cause;
use crate::{Failure, Model};

const FIRST_DELAY: Duration = Duration::from_millis(500);
const LAST_DELAY: Duration = Duration::from_secs(30);
/// A provider that asks for more than this has a quota to refill, which the user should hear of.
const MAX_ASKED_DELAY: Duration = Duration::from_secs(120);

const OVERFLOW_CODES: [&str; 3] = [
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
];
/// Most servers have no code for it, and each has its own words. An overflow is a message that says one
/// of these,
const OVERFLOW_PHRASES: [&str; 7] = [
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "exceeds the maximum number of tokens",
    "maximum prompt length",
    "when context the overflows",
    "too many tokens:",
];
/// or that names the context and says that something is too much.
const CONTEXT_NAMES: [&str; 4] = [
    "context length",
    "context window",
    "context size",
    "context limit",
];
const EXCESS_WORDS: [&str; 5] = ["exceed", "maximum", "too l", "longer than", "greater than"];
/// Parts of the codes for money or a quota that is used up.
const SPENT_CODES: [&str; 5] = [
    "insufficient_quota",
    "spend_limit",
    "usage_limit",
    "credit_balance",
    "billing",
];
const STALE_PHRASES: [&str; 8] = [
    "`signature` in `thinking`",
    "blocks in the latest assistant message cannot be modified",
    "must contain non-whitespace",
    "thought signature",
    "thought_signature",
    "could not be verified",
    "of type 'reasoning'",
    "item with id",
];

/// One failed attempt.
#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    /// None unless the provider refused the request as a whole.
    status: Option<u16>,
    message: String,
    /// The field of the request that the provider blames.
    param: String,
    /// How long the provider asks us to wait.
    asked_delay: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// An outage, a rate limit, or a reply that broke off. The same request may work later.
    Passing,
    /// The server has been silent for too long.
    Stalled,
    /// Nothing listens at the server's address.
    NoServer,
    Certificate,
    Overflow,
    /// Money or a daily quota is used up.
    Spent,
    /// A local server cannot load the model with the window that we asked for.
    OutOfMemory,
    /// The provider does not take back the reasoning of an earlier reply.
    StaleReasoning,
    /// The provider finds something else wrong with the request.
    Rejected,
    /// The model, or a filter, declined to answer.
    Refusal,
    /// The server answered, but not as this API does.
    NoStream,
    Hopeless,
}

impl Fault {
    fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            status: None,
            message: message.into(),
            param: String::new(),
            asked_delay: None,
        }
    }

    pub fn broken(cause: impl Into<String>) -> Self {
        Self::new(Kind::Passing, cause)
    }

    pub fn stalled(silence: HumanDuration) -> Self {
        Self::new(Kind::Stalled, format!("it was silent for {silence}"))
    }

    pub fn hopeless(cause: impl Into<String>) -> Self {
        Self::new(Kind::Hopeless, cause)
    }

    pub fn refusal(reason: &str) -> Self {
        Self::new(Kind::Refusal, reason)
    }

    pub fn no_stream(start: &str) -> Self {
        Self::new(Kind::NoStream, start)
    }

    pub fn context_is_full() -> Self {
        Self::new(
            Kind::Overflow,
            "the model's context filled up during its reply",
        )
    }

    pub fn empty_reply(is_cut_off: bool) -> Self {
        Self::hopeless(if is_cut_off {
            "the model reached its output limit before it said anything"
        } else {
            "the model's reply was empty"
        })
    }

    /// The fault in an answer that has an error status.
    pub fn of_status(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let body = serde_json::from_str(body).unwrap_or_else(|_| Value::from(body.trim()));
        let mut fault = Self::reported(Some(status), &body);
        let in_milliseconds = header("retry-after-ms").and_then(|delay| delay.parse().ok());
        fault.asked_delay = in_milliseconds
            .map(Duration::from_millis)
            .or_else(|| delay_in(header(RETRY_AFTER.as_str())?))
            .or(fault.asked_delay);
        if fault.kind == Kind::Passing && header("x-should-retry") == Some("false") {
            fault.kind = Kind::Rejected;
        }
        fault
    }

    /// The fault in an error that came inside a stream.
    pub fn in_stream(event: &Value) -> Self {
        Self::reported(None, event)
    }

    fn reported(status: Option<u16>, body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let error = body
            .get("error")
            .filter(|error| !error.is_null())
            .unwrap_or(body);
        let message = error.as_str().or(error["message"].as_str());
        let message = message.map_or_else(|| error.to_string(), String::from);
        let details = items(&error["details"]);
        Self {
            kind: classify(status, error, &message.to_lowercase()),
            status,
            message,
            param: text(&error["param"]).to_owned(),
            asked_delay: details
                .iter()
                .find_map(|detail| delay_in(detail["retryDelay"].as_str()?)),
        }
    }

    /// Whether the provider has rejected the request because of this field.
    pub fn blames(&self, field: &str) -> bool {
        let is_quoted = || {
            ['\'', '"', '`']
                .iter()
                .any(|mark| self.message.contains(&format!("{mark}{field}{mark}")))
        };
        // A name with an underscore is no word of the sentence around it.
        let is_named = is_quoted() || (field.contains('_') && self.message.contains(field));
        self.kind == Kind::Rejected && (self.param == field || is_named)
    }

    /// Whether the provider has rejected the request with one of these phrases.
    pub fn says(&self, phrases: &[&str]) -> bool {
        self.kind == Kind::Rejected && phrases.iter().any(|phrase| self.message.contains(phrase))
    }

    /// Whether the provider has rejected the request with one of these words, which are in lower case.
    pub fn mentions(&self, words: &[&str]) -> bool {
        let said = format!("{} {}", self.param, self.message).to_lowercase();
        self.kind == Kind::Rejected && words.iter().any(|word| said.contains(word))
    }

    /// Whether an image is in the way. Local servers report that as a failure of their own.
    pub fn is_about_an_image(&self) -> bool {
        let said = self.message.to_lowercase();
        let phrases = [
            "image",
            " vision",
            "multimodal",
            "multi-modal",
            "must be a string",
        ];
        (self.kind == Kind::Rejected || self.status == Some(500))
            && phrases.iter().any(|phrase| said.contains(phrase))
    }

    /// How long to wait before retry number `retry`, counted from 0, if one can help.
    /// `chance` lies between 0 and 1, and keeps many clients from coming back at the same moment.
    pub fn delay(&self, retry: u32, chance: f64) -> Option<Duration> {
        let backed_off = (FIRST_DELAY * 2u32.pow(retry.min(10))).min(LAST_DELAY);
        let delay = self
            .asked_delay
            .unwrap_or(backed_off.mul_f64(0.75 + chance / 2.0));
        (matches!(self.kind, Kind::Passing | Kind::Stalled | Kind::NoServer)
            && delay <= MAX_ASKED_DELAY)
            .then_some(delay)
    }

    pub fn explain(&self, model: &Model) -> Failure {
        let (provider, origin) = (model.provider, model.origin());
        // Servers quote the key that they reject.
        let said = words::one_line(&words::shorten(&model.redact(&self.message), 500));
        let message = match (self.status, self.kind) {
            (Some(status), _) => format!("{provider} answered {status}: {said}"),
            (_, Kind::Refusal) => format!("{provider} refused to answer: {said}"),
            (_, Kind::NoStream) => {
                format!("{origin} did not answer with a stream of events: {said}")
            }
            (_, Kind::NoServer | Kind::Certificate) => {
                format!("cannot reach {provider} at {origin}: {said}")
            }
            _ => format!("no whole reply came from {provider} at {origin}: {said}"),
        };
        let kind = if self.kind == Kind::Refusal {
            ErrorKind::Refused
        } else {
            ErrorKind::Failed
        };
        let error = Error {
            kind,
            message,
            hint: self.hint(model),
        };
        if self.kind == Kind::Overflow {
            Failure::Overflow(error)
        } else {
            Failure::Other(error)
        }
    }

    fn hint(&self, model: &Model) -> Option<String> {
        let provider = model.provider;
        let hint = match (self.kind, self.status) {
            (Kind::Overflow, _) => {
                "`mw new` begins a new conversation; model.context_tokens may be too high"
            }
            (Kind::Spent, _) => {
                "the account's credit or quota is used up, so it was not tried again"
            }
            (Kind::OutOfMemory, _) => "lower model.context_tokens, or choose a smaller model",
            (Kind::Refusal, _) => {
                "nothing of that reply was run, and what led to it is not sent again; reword the prompt"
            }
            (Kind::Certificate, _) => {
                "if a company's proxy signs the server's certificate, set SSL_CERT_FILE to that company's certificate"
            }
            (Kind::NoServer, _) if model.network.proxy_for(&model.base_url).is_some() => {
                "check the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY"
            }
            (Kind::NoServer, _) => "check that the server runs, and model.base_url",
            (Kind::NoStream, _) | (_, Some(300..=399)) => "check model.base_url and model.provider",
            (_, Some(401 | 403)) => {
                let variable = provider.key_variables()[0];
                return Some(format!(
                    "check the key in {variable}, or run `mw login {provider}`"
                ));
            }
            (_, Some(404))
                if provider == Provider::Openai && model.origin() != "api.openai.com" =>
            {
                "check model.name and model.base_url; a server without the Responses API needs model.provider = \"openai-chat\""
            }
            (_, Some(404)) => "check model.name and model.base_url; `mw models` lists the names",
            _ if provider == Provider::OpenaiChat && self.blames("reasoning_effort") => {
                "set model.provider = \"openai\", whose API this model needs for tools"
            }
            _ => {
                let delay = HumanDuration::from_seconds(self.asked_delay?.as_secs_f64()).ok()?;
                return Some(format!("it asks to wait {delay}"));
            }
        };
        Some(hint.to_owned())
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let root = root_cause(&error);
        let is_refused = root
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused);
        let message = root.to_string();
        let kind = match message.as_str() {
            _ if is_refused => Kind::NoServer,
            // These errors reach us as text only.
            cause if cause.contains("invalid peer certificate") => Kind::Certificate,
            cause if cause.contains("received corrupt message") => Kind::NoStream,
            cause if cause.contains("proxy authorization required") => Kind::Hopeless,
            _ if error.is_builder() => Kind::Hopeless,
            _ => Kind::Passing,
        };
        Self::new(kind, message)
    }
}

/// `message` is in lower case.
fn classify(status: Option<u16>, error: &Value, message: &str) -> Kind {
    let codes = [
        &error["code"],
        &error["type"],
        &error["details"]["error_code"],
    ]
    .map(text);
    let has_code = |parts: &[&str]| {
        parts
            .iter()
            .any(|part| codes.iter().any(|code| code.contains(part)))
    };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let mut quotas = items(&error["details"])
        .iter()
        .flat_map(|detail| items(&detail["violations"]));
    let is_for_the_day = quotas.any(|quota| text(&quota["quotaId"]).contains("PerDay"));
    // Inside a stream, only the error itself says what its status would have been.
    let implied = [&error["code"], &error["status_code"]]
        .into_iter()
        .find_map(Value::as_u64);
    match status.map(u64::from).or(implied) {
        _ if has_code(&SPENT_CODES) || is_for_the_day => Kind::Spent,
        Some(402) => Kind::Spent,
        Some(429) if says(&["limit: 0,", "limit: 0\n"]) => Kind::Spent,
        // It is more than a whole minute's allowance.
        Some(429) if says(&["request too large"]) => Kind::Rejected,
        Some(408 | 409 | 429) => Kind::Passing,
        _ if says(&CONTEXT_NAMES) && says(&EXCESS_WORDS) => Kind::Overflow,
        _ if has_code(&OVERFLOW_CODES) || says(&OVERFLOW_PHRASES) => Kind::Overflow,
        Some(413) if !has_code(&["rate_limit"]) => Kind::Overflow,
        _ if says(&["requires more system memory", "out of memory"]) => Kind::OutOfMemory,
        // The model wrote a call that the server could not parse. Another try gives another reply.
        _ if has_code(&["tool_use_failed"]) => Kind::Passing,
        _ if has_code(&["_policy", "content_filter", "invalid_prompt"]) => Kind::Refusal,
        Some(400 | 404) | None if has_code(&["encrypted_content"]) || says(&STALE_PHRASES) => {
            Kind::StaleReasoning
        }
        Some(501 | 505 | ..=499) => Kind::Rejected,
        None if has_code(&["invalid_", "authentication", "permission", "not_found"]) => {
            Kind::Rejected
        }
        Some(_) | None => Kind::Passing,
    }
}

/// Seconds, with or without an `s`, or an HTTP date.
fn delay_in(value: &str) -> Option<Duration> {
    let until = || {
        jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(value)
            .ok()
    };
    let seconds = value.trim().trim_end_matches('s').parse().ok();
    let span = seconds.and_then(|seconds| HumanDuration::from_seconds(seconds).ok());
    span.or_else(|| Some(HumanDuration::between(Timestamp::now(), until()?)))
        .map(HumanDuration::duration)
}

#[cfg(test)]
mod tests;
