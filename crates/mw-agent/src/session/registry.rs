//! The sessions of all conversations that are in use.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mw_protocol::ConversationId;
use mw_store::Store;
use mw_sys::clock::Clock;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Session;

/// Gives each conversation one session, and drops that when it is idle.
pub struct Sessions {
    store: Store,
    clock: Clock,
    all: Mutex<HashMap<ConversationId, Arc<Session>>>,
    /// It needs no bound, since it holds each session once at most.
    to_drive: mpsc::UnboundedSender<Arc<Session>>,
    is_halted: AtomicBool,
}

impl Sessions {
    /// No sessions yet. The receiver gets each one that needs a task to take its turns.
    pub fn new(store: Store, clock: Clock) -> (Self, mpsc::UnboundedReceiver<Arc<Session>>) {
        let (to_drive, receiver) = mpsc::unbounded_channel();
        let sessions = Self {
            store,
            clock,
            all: Mutex::default(),
            to_drive,
            is_halted: AtomicBool::new(false),
        };
        (sessions, receiver)
    }

    /// A conversation's session.
    pub fn get(&self, id: ConversationId) -> Arc<Session> {
        let mut all = self.all.lock();
        if let Some(session) = all.get(&id) {
            return Arc::clone(session);
        }
        all.retain(|_, session| Arc::strong_count(session) > 1 || !session.is_idle());
        let session = Arc::new(Session::new(id, self.store.clone(), self.clock.now()));
        all.insert(id, Arc::clone(&session));
        session
    }

    /// Every session that there is.
    pub fn all(&self) -> Vec<Arc<Session>> {
        self.all.lock().values().cloned().collect()
    }

    /// Makes sure that a session has its task, and that the task looks at it again.
    pub fn drive(&self, session: &Arc<Session>) {
        if session.set_driven(true) {
            session.announce();
        } else if self.to_drive.send(Arc::clone(session)).is_err() {
            tracing::warn!("{}: nobody takes its turns", session.id());
        }
    }

    /// Lets no turn begin from now on.
    pub fn halt(&self) {
        self.is_halted.store(true, Ordering::Relaxed);
    }

    /// Whether the daemon is stopping.
    pub fn is_halted(&self) -> bool {
        self.is_halted.load(Ordering::Relaxed)
    }
}
