//! `projects.toml`: the directories that are projects, each with the rules remembered for it.

use std::path::{Path, PathBuf};

use mw_protocol::{Context, Error, Grants, Mode, Result, Rule, Subject, words};
use serde::Deserialize;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use crate::toml_file;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Projects {
    pub projects: Vec<Project>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Project {
    /// Without links.
    #[serde(deserialize_with = "real_path")]
    pub path: PathBuf,
    /// It takes the place of `permissions.mode`.
    pub mode: Option<Mode>,
    #[serde(default)]
    pub rules: Vec<Rule>,
    #[serde(default)]
    pub sandbox: StandingGrants,
}

/// They add to those of `config.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StandingGrants {
    #[serde(deserialize_with = "crate::config::hosts")]
    pub allow_hosts: Vec<String>,
    pub allow_write: Vec<String>,
    pub unmask: Vec<String>,
}

fn real_path<'de, D: serde::Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    let path = toml_file::absolute_path(from)?;
    Ok(path.canonicalize().unwrap_or(path))
}

impl Projects {
    /// The innermost project that holds a directory.
    pub fn holding(&self, directory: &Path) -> Option<&Project> {
        let holders = self
            .projects
            .iter()
            .filter(|project| directory.starts_with(&project.path));
        holders.max_by_key(|project| project.path.as_os_str().len())
    }

    /// Lists a directory, unless it is listed already.
    pub fn add(file: &Path, directory: &Path, mode: Option<Mode>) -> Result<()> {
        let path = directory
            .to_str()
            .ok_or_else(|| Error::invalid("a project's path must be UTF-8"))?;
        edit(file, directory, |tables, index| {
            if index.is_none() {
                let mode = mode.map(|mode| ("mode", value(mode.name())));
                tables.push([("path", value(path))].into_iter().chain(mode).collect());
            }
            Ok(())
        })
    }

    pub fn remove(file: &Path, directory: &Path) -> Result<()> {
        edit(file, directory, |tables, index| {
            listed(index, directory).map(|index| drop(tables.remove(index)))
        })
    }

    pub fn grant(file: &Path, directory: &Path, grants: &Grants) -> Result<()> {
        edit(file, directory, |tables, index| {
            let cannot = || Error::failed("cannot edit `sandbox`");
            let project = tables
                .get_mut(listed(index, directory)?)
                .ok_or_else(cannot)?;
            let sandbox = project
                .entry("sandbox")
                .or_insert(toml_edit::table())
                .as_table_like_mut()
                .ok_or_else(cannot)?;
            for (key, added) in [
                ("allow_hosts", &grants.hosts),
                ("allow_write", &grants.write),
            ] {
                if !added.is_empty() {
                    sandbox
                        .entry(key)
                        .or_insert(value(toml_edit::Array::new()))
                        .as_array_mut()
                        .ok_or_else(cannot)?
                        .extend(added);
                }
            }
            Ok(())
        })
    }

    /// Adds a rule that allows the subject of each of these.
    pub fn allow(file: &Path, directory: &Path, allowed: &[Rule]) -> Result<()> {
        edit(file, directory, |tables, index| {
            let project = tables.get_mut(listed(index, directory)?);
            let rules = array(
                project.ok_or_else(|| Error::failed("cannot edit `rules`"))?,
                "rules",
            )?;
            for rule in allowed {
                let (key, written) = match &rule.subject {
                    Subject::Command(command) => ("command", words::command_line(command)),
                    Subject::Job(command) => ("job", words::command_line(command)),
                    Subject::Read(path) => ("read", path.clone()),
                    Subject::Write(path) => ("write", path.clone()),
                };
                rules.push(Table::from_iter([
                    ("effect", value("allow")),
                    (key, value(written)),
                ]));
            }
            Ok(())
        })
    }
}

fn listed(index: Option<usize>, directory: &Path) -> Result<usize> {
    index.ok_or_else(|| {
        Error::invalid(format!("{} is not a project", directory.display()))
            .hint("`mw project list` shows them")
    })
}

/// Changes the file and keeps its comments. `change` gets the projects, and where `directory` is among them.
fn edit(
    file: &Path,
    directory: &Path,
    change: impl FnOnce(&mut ArrayOfTables, Option<usize>) -> Result<()>,
) -> Result<()> {
    let text = toml_file::read(file)?;
    let index = toml_file::parse::<Projects>(&text, file)?
        .projects
        .iter()
        .position(|project| project.path == directory);
    let mut document: DocumentMut = text
        .parse()
        .cannot(format_args!("parse {}", file.display()))?;
    change(array(&mut document, "projects")?, index)?;
    toml_file::save(file, &document.to_string())
}

fn array<'a>(table: &'a mut Table, key: &str) -> Result<&'a mut ArrayOfTables> {
    let item = table.entry(key).or_insert(Item::None);
    *item = Item::ArrayOfTables(
        std::mem::take(item)
            .into_array_of_tables()
            .unwrap_or_default(),
    );
    item.as_array_of_tables_mut()
        .ok_or_else(|| Error::failed(format!("cannot edit `{key}`")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_keep_what_the_user_wrote() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("projects.toml");
        std::fs::write(&file, "\u{feff}# mine\r\n[[projects]]\r\npath = '/no/a'\r\nrules = [{effect = 'deny', command = 'x'}]\r\n").unwrap();
        for path in ["/no/a/inner \"b\"", "/no/a", "/no/c"] {
            Projects::add(&file, Path::new(path), None).unwrap();
        }
        let rule = Rule {
            effect: mw_protocol::Effect::Allow,
            subject: Subject::Command(vec!["make".into(), "a b".into()]),
        };
        Projects::allow(&file, Path::new("/no/a"), &[rule]).unwrap();
        Projects::remove(&file, Path::new("/no/c")).unwrap();
        assert!(Projects::remove(&file, Path::new("/no/c")).is_err());

        let projects: Projects = toml_file::load(&file).unwrap();
        let rules_at = |path| {
            projects
                .holding(Path::new(path))
                .map(|project| project.rules.len())
        };
        assert_eq!(
            ["/no/a/src", "/no/a/inner \"b\"/src", "/no/ab", "/no/c"].map(rules_at),
            [Some(2), Some(0), None, None]
        );
        assert!(
            std::fs::read_to_string(&file)
                .unwrap()
                .starts_with("# mine")
        );
    }
}
