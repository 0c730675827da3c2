use mw_protocol::request::{Grep, Range, ReadOptions};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SMALL: Limits = Limits {
    head: 16,
    tail: 64,
    most: 200,
};

struct Fixture {
    dir: tempfile::TempDir,
    writer: Writer,
}

impl Fixture {
    fn with(bytes: &[u8]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut writer = Writer::with_limits(&dir.path().join("j1.out"), SMALL).unwrap();
        writer.append(bytes);
        Self { dir, writer }
    }

    fn reader(&self) -> Reader {
        Reader::with_limits(&self.dir.path().join("j1.out"), SMALL).unwrap()
    }

    fn read(&self, range: Range, form: &ReadOptions, complete: bool) -> (String, Excerpt) {
        all_pages(&self.reader(), range, form, complete)
    }

    fn segments(&self) -> Vec<reader::Segment> {
        let head = self.reader().read(0, u64::MAX).unwrap();
        let tail = self.reader().read(head.end(), u64::MAX).unwrap();
        vec![head, tail]
    }

    /// What a follower prints when it reads after each piece.
    fn follow(pieces: &[&[u8]]) -> String {
        let (mut log, mut cursor, mut shown) = (Self::with(b""), 0, String::new());
        for (index, piece) in pieces.iter().enumerate() {
            log.writer.append(piece);
            let form = ReadOptions {
                following: true,
                ..ReadOptions::default()
            };
            let (text, excerpt) = log.read(Range::Since(cursor), &form, index + 1 == pieces.len());
            shown += &text;
            cursor = excerpt.cursor;
        }
        shown
    }
}

fn all_pages(log: &Reader, range: Range, form: &ReadOptions, complete: bool) -> (String, Excerpt) {
    let mut all = excerpt(log, range, form, complete).unwrap();
    while all.has_more {
        let page = excerpt(log, Range::Since(all.cursor), form, complete).unwrap();
        assert!(page.text.len() as u64 <= 4 * PAGE_BYTES && page.cursor > all.cursor);
        all.text.extend(page.text);
        all.dropped_bytes += page.dropped_bytes;
        (all.cursor, all.has_more) = (page.cursor, page.has_more);
    }
    (String::from_utf8(all.text.clone()).unwrap(), all)
}

fn full_size(bytes: &str) -> Reader {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Reader::open(file.path()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_kept_byte_is_at_its_position_in_the_stream(
        steps in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..150), any::<bool>()), 0..12),
    ) {
        let (mut log, mut stream) = (Fixture::with(b""), Vec::new());
        for (bytes, cut_now) in steps.into_iter().chain([(Vec::new(), true)]) {
            log.writer.append(&bytes);
            stream.extend(bytes);
            if cut_now {
                log.writer.cut();
            }
            prop_assert!(std::fs::metadata(log.dir.path().join("j1.out")).unwrap().len() <= SMALL.most);
            prop_assert_eq!(log.reader().end(), log.writer.end());
            for segment in log.segments() {
                prop_assert_eq!(&segment.bytes, &stream[segment.position as usize..segment.end() as usize]);
            }
        }
        let kept: usize = log.segments().iter().map(|segment| segment.bytes.len()).sum();
        prop_assert_eq!((log.writer.end(), kept), (stream.len() as u64, stream.len().min(80)));
        prop_assert_eq!(std::fs::read_dir(log.dir.path()).unwrap().count(), 2);
    }

    #[test]
    fn any_read_of_any_bytes_is_harmless_text(
        bytes in prop::collection::vec(prop::sample::select(&b"ab\n\r\x08\x1b[]0;KGm\xe2\x82\xac\xc2\x9b\xff"[..]), 0..400),
        from in 0..400u64, following: bool, complete: bool,
    ) {
        let mut log = Fixture::with(&bytes);
        log.writer.cut();
        let from = from.min(log.writer.end());
        let (text, excerpt) = log.read(Range::Since(from), &ReadOptions { following, ..ReadOptions::default() }, complete);
        prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
        prop_assert!((from..=log.writer.end()).contains(&excerpt.cursor));
    }

    #[test]
    fn following_text_in_any_pieces_gives_that_text(text in "(a|€|\n|\r\n|\x1b\\[31m| ){0,30}", size in 1..7usize) {
        let pieces: Vec<&[u8]> = text.as_bytes().chunks(size).collect();
        prop_assert_eq!(Fixture::follow(&pieces), text.replace("\x1b[31m", "").replace('\r', ""));
    }
}

