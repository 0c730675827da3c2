//! `mw paths`, `mw config` and `mw man`. None needs a daemon.

use std::path::Path;

use clap::CommandFactory;
use mw_client::print::{self, Outcome, Style};
use mw_config::Config;
use mw_protocol::Context;
use mw_tui::table::Table;
use serde_json::{Map, json};

use super::App;
use crate::cli::ConfigChange;

pub fn paths(app: &App) -> Outcome {
    let (mut object, mut table) = (Map::new(), Table::default());
    for root in app.client.roots.all() {
        let path = root.path.display().to_string();
        object.insert(
            root.name.to_owned(),
            json!({"path": path, "decided_by": root.decided_by}),
        );
        table.row([
            (Style::Bold, root.name.to_owned()),
            (Style::Plain, path),
            (Style::Dim, root.decided_by.to_owned()),
        ]);
    }
    app.present(&object, |_| print::data(table.render(None)))
}

pub fn config(app: &App) -> Outcome {
    let file = app.client.roots.config_file();
    let mut config = Config::load(&file)?;
    let access = mw_model::Access::take_from(&mut mw_sys::process::own_env("/".into()));
    config.model.context_tokens = Some(mw_model::Model::window_for(
        &config,
        &access,
        &app.client.roots,
    ));
    app.present(&config, |config| {
        let source = if file.exists() {
            "Defaults, and what is set in"
        } else {
            "Defaults. To change them, create"
        };
        print::note(format_args!("# {source} {}", file.display()));
        print::data(config.to_toml()?)
    })
}

pub fn change(app: &App, change: &ConfigChange) -> Outcome {
    let file = app.client.roots.config_file();
    let (key, has_changed, said) = match change {
        ConfigChange::Set { key, value } => (
            key,
            mw_config::set_key(&file, key, value).map(|()| true)?,
            "is set in",
        ),
        ConfigChange::Unset { key } => match mw_config::unset_key(&file, key)? {
            true => (key, true, "is removed from"),
            false => (key, false, "was not in"),
        },
    };
    app.present(
        &json!({"file": file.display().to_string(), "key": key, "changed": has_changed}),
        |_| {
            print::note(format_args!("{key} {said} {}.", file.display()));
            Ok(())
        },
    )
}

pub fn man(directory: &Path) -> Outcome {
    let write = || {
        std::fs::create_dir_all(directory)?;
        [<crate::cli::Cli>::command(), crate::mwd::Cli::command()]
            .into_iter()
            .try_for_each(|program| {
                let mut program = program.disable_help_subcommand(true);
                program.build();
                write_pages(&program, directory)
            })
    };
    Ok(write().cannot(format_args!("write in {}", directory.display()))?)
}

fn write_pages(command: &clap::Command, directory: &Path) -> std::io::Result<()> {
    let source = format!("meanwhile {}", mw_protocol::VERSION);
    clap_mangen::Man::new(command.clone())
        .source(source)
        .generate_to(directory)?;
    let mut shown = command
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, directory))
}
