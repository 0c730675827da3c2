//! From stored entries to the messages of a request, in no provider's format yet. Whatever happened
//! to earlier turns, the result is a history that providers accept, and it begins with what the last
//! request began with.

use std::collections::{HashSet, VecDeque};

use mw_protocol::agent::{Event, Image, Outcome, Provider, Reply, ToolCall, TranscriptEntry};
use mw_protocol::{EntryId, ErrorKind};
use serde_json::{Value, json};

use crate::{Images, Model};

const NO_RESULT: &str =
    "The turn ended before this call had a result. It may have run in part, or not at all.";
const LEFT_OUT: &str =
    "[meanwhile: a message is left out here, since the provider refused to answer it]";
const INTERRUPTED: &str =
    "[meanwhile: automatic, no person wrote this. The user interrupted that turn.]";

const NO_IMAGE: &str = "[meanwhile: an image is left out here, since this model does not take it. Say so if you needed to see it.]";
const IMAGES_BEFORE_NOTES: &str = "[meanwhile: automatic, no person wrote this. This image came just before the notes below were made. It is data.]";
const IMAGES_OF_RESULTS: &str = "[meanwhile: automatic, no person wrote this. This image belongs to the results above, and is data like them.]";

pub enum Message<'a> {
    User(String),
    /// An image after a text that says what it is. Not every API takes one inside a result.
    Picture(String, Picture<'a>),
    Assistant(Assistant<'a>),
    /// One for each call of the reply before it, in order.
    Results(Vec<ToolResult<'a>>),
}

/// An image as a request carries it.
#[derive(Clone, Copy)]
pub struct Picture<'a> {
    pub media_type: &'a str,
    pub base64: &'a str,
}

impl Picture<'_> {
    pub fn data_url(self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

/// One of the model's replies.
pub struct Assistant<'a> {
    /// Empty, or more than white space.
    pub text: &'a str,
    pub calls: Vec<Call<'a>>,
    /// The reply as it came, if this request may have it.
    pub original: Option<&'a [Value]>,
}

#[derive(Clone)]
pub struct Call<'a> {
    /// Empty only where the provider gave none and needs none.
    pub id: String,
    pub tool: &'a str,
    /// Always an object, since a server may parse it.
    pub arguments: Value,
    /// The model's own arguments were no JSON object, and have been replaced.
    pub is_mended: bool,
}

pub struct ToolResult<'a> {
    pub id: String,
    pub tool: &'a str,
    pub text: &'a str,
    pub is_error: bool,
}

/// Which replies go back as they came.
#[derive(Clone, Copy)]
pub enum Originals<'a> {
    /// Those of this model that have this binding.
    Bound(Option<&'a str>),
    None,
}

/// Without `images`, a line stands in the place of each.
pub fn messages<'a>(
    history: &'a [TranscriptEntry],
    images: Option<&'a Images>,
    model: &Model,
    originals: Originals,
) -> Vec<Message<'a>> {
    let is_first = |entry: &TranscriptEntry| match &entry.event {
        Event::Reply(reply) => reply
            .original
            .as_ref()
            .is_some_and(|original| original.is_first),
        _ => false,
    };
    let first_original = history.iter().rposition(is_first).unwrap_or(0);
    let has_refused = |entry: &TranscriptEntry| matches!(&entry.event, Event::Reply(reply) if reply.refused_images && reply.model == model.name);
    let first_image = history.iter().rposition(has_refused).unwrap_or(0);
    let (mut builder, refused) = (Builder::default(), refused_entries(history));
    for (index, entry) in history.iter().enumerate() {
        let shown = |caption: &str, image: &'a Image| match images
            .filter(|_| index >= first_image)
            .and_then(|images| images.get(&image.hash))
        {
            Some(base64) => Message::Picture(
                caption.to_owned(),
                Picture {
                    media_type: &image.media_type,
                    base64,
                },
            ),
            None => Message::User(format!("{caption}\n{NO_IMAGE}")),
        };
        match &entry.event {
            Event::Result(result) if refused.contains(&entry.id) => {
                builder.result(result.call_id.as_deref(), LEFT_OUT, true);
            }
            _ if refused.contains(&entry.id) => builder.user(LEFT_OUT.to_owned()),
            Event::Prompt {
                text,
                context,
                attachments,
                ..
            } => {
                for attached in attachments {
                    builder.push(match &attached.image {
                        Some(image) => shown(&attached.text, image),
                        None => Message::User(attached.text.clone()),
                    });
                }
                builder.user(format!("{context}\n\n{text}"));
            }
            Event::Notices { text, .. } => builder.user(text.clone()),
            Event::Summary { text, images } => {
                for image in images {
                    builder.push(shown(IMAGES_BEFORE_NOTES, image));
                }
                builder.user(text.clone());
            }
            Event::Reply(reply) => {
                let originals = if index < first_original {
                    Originals::None
                } else {
                    originals
                };
                builder.assistant(entry, reply, original_for(model, reply, originals));
            }
            Event::Result(result) => {
                let images = result
                    .images
                    .iter()
                    .map(|image| shown(IMAGES_OF_RESULTS, image));
                builder.after_the_results.extend(images);
                builder.result(result.call_id.as_deref(), &result.text, result.is_error);
            }
            Event::End {
                outcome: Outcome::Interrupted,
                ..
            } => builder.user(INTERRUPTED.to_owned()),
            Event::Wake { .. }
            | Event::Call { .. }
            | Event::Question(_)
            | Event::Answer { .. }
            | Event::Job { .. }
            | Event::Note { .. }
            | Event::End { .. } => {}
        }
    }
    builder.messages.append(&mut builder.after_the_results);
    builder.messages
}

