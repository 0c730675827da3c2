//! What connected receivers have a hold on. None of it is stored: a claim ends with its connection.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use mw_protocol::{ConversationId, JobId, NoticeKind};
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Claim {
    /// A delivery is under way. One at a time keeps notices in order and gives none to two receivers.
    Delivering(ConversationId),
    /// An agent is waiting on this job, and will hear of such an event that way.
    Attending(ConversationId, JobId, NoticeKind),
    /// An agent is in a wait that any notice ends. A notice that was pushed to it would sit in its host's queue.
    Listening(ConversationId),
}

/// All receivers' claims.
#[derive(Default)]
pub struct Claims {
    held: Mutex<HashMap<Claim, usize>>,
    changed: watch::Sender<()>,
}

impl Claims {
    pub fn is_delivering(&self, conversation: ConversationId) -> bool {
        self.held
            .lock()
            .contains_key(&Claim::Delivering(conversation))
    }

    pub fn is_attended(&self, conversation: ConversationId, job: JobId, kind: NoticeKind) -> bool {
        self.held
            .lock()
            .contains_key(&Claim::Attending(conversation, job, kind))
    }

    pub fn is_listening(&self, conversation: ConversationId) -> bool {
        self.held
            .lock()
            .contains_key(&Claim::Listening(conversation))
    }

    /// Changes whenever there may be something new to deliver.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn announce(&self) {
        self.changed.send_replace(());
    }
}

/// One receiver's claims, which end when the last clone of this is dropped.
#[derive(Clone)]
pub struct Presence(Arc<Held>);

struct Held {
    all: Arc<Claims>,
    own: Mutex<HashSet<Claim>>,
}

impl Presence {
    pub fn new(all: &Arc<Claims>) -> Self {
        Self(Arc::new(Held {
            all: Arc::clone(all),
            own: Mutex::default(),
        }))
    }

    /// Another receiver, which has no claims yet.
    pub(crate) fn another(&self) -> Self {
        Self::new(&self.0.all)
    }

    pub(crate) fn attend(&self, conversation: ConversationId, job: JobId, kind: NoticeKind) {
        self.claim(Claim::Attending(conversation, job, kind));
    }

    pub(crate) fn listen(&self, conversation: ConversationId) {
        self.claim(Claim::Listening(conversation));
    }

    pub(crate) fn begin_delivery(&self, conversation: ConversationId) {
        self.claim(Claim::Delivering(conversation));
    }

    pub(crate) fn release(&self) {
        self.0.release();
    }

    fn claim(&self, claim: Claim) {
        if self.0.own.lock().insert(claim) {
            *self.0.all.held.lock().entry(claim).or_default() += 1;
        }
    }
}

impl Held {
    fn release(&self) {
        let own = std::mem::take(&mut *self.own.lock());
        if !own.is_empty() {
            self.all.held.lock().retain(|claim, count| {
                *count -= usize::from(own.contains(claim));
                *count > 0
            });
            self.all.announce();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release();
    }
}
