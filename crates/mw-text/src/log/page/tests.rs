use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::log::{Limits, Writer};

const LIMITS: Limits = Limits {
    head: 5000,
    tail: 300_000,
    most: 650_000,
};

/// A log of this output, with the lines of its file.
fn log_of(output: &str) -> (Reader, Vec<String>) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("j1.out");
    let mut writer = Writer::with_limits(&path, LIMITS).unwrap();
    output
        .as_bytes()
        .chunks(4096)
        .for_each(|chunk| writer.append(chunk));
    if writer.alarm().is_some() {
        writer.cut();
    }
    let open = || Reader::with_limits(&path, LIMITS).unwrap();
    let file: Vec<u8> = open().into_pieces().flat_map(Result::unwrap).collect();
    assert_eq!(file, std::fs::read(&path).unwrap());
    (
        open(),
        String::from_utf8(file)
            .unwrap()
            .lines()
            .map(String::from)
            .collect(),
    )
}

fn texts(lines: &[NumberedLine]) -> Vec<(u64, String)> {
    let text = |line: &NumberedLine| line.runs.iter().map(|run| run.text.as_str()).collect();
    lines.iter().map(|line| (line.number, text(line))).collect()
}

fn forwards(log: &Reader, sought: Option<Sought>) -> Vec<NumberedLine> {
    let mut all = page(log, Seek::From(0), sought, true).unwrap();
    while all.has_later {
        let later = page(log, Seek::From(all.next), sought, true).unwrap();
        (all.next, all.has_later) = (later.next, later.has_later);
        all.lines.extend(later.lines);
    }
    all.lines
}

fn backwards(log: &Reader, sought: Option<Sought>) -> Vec<NumberedLine> {
    let mut all = page(log, Seek::END, sought, true).unwrap();
    while all.has_earlier {
        let earlier = page(log, Seek::Before(all.lines[0].position), sought, true).unwrap();
        all.has_earlier = earlier.has_earlier;
        all.lines.splice(..0, earlier.lines);
    }
    all.lines
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_line_of_the_file_is_reached_either_way_under_its_own_number(count in 0..2500_usize, width in 1..600_usize) {
        let output: Vec<String> = (0..count).map(|line| format!("{line}{}\n", "x".repeat(line * 7 % width))).collect();
        let (log, file) = log_of(&output.concat());
        let mut expected: Vec<(u64, String)> = (1..).zip(file).collect();
        expected.retain(|(_, text)| !text.is_empty() && !text.contains("bytes cut here"));
        let mut lines = texts(&forwards(&log, None));
        prop_assert_eq!(&lines, &texts(&backwards(&log, None)));
        lines.retain(|(_, text)| !text.is_empty());
        prop_assert_eq!(lines, expected);
    }
}

#[test]
fn matches_come_with_their_surroundings_and_the_cut_is_stated() {
    let output: Vec<String> = (1..=160_000).map(|line| format!("{line}\n")).collect();
    let (log, file) = log_of(&output.concat());
    let regex = Regex::new("00$").unwrap();
    let sought = Some(Sought {
        regex: &regex,
        only_matches: true,
    });
    let (lines, last) = (
        forwards(&log, sought),
        page(&log, Seek::END, sought, true).unwrap(),
    );
    assert_eq!(texts(&lines), texts(&backwards(&log, sought)));
    let numbers: Vec<u64> = lines.iter().map(|line| line.number).collect();
    assert_eq!(numbers[..8], [97, 98, 99, 100, 101, 102, 103, 197]);
    let in_the_file = file.iter().filter(|line| line.ends_with("00")).count();
    assert_eq!(
        lines.iter().filter(|line| line.is_a_match()).count(),
        in_the_file
    );
    assert_eq!(last.matches, Some(in_the_file as u64));
    assert!(last.cut_bytes > 0);
    assert_eq!(
        forwards(&log, None)
            .iter()
            .filter(|line| line.follows_the_cut)
            .count(),
        1
    );
}

#[test]
fn an_open_line_comes_again_and_a_follower_that_falls_behind_gets_the_end() {
    let (log, _) = log_of(&("line\n".repeat(600) + "name? "));
    let near = page(&log, Seek::KeepUp(2995), None, false).unwrap();
    assert_eq!(
        texts(&near.lines),
        [(600, "line".to_owned()), (601, "name?".to_owned())]
    );
    assert_eq!((near.is_contiguous, near.next), (true, 3000));
    let far = page(&log, Seek::KeepUp(0), None, true).unwrap();
    assert_eq!(
        (far.is_contiguous, far.has_earlier, far.next),
        (false, true, 3006)
    );
}

#[test]
fn a_line_longer_than_a_page_does_not_block_the_way() {
    let (log, _) = log_of(&format!("first\n{}\nlast\n", "x".repeat(280_000)));
    for lines in [forwards(&log, None), backwards(&log, None)] {
        let lines = texts(&lines);
        assert_eq!(
            [&lines[0], &lines[lines.len() - 1]],
            [&(1, "first".to_owned()), &(3, "last".to_owned())]
        );
    }
}
