//! How requests to one server differ from the usual, because that server has refused those.

use std::collections::BTreeSet;

use mw_protocol::agent::{Effort, Provider};
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::{Model, dialect};

const EFFORT: &str = "reasoning_effort";
const REASONING: &str = "reasoning_content";

/// One way of giving in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Concession {
    /// An optional field of the body or of its messages is left out.
    Omit(&'static str),
    /// The model does not take this effort, so the provider decides.
    NoEffort(Effort),
    /// It gives no summaries of its reasoning.
    NoSummaries,
    /// The model takes tools only without reasoning.
    NoReasoning,
    /// Every reply must have reasoning, also one that another model or 0.1.0 has left.
    FillReasoning,
    /// The user may not speak right after a tool's result.
    ReplyAfterResults,
}

impl Concession {
    /// What the user is told, if it makes a difference to them.
    pub fn note(self) -> Option<String> {
        match self {
Self::NoReasoning => Some("This model takes tools on Chat Completions only without reasoning, so reasoning is switched off. \
                 With model.provider = \"openai\" it has both.".to_owned()),
Self::NoEffort(effort) => Some(format!("The provider refused the effort {effort} for this model, so it is left to its default.")),
_ => None,
}
    }
}

#[derive(Clone, Default)]
pub struct Concessions(BTreeSet<Concession>);

impl Concessions {
    /// Gives in to what a fault objects to, unless that has been tried.
    pub fn add_for(&mut self, model: &Model, fault: &Fault) -> Option<Concession> {
        let (provider, no_effort) = (model.provider, Concession::NoEffort(model.effort));
        let is_chat = provider == Provider::OpenaiChat;
        let blames_reasoning =
            fault.blames("reasoning") || fault.mentions(&["thinking", "think value"]);
        let concession = if self.may_ask_for_effort(model)
            && (fault.mentions(&["effort", "level"])
                || (blames_reasoning && !self.may_ask_for_summaries(model)))
        {
            no_effort
        } else if self.may_ask_for_summaries(model)
            && (blames_reasoning || fault.mentions(&["summar", "thoughts"]))
        {
            Concession::NoSummaries
        } else if is_chat && fault.blames(EFFORT) {
            Concession::NoReasoning
        } else if is_chat && fault.blames(REASONING) && fault.says(&["missing", "must be passed"]) {
            Concession::FillReasoning
        } else if is_chat && fault.says(&["role 'user' after role 'tool'"]) {
            Concession::ReplyAfterResults
        } else {
            let optional = dialect::of(provider).optional_fields().iter();
            let blamed = optional.filter(|field| fault.blames(field));
            blamed
                .map(|field| Concession::Omit(field))
                .find(|omit| !self.0.contains(omit))?
        };
        self.0.insert(concession).then_some(concession)
    }

    fn may_ask_for_effort(&self, model: &Model) -> bool {
        model.effort != Effort::Default && !self.0.contains(&Concession::NoEffort(model.effort))
    }

    fn may_ask_for_summaries(&self, model: &Model) -> bool {
        !matches!(model.provider, Provider::OpenaiChat | Provider::Ollama)
            && !self.0.contains(&Concession::NoSummaries)
    }

    /// Adds to a body the wishes that the server has not refused, and changes what it has objected to.
    pub fn apply(&self, model: &Model, body: &mut Value) {
        if self.may_ask_for_effort(model) {
            dialect::of(model.provider).ask_for_effort(model.effort, body);
        }
        if self.may_ask_for_summaries(model) {
            dialect::of(model.provider).ask_for_summaries(model, body);
        }
        for concession in &self.0 {
            let messages = body.get_mut("messages").and_then(Value::as_array_mut);
            match (*concession, messages) {
                (Concession::Omit(field), messages) => {
                    let omit = |object: &mut Value| {
                        object
                            .as_object_mut()
                            .and_then(|fields| fields.shift_remove(field));
                    };
                    messages.into_iter().flatten().for_each(omit);
                    omit(body);
                }
                (Concession::NoReasoning, _) => {
                    if body["tools"].is_array() {
                        body[EFFORT] = "none".into();
                    }
                }
                (Concession::FillReasoning, Some(messages)) => {
                    for message in messages {
                        if message["role"] == "assistant" && message[REASONING].is_null() {
                            message[REASONING] = "(not kept)".into();
                        }
                    }
                }
                (Concession::ReplyAfterResults, Some(messages)) => {
                    for at in (1..messages.len()).rev() {
                        if messages[at - 1]["role"] == "tool" && messages[at]["role"] == "user" {
                            messages.insert(at, json!({"role": "assistant", "content": "Noted."}));
                        }
                    }
                }
                (Concession::NoEffort(_) | Concession::NoSummaries, _) | (_, None) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_wish_that_was_refused_is_dropped() {
        for (provider, objection, expected) in [
            (
                "openai",
                "Your organization must be verified to generate reasoning summaries.",
                json!({"reasoning": {"effort": "max"}}),
            ),
            (
                "openai",
                "Unsupported value: 'reasoning.effort' does not support 'max'",
                json!({"reasoning": {"summary": "auto"}}),
            ),
            (
                "openai-chat",
                "Unrecognized request argument supplied: reasoning_effort",
                json!({}),
            ),
            (
                "anthropic",
                "This model does not support the effort parameter.",
                json!({"thinking": {"type": "adaptive", "display": "summarized"}}),
            ),
            (
                "gemini",
                "Thinking level is not supported for this model.",
                json!({"generationConfig": {"thinkingConfig": {"includeThoughts": true}}}),
            ),
            ("ollama", "\"llama3\" does not support thinking", json!({})),
        ] {
            let keys = "OPENAI_API_KEY=k ANTHROPIC_API_KEY=k GEMINI_API_KEY=k";
            let model =
                crate::model::tests::model(json!({"provider": provider, "effort": "max"}), keys)
                    .unwrap();
            let (mut concessions, mut body) = (Concessions::default(), json!({}));
            concessions.add_for(
                &model,
                &Fault::of_status(400, &reqwest::header::HeaderMap::new(), objection),
            );
            concessions.apply(&model, &mut body);
            assert_eq!(body, expected, "{objection}");
        }
    }

    #[test]
    fn each_objection_changes_the_request_once() {
        let model =
            crate::model::tests::model(json!({"provider": "openai-chat"}), "OPENAI_API_KEY=k")
                .unwrap();
        let roles = ["assistant", "tool", "user"].map(|role| json!({"role": role}));
        for (objection, pointer, expected) in [
            (
                "Unexpected role 'user' after role 'tool'",
                "/messages/2/role",
                json!("assistant"),
            ),
            (
                "reasoning_content is missing at index 0",
                "/messages/0/reasoning_content",
                json!("(not kept)"),
            ),
            (
                "Function tools with reasoning_effort are not supported",
                "/reasoning_effort",
                json!("none"),
            ),
            (
                "Unknown name \"prompt_cache_key\"",
                "/prompt_cache_key",
                Value::Null,
            ),
        ] {
            let fault = Fault::of_status(400, &reqwest::header::HeaderMap::new(), objection);
            let mut concessions = Concessions::default();
            let is_new = [(); 2].map(|()| concessions.add_for(&model, &fault).is_some());
            assert_eq!(is_new, [true, false], "{objection}");
            let mut body = json!({"messages": roles, "tools": [], "prompt_cache_key": "k"});
            concessions.apply(&model, &mut body);
            assert_eq!(
                body.pointer(pointer).unwrap_or(&Value::Null),
                &expected,
                "{objection}"
            );
        }
    }
}
