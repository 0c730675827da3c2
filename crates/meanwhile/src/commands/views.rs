//! `mw ui`, `mw timeline` and `mw web`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use mw_client::print::{self, Outcome};
use mw_protocol::board::Web;
use mw_protocol::request::{ReadTimeline, Status};
use mw_protocol::{Context, Error};
use mw_tui::{dashboard, timeline};

use super::App;
use crate::cli;

pub fn ui(app: &mut App, all: bool) -> Outcome<u8> {
    if !io::stdout().is_terminal() {
        return Err(Error::invalid("`mw ui` needs a terminal")
            .hint("`mw jobs` prints the list")
            .into());
    }
    let terminal = File::options()
        .read(true)
        .write(true)
        .open("/dev/tty")
        .cannot("open the terminal")?;
    // So that a daemon that cannot start says so on the ordinary screen.
    app.client.call(&Status {})?;
    Ok(dashboard::inspect(&app.client, &terminal, all)?)
}

pub fn timeline(app: &mut App, since: Option<&str>, until: Option<&str>) -> Outcome {
    let period = App::period(since, until)?;
    let drawn = app.client.call(&ReadTimeline { period })?;
    app.present(&drawn, timeline::print)
}

pub fn web(app: &mut App, options: &cli::Web) -> Outcome {
    let address = app.client.call(&Web {
        on: !options.stop,
        port: options.port,
    })?;
    app.present(&address, |address| {
        let Some(address) = address else {
            print::note("The web page is off, and its token no longer works.");
            return Ok(());
        };
        // A browser sends a fragment to no server.
        let url = format!("{}#token={}", address.url, address.token);
        let has_a_desktop = ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"]
            .iter()
            .any(|name| std::env::var_os(name).is_some());
        if has_a_desktop && !options.no_open {
            let mut browser =
                Command::new(std::env::var_os("BROWSER").unwrap_or_else(|| "xdg-open".into()));
            if let Err(error) = browser
                .arg(&url)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
            {
                print::warning(Error::because("open a browser", error));
            }
        }
        print::line(url)
    })
}
