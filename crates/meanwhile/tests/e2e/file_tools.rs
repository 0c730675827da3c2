//! `read_file`, `write_file` and `edit_file`.

use mw_testkit::Agent;
use mw_testkit::assert_has;
use serde_json::json;

#[test]
fn files_are_written_edited_and_read_with_the_users_modes() {
    let agent = Agent::new("");
    agent.home.sh(r"printf 'a\r\nb\r\nb\r\n' >dos.sh; chmod 750 dos.sh; ln -s dos.sh link; seq 20000 >long; printf '\0' >binary");
    let edit = |old: &str, new: &str| {
        (
            "edit_file",
            json!({"path": "link", "old_string": old, "new_string": new}),
        )
    };
    let results = agent.turn(&[
        (
            "write_file",
            json!({"path": "new/dir/file", "content": "one\ntwo\n"}),
        ),
        ("read_file", json!({"path": "new/dir/file", "offset": 2})),
        edit("b", "c"),
        edit("missing", "c"),
        edit("a\nb", "x\ny"),
        ("read_file", json!({"path": "long"})),
        ("read_file", json!({"path": "binary"})),
        ("read_file", json!({"path": "gate"})),
        ("read_file", json!({"pth": "long"})),
        (
            "write_file",
            json!({"path": "$SCRATCH/note", "content": ""}),
        ),
        (
            "write_file",
            json!({"path": "$SCRATCH/jobs/j1.out", "content": "forged"}),
        ),
        ("shell", json!({"command": "true", "backgrund": true})),
    ]);
    let expected = [
        "Created",
        "2\ttwo\n",
        "occurs 2 times",
        "does not occur",
        "Changed",
        "of 20000. Read on with offset",
        "binary file",
        "not a regular file",
        "use `path`",
        "Created",
        "a job's log",
        "use `background`",
    ];
    for (result, expected) in results.iter().zip(expected) {
        assert!(
            result.contains(expected) && result.len() <= 32 << 10,
            "no {expected:?} in {result:.300}"
        );
    }
    assert_eq!(agent.home.read("dos.sh"), "x\r\ny\r\nb\r\n");
    assert_eq!(
        agent
            .home
            .sh("stat -c %a new new/dir/file dos.sh; readlink link; ls -A new/dir")
            .stdout,
        agent
            .home
            .sh("mkdir d; touch f; stat -c %a d f; echo 750; echo dos.sh; echo file")
            .stdout
    );
    assert_has!(
        agent.home.ok(&["history"]),
        "· edit_file link",
        "    -a\n",
        "    +x\n"
    );
}
