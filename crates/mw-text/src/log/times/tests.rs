use super::super::{Limits, Reader, Writer};
use super::*;

const MORNING: i64 = 1_800_000_000_000;

fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(MORNING + milliseconds).unwrap()
}

#[test]
fn each_kept_byte_has_its_time_through_cuts_floods_and_changes_of_the_clock() {
    let limits = Limits {
        head: 2000,
        tail: 8000,
        most: 18_000,
    };
    for seed in 0..8 {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("j1.out");
        let (mut random, mut log) = (
            fastrand::Rng::with_seed(seed),
            Writer::with_limits(&path, limits).unwrap(),
        );
        let (mut now, mut printed_at) = (0, Vec::new());
        for _ in 0..20_000 {
            now += match random.u32(..200) {
                0 => -random.i64(..3_600_000).rem_euclid(3_600_000),
                1 => random.i64(0..86_400_000),
                _ => random.i64(0..40),
            };
            let length = if random.u32(..2000) == 0 {
                30_000
            } else {
                random.usize(1..12)
            };
            log.append_at(&vec![b'x'; length], time(now));
            printed_at.extend(std::iter::repeat_n(now, length));
            if log.alarm().is_some() && random.u32(..20) == 0 {
                log.cut();
            }
        }
        log.cut();
        let (reader, mut times) = (
            Reader::with_limits(&path, limits).unwrap(),
            Times::open(&path).unwrap(),
        );
        assert_eq!(reader.end(), printed_at.len() as u64);
        for position in (0..limits.head).chain(reader.end() - limits.tail..reader.end()) {
            let error = times.at(position).unwrap().as_millisecond()
                - MORNING
                - printed_at[position as usize];
            assert!(
                error.unsigned_abs() < GRAIN_MILLISECONDS,
                "seed {seed}, position {position}: {error}"
            );
        }
        assert!(times_path(&path).metadata().unwrap().len() < limits.head + limits.tail);
    }
}

#[test]
fn a_later_run_goes_on_in_the_same_block_and_a_new_name_takes_the_times_along() {
    let directory = tempfile::tempdir().unwrap();
    let (first, second) = (
        directory.path().join("shell-1.out"),
        directory.path().join("j1.out"),
    );
    let mut log = Writer::create(&first).unwrap();
    assert!(Times::open(&first).is_none());
    log.append_at(b"one\n", time(0));
    log.rename(&second).unwrap();
    std::fs::remove_file(first).unwrap();
    log.append_at(b"two\n", time(500));
    Writer::resume(&second)
        .unwrap()
        .append_at(b"three\n", time(9000));
    let mut times = Times::open(&second).unwrap();
    assert_eq!(
        [3, 7, 13].map(|position| times.at(position)),
        [0, 500, 9000].map(|at| Some(time(at)))
    );
    assert_eq!(times.last(), Some(time(9000)));
    assert!(times_path(&second).metadata().unwrap().len() < 32);
    let period = Period {
        since: Some(time(100)),
        until: Some(time(600)),
    };
    assert_eq!(
        [0, 6, 8].map(|from| times.first_within(period, from)),
        [Some(4), Some(6), None]
    );
}

#[test]
fn damaged_times_are_read_without_a_panic() {
    let directory = tempfile::tempdir().unwrap();
    let (path, mut random) = (directory.path().join("j1.out"), fastrand::Rng::with_seed(1));
    for round in 0..300 {
        let bytes: Vec<u8> = (0..random.usize(..2000))
            .map(|_| if round % 2 == 0 { random.u8(..) } else { 0 })
            .collect();
        std::fs::write(times_path(&path), bytes).unwrap();
        let mut times = Times::open(&path).unwrap();
        let found = (
            times.at(random.u64(..)),
            times.last(),
            times.first_within(Period::default(), 0),
        );
        assert!(round % 2 == 0 || found == (None, None, None));
        let mut recorder = Recorder::resume(&path);
        recorder.note(5, time(0));
        recorder.flush();
    }
}
