use mw_protocol::JobId;
use mw_protocol::request::Grep;

use super::super::{Writer, times_path};
use super::*;

fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(1_800_000_000_000 + milliseconds).unwrap()
}

fn source(directory: &tempfile::TempDir, number: i64) -> (Source, Writer) {
    let log = directory.path().join(format!("j{number}.out"));
    let writer = Writer::create(&log).unwrap();
    (
        Source {
            job: JobId(number).into(),
            log,
            cursor: None,
            end: None,
            is_complete: true,
            life: (time(0), time(1000)),
        },
        writer,
    )
}

/// All pages, and how many there were.
fn read(sources: &mut [Source], filter: &LineFilter) -> (Vec<TimedLine>, usize) {
    let (selection, mut lines) = (Selection::new(filter.clone()).unwrap(), Vec::new());
    for pages in 1.. {
        let page = merge(sources, &selection).unwrap();
        lines.extend(page.lines);
        for (source, (cursor, _)) in sources.iter_mut().zip(page.cursors) {
            source.cursor = Some(cursor);
        }
        if !page.has_more {
            return (lines, pages);
        }
    }
    unreachable!()
}

fn texts(sources: &mut [Source], filter: &LineFilter) -> Vec<String> {
    read(sources, filter)
        .0
        .into_iter()
        .map(|line| line.text)
        .collect()
}

#[test]
fn pages_give_what_a_sort_of_all_the_wanted_lines_would() {
    let mut most_pages = 0;
    for seed in 0..24 {
        let (directory, mut random) =
            (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let (mut sources, mut writers): (Vec<_>, Vec<_>) = (0..random.i64(1..80))
            .map(|number| source(&directory, number))
            .unzip();
        let mut printed: Vec<Vec<TimedLine>> = vec![Vec::new(); sources.len()];
        for number in 0..6000 {
            let (index, at) = (random.usize(..sources.len()), time(number * 40));
            let text = format!(
                "line {number} {}",
                if random.u8(..12) == 0 { "hit" } else { "" }
            );
            let (start, rest) = text.split_at(random.usize(1..text.len()));
            writers[index].append_at(start.as_bytes(), time(number * 40 - 20));
            writers[index].append_at(format!("{rest}\n").as_bytes(), at);
            printed[index].push(TimedLine {
                job: sources[index].job,
                at: Some(at),
                text,
            });
        }
        let context = random.usize(..4);
        let filter = LineFilter {
            period: Period {
                since: random.bool().then(|| time(random.i64(0..100_000))),
                until: random.bool().then(|| time(random.i64(100_000..240_000))),
            },
            grep: random.bool().then(|| Grep {
                pattern: "hit".to_owned(),
                context,
            }),
            tail: None,
        };
        let mut expected = Vec::new();
        for mut lines in printed {
            lines.retain(|line| filter.period.contains(line.at.unwrap()));
            for (index, line) in lines.iter().enumerate() {
                let mut around = lines[index.saturating_sub(context)..]
                    .iter()
                    .take(index.min(context) + 1 + context);
                if filter.grep.is_none() || around.any(|line| line.text.contains("hit")) {
                    expected.push(line.clone());
                }
            }
        }
        expected.sort_by_key(|line| line.at);
        let (lines, pages) = read(&mut sources, &filter);
        assert!(
            lines == expected,
            "seed {seed}: {} lines for {}",
            lines.len(),
            expected.len()
        );
        most_pages = most_pages.max(pages);
    }
    assert!(most_pages > 3);
}

#[test]
fn a_follower_gets_a_line_once_it_is_finished() {
    let directory = tempfile::tempdir().unwrap();
    let (source, mut writer) = source(&directory, 1);
    let sources = &mut [Source {
        is_complete: false,
        ..source
    }];
    let filter = LineFilter {
        period: Period {
            since: Some(time(100)),
            until: None,
        },
        ..LineFilter::default()
    };
    writer.append_at(b"old\n\x1b[1mbeg", time(0));
    assert_eq!(texts(sources, &filter), [""; 0]);
    writer.append_at(b"un\n10%\r", time(200));
    assert_eq!(texts(sources, &filter), ["begun"]);
    writer.append_at(b"100%", time(300));
    assert_eq!(texts(sources, &filter), [""; 0]);
    sources[0].is_complete = true;
    assert_eq!(texts(sources, &filter), ["100%"]);
}

#[test]
fn a_log_without_times_is_in_a_period_only_if_its_whole_job_is() {
    let directory = tempfile::tempdir().unwrap();
    let (source, mut writer) = source(&directory, 1);
    writer.append(b"one\ntwo\n");
    std::fs::remove_file(times_path(&source.log)).unwrap();
    let sources = &mut [source];
    for (since, expected) in [(-1, 2), (500, 0)] {
        let filter = LineFilter {
            period: Period {
                since: Some(time(since)),
                until: None,
            },
            ..LineFilter::default()
        };
        let page = merge(sources, &Selection::new(filter).unwrap()).unwrap();
        assert_eq!(
            (page.lines.len(), page.untimed),
            (expected, vec![JobId(1).into()])
        );
    }
    assert_eq!(
        texts(
            sources,
            &LineFilter {
                tail: Some(1),
                ..LineFilter::default()
            }
        ),
        ["two"]
    );
}
