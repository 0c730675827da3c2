//! `mw link`: this machine's end of another machine's link. That machine's `ssh` then forwards a socket to the daemon here.

use std::io;

use mw_client::caller;
use mw_client::print::{self, Outcome};
use mw_protocol::remote::{GREETING_PREFIX, Greeting, Mirror};
use mw_protocol::{Context, RequestId, VERSION};

use super::App;

/// Variables that are about this one connection, which jobs outlast.
const OF_THE_CONNECTION: [&str; 5] = [
    "MW_PROGRAM",
    "SSH_AUTH_SOCK",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "DISPLAY",
];

/// Greets, and stays until the link is closed.
pub fn serve(app: &mut App) -> Outcome {
    // This starts the daemon, or replaces one that is too old to have lodgers.
    app.client.call(&Mirror {
        start: RequestId::fresh(),
        journal_offset: 0,
        log_position: 0,
        waits: false,
        known: None,
        is_withdrawn: false,
    })?;
    app.client.disconnect();
    let mut login = caller::process_env(std::env::home_dir().as_deref())?;
    for name in OF_THE_CONNECTION {
        login.env.remove(&name.into());
    }
    std::env::set_current_dir(&app.client.roots.data.path).cannot("enter the data root")?;
    let greeting = Greeting {
        version: VERSION.to_owned(),
        machine: rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
        pid: std::process::id(),
        login,
    };
    print::line(format_args!(
        "\n{GREETING_PREFIX}{}",
        serde_json::to_string(&greeting).cannot("encode the greeting")?
    ))?;
    io::copy(&mut io::stdin(), &mut io::sink()).cannot("hold the link")?;
    mw_client::login::outlast(&app.client.roots);
    Ok(())
}
