//! A program on a real terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use super::{Home, PATIENCE, eventually};

pub struct Terminal {
    pub child: Child,
    master: File,
    unread: Vec<u8>,
    /// Everything that has been read, as a terminal would show it.
    emulator: avt::Terminal,
    unfinished_character: Vec<u8>,
}

impl Terminal {
    /// Runs a bash line as the leader of a new terminal session.
    pub fn open(home: &Home, line: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        tcsetwinsize(
            &master,
            Winsize {
                ws_col: 100,
                ws_row: 30,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let mut command = home.command("--ctty");
        command
            .args(["bash", "-c", line])
            .env("TERM", "xterm-256color");
        let child = command
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave)
            .spawn();
        Self {
            child: child.unwrap(),
            master,
            unread: Vec::new(),
            emulator: avt::Terminal::with_scrollback(100, 30, None).unwrap(),
            unfinished_character: Vec::new(),
        }
    }

    pub fn resize(&mut self, columns: u16, rows: u16) {
        self.emulator.resize(columns.into(), rows.into());
        tcsetwinsize(
            &self.master,
            Winsize {
                ws_col: columns,
                ws_row: rows,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
    }

    pub fn type_in(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Reads along, since a shell that cannot print stops taking a long paste.
    pub fn paste(&mut self, text: &str) {
        self.unread.clear();
        let (mut master, keys) = (
            self.master.try_clone().unwrap(),
            format!("\x1b[200~{text}\x1b[201~"),
        );
        let typist = std::thread::spawn(move || master.write_all(keys.as_bytes()).unwrap());
        eventually("the paste to be taken", || {
            while rustix::io::ioctl_fionread(&self.master).unwrap() > 0 {
                self.read_more();
            }
            typist.is_finished()
        });
    }

    /// Returns what was written to the terminal since the last call, up to and including `text`.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = self
                .unread
                .windows(text.len())
                .position(|window| window == text.as_bytes())
            {
                return String::from_utf8_lossy(self.unread.drain(..at + text.len()).as_slice())
                    .into_owned();
            }
            assert!(
                self.read_more(),
                "no {text:?} in {:?}",
                String::from_utf8_lossy(&self.unread)
            );
        }
    }

    /// The scrollback and the screen, with lines that the terminal has wrapped put together again.
    pub fn screen(&self) -> String {
        let lines = match self.emulator.active_screen_kind() {
            avt::ScreenKind::Alternate => self
                .emulator
                .screen()
                .visible_rows()
                .map(avt::Row::text)
                .collect(),
            _ => self.emulator.primary_screen().text(),
        };
        lines
            .iter()
            .map(|line| line.trim_end())
            .collect::<Vec<_>>()
            .join("\n")
            .trim_end()
            .to_owned()
    }

    #[track_caller]
    pub fn await_screen(&mut self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let start = std::time::Instant::now();
        // Half a frame proves nothing.
        let is_amid_a_frame = |unread: &[u8]| {
            memchr::memmem::rfind(unread, b"\x1b[?2026h")
                > memchr::memmem::rfind(unread, b"\x1b[?2026l")
        };
        while is_amid_a_frame(&self.unread) || !holds(&self.screen()) {
            assert!(
                start.elapsed() < PATIENCE && self.read_more(),
                "no {what:?} in:\n{}",
                self.screen()
            );
        }
        self.screen()
    }

    #[track_caller]
    pub fn see(&mut self, text: &str) -> String {
        self.await_screen(text, |screen| screen.contains(text))
    }

    /// Waits for a screen that has every text, in whichever frames they arrive.
    #[track_caller]
    pub fn see_all(&mut self, texts: &[&str]) -> String {
        self.await_screen(&texts.join(" and "), |screen| {
            texts.iter().all(|text| screen.contains(text))
        })
    }

    /// The kernel's modes, and whether the cursor shows.
    pub fn modes(&self) -> String {
        let modes = rustix::termios::tcgetattr(&self.master).unwrap();
        format!(
            "{:?} {:?} {:?} {}",
            modes.input_modes,
            modes.output_modes,
            modes.local_modes,
            self.emulator.cursor().visible
        )
    }

    /// The exit code, and what was written since the last read.
    pub fn finish(mut self) -> (i32, String) {
        while self.read_more() {}
        (
            self.child.wait().unwrap().code().unwrap_or(-1),
            String::from_utf8_lossy(&self.unread).into_owned(),
        )
    }

    fn read_more(&mut self) -> bool {
        let ready = poll(
            &mut [PollFd::new(&self.master, PollFlags::IN)],
            Some(&PATIENCE.try_into().unwrap()),
        );
        assert_eq!(
            ready,
            Ok(1),
            "the terminal went silent after:\n{}",
            self.screen()
        );
        let mut buffer = [0; 4096];
        let length = self.master.read(&mut buffer).unwrap_or(0);
        self.unread.extend(&buffer[..length]);
        self.unfinished_character.extend(&buffer[..length]);
        let whole = mw_text::whole_characters(&self.unfinished_character).len();
        self.emulator.feed(&*String::from_utf8_lossy(
            self.unfinished_character.drain(..whole).as_slice(),
        ));
        length > 0
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The whole group, since bash does not pass a kill on.
        if self.child.try_wait().unwrap().is_none() {
            let _ = rustix::process::kill_process_group(
                rustix::process::Pid::from_child(&self.child),
                rustix::process::Signal::KILL,
            );
            // It may not have a group of its own yet.
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
