//! Reading a streamed reply: server-sent events, or lines of JSON.

use mw_protocol::agent::{ToolCall, Usage};
use serde_json::Value;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, LinesCodec, LinesCodecError};

use crate::dialect::{Dialect, Draft, End, MAX_PARTS};
use crate::fault::Fault;

/// Some three times what 128,000 tokens take. Storing a larger reply would hold up other clients.
const MAX_REPLY_BYTES: usize = 2 << 20;
/// Each token comes in an event many times its size.
const MAX_STREAM_BYTES: usize = 256 << 20;
/// Measuring a draft takes time, so it is done once for this much of the stream.
const MEASURE_EVERY_BYTES: usize = 1 << 20;
const MAX_STRAY_BYTES: usize = 16 << 10;

/// Turns the bytes of one stream into a reply.
pub struct Reader {
    dialect: &'static dyn Dialect,
    lines: LinesCodec,
    unread: BytesMut,
    /// Of the event that has begun.
    data: String,
    /// Lines that belong to no event, such as an error page.
    stray: String,
    has_events: bool,
    bytes: usize,
    pub draft: Draft,
}

/// A reply that is whole, and was not refused.
pub struct Whole {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub parts: Vec<Value>,
    pub usage: Usage,
    pub cache_written: u64,
    pub is_cut_off: bool,
}

impl Reader {
    pub fn new(dialect: &'static dyn Dialect) -> Self {
        Self {
            dialect,
            lines: LinesCodec::new_with_max_length(MAX_REPLY_BYTES),
            unread: BytesMut::new(),
            data: String::new(),
            stray: String::new(),
            has_events: false,
            bytes: 0,
            draft: Draft::default(),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.unread.extend_from_slice(bytes);
        while let Some(line) = self.next_line()? {
            self.line(&line)?;
        }
        let is_due = self.bytes % MEASURE_EVERY_BYTES + bytes.len() >= MEASURE_EVERY_BYTES;
        self.bytes += bytes.len();
        let Draft {
            text,
            reasoning,
            parts,
            end,
            ..
        } = &self.draft;
        let held = || {
            let refusal = if let Some(End::Refused(reason)) = end {
                reason.len()
            } else {
                0
            };
            let parts: usize = parts.iter().map(|part| part.to_string().len()).sum();
            parts
                .max(text.len() + reasoning.len() + refusal)
                .max(self.data.len())
        };
        if self.bytes > MAX_STREAM_BYTES || (is_due && held() > MAX_REPLY_BYTES) {
            return Err(too_long());
        }
        Ok(())
    }

    fn next_line(&mut self) -> Result<Option<String>, Fault> {
        self.lines
            .decode(&mut self.unread)
            .map_err(|error| match error {
                LinesCodecError::MaxLineLengthExceeded => too_long(),
                LinesCodecError::Io(cause) => unreadable(cause),
            })
    }

    /// The whole reply, once the stream has ended.
    pub fn finish(mut self) -> Result<Whole, Fault> {
        // A last event may lack its blank line. One that is cut short is of no use.
        if let Err(fault) = self.push(b"\n\n")
            && self.draft.end.is_none()
        {
            return Err(fault);
        }
        match (&self.draft.end, serde_json::from_str::<Value>(&self.stray)) {
            (Some(End::Refused(reason)), _) => return Err(Fault::refusal(reason)),
            (Some(_), _) => {}
            (None, Ok(body)) if is_an_error(&body) => return Err(Fault::in_stream(&body)),
            (None, _) if !self.has_events && !self.stray.is_empty() => {
                return Err(Fault::no_stream(&self.stray));
            }
            (None, _) => return Err(Fault::broken("the stream ended early")),
        }
        let calls = self.dialect.finish(&mut self.draft);
        let Draft {
            text,
            reasoning,
            parts,
            usage,
            cache_written,
            end,
            ..
        } = self.draft;
        let is_cut_off = end == Some(End::CutOff);
        if text.trim().is_empty() && calls.is_empty() {
            return Err(Fault::empty_reply(is_cut_off));
        }
        if calls.iter().any(|call| call.tool.is_empty()) {
            return Err(Fault::broken("a tool call has no name"));
        }
        Ok(Whole {
            text,
            reasoning,
            calls,
            parts,
            usage,
            cache_written,
            is_cut_off,
        })
    }

    fn line(&mut self, line: &str) -> Result<(), Fault> {
        let is_a_field = ["event:", "id:", "retry:", ":"]
            .iter()
            .any(|name| line.starts_with(name));
        if self.draft.is_over || is_a_field {
            return Ok(());
        }
        if let Some(data) = line.strip_prefix("data:") {
            self.data.extend([data, "\n"]);
        } else if line.is_empty() && !self.data.is_empty() {
            let data = std::mem::take(&mut self.data);
            return self.data(data.trim());
        } else if let Ok(event @ Value::Object(_)) = serde_json::from_str(line)
            && (event["done"].is_boolean() || is_an_error(&event))
        {
            // Ollama's stream is bare lines, and other servers may report an error as one.
            return self.event(event);
        } else if self.stray.len() < MAX_STRAY_BYTES {
            self.stray += &line[..line.floor_char_boundary(MAX_STRAY_BYTES)];
        }
        Ok(())
    }

    fn data(&mut self, data: &str) -> Result<(), Fault> {
        match data {
            "" => Ok(()),
            // Some servers that speak Chat Completions give no other sign of a whole reply.
            "[DONE]" => {
                self.draft.end.get_or_insert(End::Done);
                self.draft.is_over = true;
                Ok(())
            }
            _ => self.event(serde_json::from_str(data).map_err(unreadable)?),
        }
    }

    fn event(&mut self, event: Value) -> Result<(), Fault> {
        self.has_events = true;
        if is_an_error(&event) {
            return Err(Fault::in_stream(&event));
        }
        self.dialect.read(event, &mut self.draft)?;
        if self.draft.parts.len() > MAX_PARTS {
            return Err(Fault::hopeless(format!(
                "its reply has over {MAX_PARTS} parts"
            )));
        }
        Ok(())
    }
}

fn is_an_error(event: &Value) -> bool {
    event["type"] == "error" || !event["error"].is_null() || !event[0]["error"].is_null()
}

fn too_long() -> Fault {
    Fault::hopeless("its reply went on past 2 MiB")
}

fn unreadable(cause: impl std::fmt::Display) -> Fault {
    Fault::broken(format!("the stream cannot be read: {cause}"))
}

#[cfg(test)]
mod tests {
    use mw_protocol::agent::Provider;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_endless_reply_is_refused_soon_after_the_limit() {
        let mut reader = Reader::new(crate::dialect::of(Provider::OpenaiChat));
        let delta = json!({"choices": [{"index": 0, "delta": {"content": "x".repeat(1 << 16)}}]});
        let event = format!("data: {delta}\n\n");
        assert!((0..64).any(|_| reader.push(event.as_bytes()).is_err()));
        assert!((2 << 20..=3 << 20).contains(&reader.draft.text.len()));
    }

    #[test]
    fn so_is_one_endless_line() {
        let mut reader = Reader::new(crate::dialect::of(Provider::OpenaiChat));
        let fault = reader.push(&vec![b'x'; 3 << 20]).unwrap_err();
        assert_eq!(fault.delay(0, 0.5), None, "it would be tried again");
    }
}
