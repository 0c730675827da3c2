//! A workspace's stack: the services and tasks that its `meanwhile.toml` or `Procfile` describes.

mod entry;
mod order;
mod procfile;
mod template;
#[cfg(test)]
mod tests;
mod toml;

use std::path::{Path, PathBuf};

use mw_protocol::{Error, ErrorKind, Result, port_variable, words};

use self::entry::MAX_ENTRIES;
pub use self::entry::{Entry, EnvFile, Options, Placed};
pub use self::template::{EnvError, Template, expand_env};
pub use self::toml::schema;

/// The file at a workspace's root that describes its stack.
pub const STACK_FILE: &str = "meanwhile.toml";
const PROCFILE: &str = "Procfile";

/// The entries of one file.
#[derive(Debug)]
pub struct Stack {
    pub file: PathBuf,
    /// Each comes after those that it needs.
    pub entries: Vec<Entry>,
}

impl Stack {
    /// Reads a workspace's stack, if it has one. `read` gives a file's text, or none if it is missing.
    pub fn load(
        workspace: &Path,
        read: impl Fn(&Path) -> Result<Option<String>>,
    ) -> Result<Option<Self>> {
        let (file, procfile) = (workspace.join(STACK_FILE), workspace.join(PROCFILE));
        let (entries, file) = if let Some(text) = read(&file)? {
            (toml::parse(&text, &file)?, file)
        } else if let Some(text) = read(&procfile)? {
            (procfile::parse(&text, &procfile)?, procfile)
        } else {
            return Ok(None);
        };
        check_names(&entries)?;
        let entries = order::sort(entries)?;
        Ok(Some(Self { file, entries }))
    }

    /// The error for a workspace that has no stack. The caller is in `directory`.
    pub fn missing(workspace: &Path, directory: &Path) -> Error {
        let mut below = directory
            .ancestors()
            .take_while(|&above| above != workspace);
        let misplaced = below.find_map(|above| {
            let files = [STACK_FILE, PROCFILE].map(|name| above.join(name));
            files.into_iter().find(|file| file.is_file())
        });
        let hint = match misplaced {
            Some(file) => format!(
                "{} is read only from the workspace's root; move it there, and give its entries a `cwd`",
                file.display()
            ),
            None => format!(
                "write a {STACK_FILE} there, with a table such as [services.web] that has run = \"npm run dev\""
            ),
        };
        let message = format!(
            "the workspace {} has no {STACK_FILE} and no {PROCFILE}",
            workspace.display()
        );
        Error::new(ErrorKind::NotFound, message).hint(hint)
    }

    /// The entries with these names, or else all services, with the entries that those need.
    pub fn select(&self, names: &[String]) -> Result<Vec<&Entry>> {
        let known: Vec<&str> = self.entries.iter().map(|entry| &*entry.name).collect();
        if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
            let message = format!(
                "{} has no entry {}",
                self.file.display(),
                words::quoted(unknown)
            );
            return Err(
                Error::new(ErrorKind::NotFound, message).hint(order::suggest(unknown, &known))
            );
        }
        let is_asked_for = |entry: &&Entry| match names {
            [] => !entry.is_task,
            _ => names.contains(&entry.name),
        };
        let asked: Vec<&Entry> = self.entries.iter().filter(is_asked_for).collect();
        if asked.is_empty() {
            return Err(
                Error::invalid(format!("{} has no services", self.file.display()))
                    .hint("add one, or name a task to run"),
            );
        }
        let is_needed = |entry: &&Entry| {
            asked
                .iter()
                .any(|asked| asked.name == entry.name || asked.needs.contains(&entry.name))
        };
        Ok(self.entries.iter().filter(is_needed).collect())
    }
}

/// Refuses too many entries, and two that have the same name, port or port variable.
fn check_names(entries: &[Entry]) -> Result<()> {
    if let Some(extra) = entries.get(MAX_ENTRIES) {
        return Err(extra.place.error(format_args!(
            "a stack may have at most {MAX_ENTRIES} entries"
        )));
    }
    for (index, entry) in entries.iter().enumerate() {
        let name = words::quoted(&entry.name);
        for earlier in &entries[..index] {
            let other = words::quoted(&earlier.name);
            let variable = port_variable(&entry.name);
            let clash = match (entry.options.port, earlier.options.port) {
                _ if entry.name == earlier.name => format!("there is an entry {name} already"),
                (Some(_), Some(_)) if variable == port_variable(&earlier.name) => {
                    format!("the ports of {name} and {other} would both be ${variable}")
                }
                (Some(own @ mw_protocol::PortChoice::Fixed(port)), Some(theirs))
                    if own == theirs =>
                {
                    format!("{name} and {other} both have port {port}")
                }
                _ => continue,
            };
            return Err(entry.place.error(clash));
        }
    }
    Ok(())
}