#[test]
fn a_cut_is_stated_and_falls_between_characters() {
    let mut log = Fixture::with("€".repeat(100).as_bytes());
    log.writer.cut();
    let (text, excerpt) = log.read(Range::Since(0), &ReadOptions::default(), true);
    assert_eq!(
        text,
        format!(
            "{}\n[meanwhile: 220 bytes cut here]\n{}",
            "€".repeat(5),
            "€".repeat(21)
        )
    );
    assert_eq!((excerpt.dropped_bytes, excerpt.cursor), (220, 300));
    assert_eq!(
        log.read(Range::Since(200), &ReadOptions::default(), true)
            .1
            .dropped_bytes,
        36
    );
}

#[test]
fn printing_another_jobs_cut_log_is_not_a_cut() {
    let other = format!(
        "{}{}{}",
        "h".repeat(16),
        cut_line("j2.out".as_ref(), 999),
        "t".repeat(64)
    );
    assert_eq!(
        Fixture::with(other.as_bytes()).reader().end(),
        other.len() as u64
    );
}

#[test]
fn a_follower_sees_a_redrawn_line_once_it_has_settled() {
    assert_eq!(
        Fixture::follow(&[b"\r1%", b"\r50%", b"\rdone\nok\n"]),
        "done\nok\n"
    );
    assert_eq!(
        Fixture::follow(&[b"1%", b"\r50%", b"\rdone\n"]),
        "1%\ndone\n"
    );
}

#[test]
fn the_tail_counts_an_unfinished_line() {
    for (bytes, lines, expected, skipped) in [
        ("a\nb\nc\n", 2, "b\nc\n", 2),
        ("a\nb\nc", 2, "b\nc", 2),
        ("a\n", 9, "a\n", 0),
        ("a\n", 0, "", 2),
        ("", 1, "", 0),
    ] {
        let (text, excerpt) =
            Fixture::with(bytes.as_bytes()).read(Range::Tail(lines), &ReadOptions::default(), true);
        assert_eq!(
            (text.as_str(), excerpt.skipped_bytes),
            (expected, skipped),
            "{bytes:?}"
        );
    }
}

#[test]
fn grep_matches_clean_lines_and_gives_context() {
    let log = Fixture::with(b"1\n2\n\x1b[31mE\x1b[0m3\n4\n5\n6\n7\nE8\n9\n10\nE11\n");
    let grep = |range, context| {
        let grep = Some(Grep {
            pattern: r"^E\d".into(),
            context,
        });
        log.read(
            range,
            &ReadOptions {
                grep,
                ..ReadOptions::default()
            },
            true,
        )
        .0
        .replace('\n', " ")
    };
    assert_eq!(grep(Range::Since(0), 0), "E3 E8 E11 ");
    assert_eq!(grep(Range::Since(0), 1), "2 E3 4 -- 7 E8 9 10 E11 ");
    assert_eq!(grep(Range::Tail(2), 0), "E8 E11 ");
}

#[test]
fn pages_add_up_to_the_whole_text() {
    let numbered: String = (0..30_000)
        .map(|number| format!("\x1b[1m€ {number}\x1b[m\r\n"))
        .collect();
    let bar: String = (0..30_000).map(|number| format!("\r{number}%")).collect();
    for raw in [
        numbered,
        bar,
        "€".repeat(99_999),
        "\x1b[31mx".repeat(99_999),
        "é\n".repeat(99_999),
    ] {
        let (text, _) = all_pages(
            &full_size(&raw),
            Range::Since(0),
            &ReadOptions::default(),
            true,
        );
        assert!(text == crate::clean(raw.as_bytes()), "{:?}", &raw[..12]);
    }
}

#[test]
fn a_search_goes_on_over_pages() {
    let log = full_size(
        &(0..60_000)
            .map(|number| format!("{number}\n"))
            .collect::<String>(),
    );
    let grep = Some(Grep {
        pattern: "5$".into(),
        context: 1,
    });
    let (text, _) = all_pages(
        &log,
        Range::Since(0),
        &ReadOptions {
            grep,
            ..ReadOptions::default()
        },
        true,
    );
    let groups: Vec<String> = (5..60_000)
        .step_by(10)
        .map(|at| format!("{}\n{at}\n{}\n", at - 1, at + 1))
        .collect();
    assert!(text == groups.join("--\n"));
}

#[test]
fn the_last_lines_reach_behind_frames_and_read_only_the_end_of_a_long_line() {
    let frames: String = (0..999)
        .map(|number| format!("a {number}\nb {number}\n\x1b[2A"))
        .collect();
    let log = full_size(&format!("old\nno such file\n{frames}"));
    assert_eq!(
        last_lines(&log, 3, 999, true).unwrap(),
        "no such file\na 998\nb 998\n"
    );
    let (_, tail) = all_pages(&log, Range::Tail(3), &ReadOptions::default(), true);
    assert_eq!(tail.skipped_bytes, 4);
    let end = last_lines(&full_size(&"x".repeat(999_999)), 3, 66, true).unwrap();
    assert_eq!(end, "[meanwhile: 999997 bytes left out here]\nxx");
}
