//! A session by itself.

use mw_config::Roots;
use mw_sys::clock::Clock;
use tokio::time::{Instant, sleep};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn sessions() -> (tempfile::TempDir, Sessions) {
    let home = tempfile::tempdir().unwrap();
    let roots = Roots::under(home.path()).unwrap();
    roots.data.prepare().unwrap();
    let store = Store::open(&roots, Clock::system()).unwrap();
    (home, Sessions::new(store, Clock::system()).0)
}

#[test]
fn a_session_is_dropped_once_nobody_uses_it_and_it_holds_nothing() {
    let (_home, sessions) = sessions();
    let _in_use = sessions.get(ConversationId(1));
    sessions
        .get(ConversationId(2))
        .hold_access(Access::default(), None);
    sessions
        .get(ConversationId(3))
        .set_script(Some(Script::default()));
    for idle in 4..100 {
        sessions.get(ConversationId(idle));
    }
    let mut kept: Vec<i64> = sessions
        .all()
        .iter()
        .map(|session| session.id().0)
        .collect();
    kept.sort_unstable();
    assert_eq!(kept, [1, 2, 3, 99]);
}

#[tokio::test(start_paused = true)]
async fn a_question_expires_only_after_the_last_reader_has_left() {
    let (_home, sessions) = sessions();
    let (session, began) = (sessions.get(ConversationId(1)), Instant::now());
    let (reader, _script) = (
        session.attend(Viewer::Reader),
        session.attend(Viewer::Script),
    );
    let leaving = async {
        sleep(30 * MINUTE).await;
        session.answer(&GiveAnswer {
            question: EntryId(6),
            answer: Answer::Yes,
        });
        drop(reader);
    };
    let floor = session.floor().await;
    let (answer, ()) = tokio::join!(floor.answer_to(EntryId(7), 10 * MINUTE), leaving);
    assert_eq!((answer, began.elapsed()), (Answer::Expired, 40 * MINUTE));
    drop(floor);
    assert_eq!(session.open_question(), None);
}

#[test]
fn a_follower_gets_each_piece_of_a_draft_once_and_all_of_a_new_attempt() {
    let (_home, sessions) = sessions();
    let session = sessions.get(ConversationId(1));
    session.extend_draft("one ");
    let (first, known) = session.draft_since((0, 0));
    session.extend_draft("two");
    let (second, known) = session.draft_since(known);
    session.discard_draft();
    session.extend_draft("a longer retry");
    assert_eq!(
        [first, second, session.draft_since(known).0],
        ["one ", "two", "a longer retry"]
    );
}
