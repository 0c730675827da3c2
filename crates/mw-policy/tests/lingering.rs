//! The table of lines for another agent's shell.

use mw_policy::survey;

#[test]
fn each_line_is_what_its_heading_says() {
    let (mut heading, mut wrong, mut count) = ("", Vec::new(), 0);
    let rows = include_str!("lingering.txt").lines().skip(2);
    for row in rows.filter(|row| !row.is_empty()) {
        if let Some(next) = row.strip_prefix("== ") {
            heading = next;
            continue;
        }
        count += 1;
        let row = row.replace('⏎', "\n");
        let (line, jobs) = row.split_once(" => ").unwrap_or((&row, &row));
        let expected: Vec<String> = match heading {
            "Ordinary" => Vec::new(),
            _ => jobs
                .split(" ++ ")
                .map(|job| format!("{heading}: {job}"))
                .collect(),
        };
        let found = survey(line).jobs.into_iter();
        let found: Vec<String> = found
            .map(|job| format!("{:?}: {}", job.reason, job.command))
            .collect();
        if found != expected {
            wrong.push(format!("{line}\n  is {found:?}, not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(count >= 200);
}

#[test]
fn what_no_job_would_run_is_pointed_out() {
    assert!(survey("npm run dev & sleep 3; curl localhost").has_more);
    assert!(!survey("cd web; nohup npm run dev & disown").has_more);
    assert!(!survey("sleep 60; curl localhost").has_more);
}

#[test]
fn the_simple_commands_are_listed() {
    let found = survey("cd a && A=1 cargo test 2>&1 | tail -3");
    assert_eq!(found.commands, ["cd a", "cargo test", "tail -3"]);
}
