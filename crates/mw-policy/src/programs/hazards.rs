//! What asks even in `full`, and what is never a job.

use super::{Call, builtins};
use crate::act::{Act, Hazard};
use crate::places::among;
use crate::resolve;

const RIGHTS: &str = "sudo sudoedit su doas pkexec run0 gksu kdesu machinectl";
const DESKTOP: &str = "xdotool ydotool wtype xte wmctrl xdg-open gtk-launch gio kde-open gnome-open kstart swaymsg hyprctl i3-msg \
    code gnome-terminal konsole xterm kitty alacritty nautilus gedit sensible-browser x-www-browser";
const BROWSERS: &str =
    "firefox chromium chromium-browser google-chrome google-chrome-stable brave-browser";
const BUS: &str = "dbus-send dbus-monitor gdbus busctl qdbus qdbus6 notify-send";
const ENGINES: &str = "docker docker-compose podman podman-compose nerdctl";
const MANAGERS: &str = "ctr crictl lxc incus systemctl systemd-run service loginctl";
const SOCKETS: [&str; 5] = [
    "docker.sock",
    "podman.sock",
    "containerd.sock",
    "/systemd/private",
    "/system_bus_socket",
];
const DESTROYERS: &str =
    "mkfs mke2fs mkswap wipefs blkdiscard fdisk sfdisk sgdisk parted reboot poweroff halt shutdown";

/// Whoever can use such a socket can run anything as the user, or as root.
pub fn is_powerful_socket(path: &str) -> bool {
    SOCKETS
        .iter()
        .chain(&["/bus"])
        .any(|socket| path.ends_with(socket))
        || ["X11", "wayland", "tmux", "ssh", "gpg", "systemd"]
            .iter()
            .any(|part| path.contains(part))
}

pub fn check(call: &mut Call) {
    let name = call.name;
    let has = |word: &str| call.args.iter().any(|arg| arg.text.starts_with(word));
    let not_for_jobs = match name {
        _ if builtins::asks_for_version(call) => None,
        _ if call.is(RIGHTS) => Some("gains rights"),
        _ if call.is(DESKTOP) || (call.is(BROWSERS) && !has("--headless") && !has("-headless")) => {
            Some("drives or launches a desktop program")
        }
        _ if call.is(BUS) => Some("talks to D-Bus"),
        _ if call.is(ENGINES)
            || call.is(MANAGERS)
            || call
                .args
                .iter()
                .any(|arg| SOCKETS.iter().any(|socket| arg.text.ends_with(socket))) =>
        {
            Some("talks to a container engine or service manager")
        }
        "crontab" | "at" if !has("-l") => Some("schedules code to run later"),
        _ => None,
    };
    let mut own_options = call.args.iter().take_while(|arg| arg.text.starts_with('-'));
    let never_asks = own_options.any(|arg| {
        let is_short = !arg.text.starts_with("--");
        (is_short && arg.text.contains(['n', 'A', 'S']))
            || among(&arg.text, "--non-interactive --askpass --stdin")
    });
    let hazard = match name {
        "sudo" | "sudoedit" | "su" | "doas" if !never_asks => Hazard::Password,
        _ if call.is(ENGINES) => Hazard::Containers,
        _ => Hazard::Other,
    };
    call.acts
        .extend(not_for_jobs.map(|what| Act::NotForJobs(hazard, format!("{what} ({name})"))));

    if name == "mw" && has("config") && (has("set") || has("unset")) {
        call.acts.push(Act::Write(
            call.walker.setting.own_config.join("config.toml"),
        ));
    }
    let recurses = call.has("rR", "recursive");
    let wipes = match name {
        "rm" | "chmod" | "chown" | "chgrp" if recurses => call.operands(""),
        "mv" => call
            .operands("")
            .split_last()
            .map(|(_, sources)| sources.to_vec())
            .unwrap_or_default(),
        "rsync" if has("--del") => call.operands("").pop().into_iter().collect(),
        "find" if has("-delete") || call.args.iter().any(|arg| arg.text == "rm") => call
            .args
            .iter()
            .take_while(|arg| !arg.text.starts_with('-'))
            .collect(),
        _ => Vec::new(),
    };
    let targets = wipes
        .into_iter()
        .flat_map(|arg| call.paths(arg))
        .map(|path| resolve(&path));
    let is_own = |path: &std::path::Path| {
        call.walker.setting.project.as_deref() == Some(path) && name == "find"
    };
    let vital = targets
        .into_iter()
        .find(|path| call.walker.places.is_vital(path) && !is_own(path));
    if let Some(path) = vital {
        call.acts
            .push(Act::Grave(format!("can wipe {}", path.display())));
    } else if call.is(RIGHTS) {
        call.acts
            .push(Act::Grave(format!("gains rights with {name}")));
    } else if call.is(DESTROYERS)
        || name.starts_with("mkfs.")
        || (name == "kill"
            && call.args.len() > 1
            && call.args.last().is_some_and(|arg| arg.text == "-1"))
    {
        call.acts.push(Act::Grave(format!(
            "runs {name}, which affects the whole machine"
        )));
    }
}
