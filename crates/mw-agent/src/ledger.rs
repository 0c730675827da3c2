//! What a turn's requests cost, and the limit on that.

use std::sync::Arc;

use mw_model::Model;
use mw_protocol::agent::{Dollars, Usage};
use mw_protocol::{ConversationId, Error, Result};
use mw_store::{AgentState, Allowance, Conversation, Store};
use parking_lot::Mutex;

/// Books the requests of one turn: those for its replies, its summaries and its reviewer.
#[derive(Clone)]
pub struct Ledger {
    store: Store,
    conversation: ConversationId,
    /// Who pays: the conversation itself, or for a subagent its parent.
    payer: ConversationId,
    /// The turn's own sum. It is kept outside, since it must outlast an interrupt.
    total: Arc<Mutex<Usage>>,
}

impl Ledger {
    /// A ledger that adds to `total`.
    pub fn new(store: &Store, conversation: &Conversation, total: Arc<Mutex<Usage>>) -> Self {
        Self {
            store: store.clone(),
            conversation: conversation.id,
            payer: conversation.parent_or_own_id(),
            total,
        }
    }

    /// Books a request for a reply of this model.
    pub fn book_reply(&self, model: &Model, usage: Usage) -> Result<()> {
        self.book(usage, |state| {
            (state.last_model, state.context) = (Some(model.name.clone()), usage.context);
        })
    }

    /// Books a request that is not part of the conversation.
    pub fn book_aside(&self, usage: Usage) -> Result<()> {
        self.book(
            Usage {
                context: None,
                ..usage
            },
            |_| {},
        )
    }

    /// Notes that a summary has emptied the context.
    pub fn empty_the_context(&self) -> Result<()> {
        self.total.lock().context = None;
        self.book(Usage::default(), |state| state.context = None)
    }

    /// Fails if the limit on the cost allows no more requests to this model.
    pub fn check(&self, model: &Model) -> Result<()> {
        check(
            self.store.read(|db| db.agent_state(self.payer))?.allowance,
            model,
        )
    }

    fn book(&self, usage: Usage, change: impl FnOnce(&mut AgentState)) -> Result<()> {
        self.total.lock().add(usage);
        self.store.write(|db| {
            db.change_agent_state(self.conversation, change)?;
            db.change_agent_state(self.payer, |state| {
                state.cost = Dollars::sum(state.cost, usage.cost_usd);
                if let Some(allowance) = &mut state.allowance {
                    allowance.spent = allowance.spent + usage.cost_usd.unwrap_or_default();
                }
            })
            .map(drop)
        })
    }
}

/// Fails if an allowance is used up, or cannot be kept with this model.
pub fn check(allowance: Option<Allowance>, model: &Model) -> Result<()> {
    match allowance {
        Some(_) if model.facts().tariff.is_none() => Err(Error::invalid(format!("the price of {} is not known, so a cost limit cannot be enforced", model.name))
            .hint("give it in dollars for a million tokens: mw config set model.price '{ input = 2, output = 10 }'. \
                   For a model that you have switched to, the key is 'models.\"NAME\".price', with NAME as you wrote it")),
        Some(Allowance { limit, spent }) if spent >= limit => Err(Error::denied(format!("the cost has reached {spent}, and the limit (--max-cost) is {limit}"))
            .hint("jobs keep running; your next prompt continues from here, with a new limit")),
        _ => Ok(()),
    }
}