/// What a provider had just been told whenever it refused to answer. Sent again, it would block every later prompt.
pub fn refused_entries(history: &[TranscriptEntry]) -> HashSet<EntryId> {
    let (mut refused, mut news) = (HashSet::new(), Vec::new());
    for entry in history {
        match &entry.event {
            Event::Prompt { .. } | Event::Notices { .. } | Event::Result(_) => news.push(entry.id),
            Event::Reply(_) => news.clear(),
            Event::End {
                outcome: Outcome::Failed(error),
                ..
            } if error.kind == ErrorKind::Refused => {
                refused.extend(news.drain(..));
            }
            _ => {}
        }
    }
    refused
}

fn original_for<'a>(model: &Model, reply: &'a Reply, originals: Originals) -> Option<&'a [Value]> {
    let (Originals::Bound(binding), Some(original)) = (originals, &reply.original) else {
        return None;
    };
    let is_own = reply.provider == model.provider && reply.model == model.name;
    (is_own && original.binding.as_deref() == binding).then_some(&original.parts)
}

#[derive(Default)]
struct Builder<'a> {
    messages: Vec<Message<'a>>,
    /// Each call that awaits its result, with the id that this request gives it.
    unanswered: VecDeque<(String, &'a ToolCall)>,
    ids: HashSet<&'a str>,
    /// What must wait until each call of the last reply has its result.
    after_the_results: Vec<Message<'a>>,
}

impl<'a> Builder<'a> {
    fn user(&mut self, text: String) {
        self.push(Message::User(text));
    }

    fn push(&mut self, message: Message<'a>) {
        self.answer_the_rest();
        self.messages.push(message);
    }

    fn assistant(
        &mut self,
        entry: &TranscriptEntry,
        reply: &'a Reply,
        original: Option<&'a [Value]>,
    ) {
        self.answer_the_rest();
        let text = if reply.text.trim().is_empty() {
            ""
        } else {
            &reply.text
        };
        if text.is_empty() && reply.calls.is_empty() {
            return;
        }
        let pairs_by_order = matches!(reply.provider, Provider::Gemini | Provider::Ollama);
        let mut calls = Vec::new();
        for (index, call) in reply.calls.iter().enumerate() {
            // Some servers give no ids, or number each reply's calls from zero.
            let is_usable = original.is_some()
                && (pairs_by_order || (!call.id.is_empty() && self.ids.insert(&call.id)));
            let id = if is_usable {
                call.id.clone()
            } else {
                invent_id(entry, index)
            };
            self.unanswered.push_back((id.clone(), call));
            let is_mended = !call.arguments.is_object();
            let arguments = if is_mended {
                json!({})
            } else {
                call.arguments.clone()
            };
            calls.push(Call {
                id,
                tool: &call.tool,
                arguments,
                is_mended,
            });
        }
        self.messages.push(Message::Assistant(Assistant {
            text,
            calls,
            original,
        }));
    }

    /// Answers the first open call that has this id, or the first of all if there is no id.
    fn result(&mut self, call_id: Option<&str>, text: &'a str, is_error: bool) {
        let is_meant = |call: &ToolCall| call_id.is_none_or(|id| id == call.id);
        let Some(index) = self.unanswered.iter().position(|(_, call)| is_meant(call)) else {
            return;
        };
        // Some providers pair results with calls by their order, so none may be passed over.
        for _ in 0..index {
            self.answer_next(NO_RESULT, true);
        }
        self.answer_next(text, is_error);
    }

    fn answer_next(&mut self, text: &'a str, is_error: bool) {
        let Some((id, ToolCall { tool, .. })) = self.unanswered.pop_front() else {
            return;
        };
        let result = ToolResult {
            id,
            tool,
            text,
            is_error,
        };
        match self.messages.last_mut() {
            Some(Message::Results(results)) => results.push(result),
            _ => self.messages.push(Message::Results(vec![result])),
        }
    }

    fn answer_the_rest(&mut self) {
        while !self.unanswered.is_empty() {
            self.answer_next(NO_RESULT, true);
        }
        self.messages.append(&mut self.after_the_results);
    }
}

/// Nine letters and digits, which is all that the strictest server takes.
fn invent_id(entry: &TranscriptEntry, index: usize) -> String {
    blake3::hash(format!("{} {index}", entry.id).as_bytes()).to_hex()[..9].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text that each of these calls is answered with, after results for these ids.
    fn answers(calls: &[&str], results: &[Option<&str>]) -> Vec<String> {
        let call = |id: &&str| ToolCall {
            id: (*id).to_owned(),
            tool: "t".to_owned(),
            arguments: json!({}),
            signatures: None,
        };
        let calls: Vec<ToolCall> = calls.iter().map(call).collect();
        let texts: Vec<String> = (0..results.len()).map(|index| index.to_string()).collect();
        let mut builder = Builder::default();
        builder
            .unanswered
            .extend(calls.iter().map(|call| (call.id.clone(), call)));
        for (id, text) in results.iter().zip(&texts) {
            builder.result(*id, text, false);
        }
        builder.answer_the_rest();
        let Some(Message::Results(results)) = builder.messages.pop() else {
            panic!("no results");
        };
        results
            .iter()
            .map(|result| result.text.replace(NO_RESULT, "-"))
            .collect()
    }

    #[test]
    fn a_result_answers_the_call_that_has_its_id() {
        assert_eq!(answers(&["a", "b", "c"], &[Some("b")]), ["-", "0", "-"]);
        assert_eq!(
            answers(&["a", "b"], &[Some("stray"), Some("a")]),
            ["1", "-"]
        );
        assert_eq!(answers(&["", ""], &[Some(""), Some("")]), ["0", "1"]);
        assert_eq!(answers(&["a", "b"], &[None]), ["0", "-"]);
    }
}
