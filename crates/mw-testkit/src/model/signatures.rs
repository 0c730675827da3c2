//! Signs reasoning, and checks that it comes back as it was issued.

use std::sync::Mutex;

use serde_json::Value;

use super::Provider;
use super::dialect::new_id;
use super::history::{Entry, Step, ensure};

struct Signed {
    provider: Provider,
    signature: String,
    reasoning: &'static str,
    call_ids: Vec<String>,
    /// What must stand before it and around it, where the provider checks that.
    setting: Option<Value>,
}

/// Shared by all servers, because a provider honours a signature whichever of its hosts made it.
static ISSUED: Mutex<Vec<Signed>> = Mutex::new(Vec::new());

/// The signature is valid base64, like a real one.
pub fn issue(provider: Provider, reasoning: &'static str, call_ids: &[String]) -> String {
    let signature = new_id("Sig+ned/");
    let signed = Signed {
        provider,
        signature: signature.clone(),
        reasoning,
        call_ids: call_ids.to_vec(),
        setting: None,
    };
    ISSUED.lock().unwrap().push(signed);
    signature
}

/// Ties a signature to what must stand before it and around it.
pub fn bind(signature: &str, setting: &Value) {
    let mut all = ISSUED.lock().unwrap();
    all.iter_mut()
        .find(|signed| signed.signature == signature)
        .unwrap()
        .setting = Some(setting.clone());
}

pub fn is_bound_to(signature: &str, setting: &Value) -> bool {
    let all = ISSUED.lock().unwrap();
    all.iter()
        .any(|signed| signed.signature == signature && signed.setting.as_ref() == Some(setting))
}

/// Reasoning may be left out of a turn that the model has finished, but may never be altered.
pub fn check(provider: Provider, history: &[Entry]) -> Result<(), String> {
    let all = ISSUED.lock().unwrap();
    let issued: Vec<&Signed> = all
        .iter()
        .filter(|signed| signed.provider == provider)
        .collect();
    let mut in_current_turn = true;
    for entry in history.iter().rev() {
        in_current_turn &= !matches!(entry, Entry::User(_));
        let Entry::Assistant(step) = entry else {
            continue;
        };
        for thought in &step.thoughts {
            let is_genuine = issued.iter().any(|signed| {
                signed.signature == thought.signature
                    && thought
                        .text
                        .as_deref()
                        .is_none_or(|text| text == signed.reasoning)
            });
            let signature = &thought.signature;
            ensure(
                is_genuine,
                &format!("the reasoning signed {signature:?} is foreign or altered"),
            )?;
        }
        in_current_turn &= !step.calls.is_empty();
        if in_current_turn && let Some(signed) = issued.iter().find(|signed| lacks(step, signed)) {
            return Err(format!(
                "the calls {:?} lack their signed reasoning",
                signed.call_ids
            ));
        }
    }
    Ok(())
}

fn lacks(step: &Step, signed: &Signed) -> bool {
    step.calls
        .iter()
        .any(|call| signed.call_ids.contains(&call.id))
        && step
            .thoughts
            .iter()
            .all(|thought| thought.signature != signed.signature)
}
