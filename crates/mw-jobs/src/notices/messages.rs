//! The notices that `mw notify` raises. They are about no job.

use mw_protocol::request::{Notified, Notify, PromptAlert};
use mw_protocol::{CalloutKind, Error, HumanDuration, JobId, NoticeKind, Result, words};
use mw_store::{Callout, Event, Report};

use super::Notices;
use super::text::MAX_MESSAGE_BYTES;
use crate::requester::Requester;

const MAX_PENDING: u32 = 100;
const MAX_SUMMARY_CHARS: usize = 200;

impl Notices {
    /// Raises a message for the requester's conversation. If it is not for an agent, it goes to the user.
    pub fn notify(
        &self,
        requester: &Requester,
        Notify { request_id, text }: Notify,
        is_for_an_agent: bool,
    ) -> Result<Notified> {
        if text.len() > MAX_MESSAGE_BYTES {
            let limit = words::size(MAX_MESSAGE_BYTES as u64);
            return Err(
                Error::invalid(format!("a message may have at most {limit}"))
                    .hint("put the rest into a file, and name that"),
            );
        }
        let text = mw_text::clean(text.trim_start_matches('\u{feff}').as_bytes())
            .trim_end()
            .to_owned();
        if text.is_empty() {
            return Err(Error::invalid("the message is empty"));
        }
        let (conversation, at) = (requester.conversation()?, self.clock.now());
        let own = conversation.id;
        let (earlier, pending, is_in_use) = self.store.read(|db| {
            let is_in_use = db.has_work(own)?
                || db.has_turns(own)?
                || db.leases()?.iter().any(|(held, _)| *held == own);
            Ok((
                db.message_of(own, &request_id)?,
                db.count_notices(own, JobId::NONE, NoticeKind::Message)?,
                is_in_use,
            ))
        })?;
        let reply = |id| Notified {
            id,
            conversation: conversation.key(),
            is_in_use,
        };
        if let Some(id) = earlier {
            return Ok(reply(id));
        }
        if is_for_an_agent && pending >= MAX_PENDING {
            return Err(Error::conflict(format!(
                "{MAX_PENDING} messages wait for this conversation already, which is the limit"
            ))
            .hint("its agent must take them first; `mw notices` does that too"));
        }
        let summary = words::shorten(
            &Vec::from_iter(text.split_whitespace()).join(" "),
            MAX_SUMMARY_CHARS,
        );
        let report = Report {
            job: JobId::NONE,
            label: String::new(),
            command: String::new(),
            log: String::new(),
            by_agent: is_for_an_agent,
            at,
            run_time: HumanDuration::ZERO,
            event: Event::Message(text),
            position: 0,
        };
        let id = self.store.write(|db| {
            if !is_for_an_agent {
                // A person is told in other ways, and need never take their notices.
                db.keep_newest_messages(own, MAX_PENDING - 1)?;
                db.add_alert(
                    own,
                    None,
                    None,
                    &PromptAlert {
                        mark: '»',
                        text: summary.clone(),
                    },
                )?;
                db.add_callout(&Callout::new(own, CalloutKind::Message, None, summary))?;
            }
            db.add_message(own, &request_id, &report)
        })?;
        self.alerts.announce(own);
        self.claims.announce();
        Ok(reply(id))
    }
}
