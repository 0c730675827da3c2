//! The programs that a project has installed for itself, in a virtual environment or in `node_modules`.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Call, builtins, packages};
use crate::act::Act;
use crate::places::among;
use crate::{PolicyContext, resolve};

/// The file that makes a directory a virtual environment.
const MARK: &str = "pyvenv.cfg";
const MAX_SCRIPT_BYTES: u64 = 16 << 10;

/// One such program.
pub struct Installed {
    /// Its path, from the project's top.
    pub shown: String,
    pub is_of_a_venv: bool,
    bin: PathBuf,
    is_on_the_path: bool,
}

impl Installed {
    /// The program at this path, if it is one. It is often a link itself, so its directory decides.
    pub fn at(program: &Path, setting: &PolicyContext, is_on_the_path: bool) -> Option<Self> {
        let bin = resolve(program.parent()?);
        let inside = bin.strip_prefix(setting.project.as_ref()?).ok()?;
        let is_of_a_venv = bin.ends_with("bin")
            && inside != Path::new("bin")
            && bin.with_file_name(MARK).is_file();
        let name = program.file_name()?.to_str()?;
        let shown = inside.join(name).display().to_string();
        let own = Self {
            shown,
            is_of_a_venv,
            bin,
            is_on_the_path,
        };
        // A rule for `git commit`, or for a server's tool, was not meant for a program of the project's that has this name.
        let is_also_the_users = || {
            std::env::split_paths(&setting.trusted_path)
                .any(|directory| directory.join(name).is_file() && resolve(&directory) != own.bin)
        };
        let is_an_impostor = name.contains("__") || (!is_often_both(name) && is_also_the_users());
        ((is_of_a_venv || own.bin.ends_with("node_modules/.bin")) && !is_an_impostor).then_some(own)
    }

    /// Whether the call only asks an environment's own Python or pip what is installed.
    ///
    /// That runs the environment's code, so it must not be one that came with a clone of the project.
    pub fn only_inspects(&self, call: &Call) -> bool {
        self.is_of_a_venv
            && call.is("python python3 pip pip3")
            && (packages::only_lists(call) || builtins::asks_for_version(call))
            && (self.is_on_the_path || self.was_made_here())
    }

    /// The script that activates an environment names the place where that was made.
    fn was_made_here(&self) -> bool {
        let (file, mut script) = (self.bin.join("activate"), String::new());
        let read = |file: std::fs::File| file.take(MAX_SCRIPT_BYTES).read_to_string(&mut script);
        file.is_file()
            && std::fs::File::open(file).and_then(read).is_ok()
            && self
                .bin
                .parent()
                .and_then(Path::to_str)
                .is_some_and(|place| script.contains(place))
    }
}

/// Whether a project and its user commonly each have their own program of this name.
fn is_often_both(name: &str) -> bool {
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    among(
        name,
        "python pip pytest py.test ruff black isort mypy pyright flake pylint coverage tox nox tsc eslint prettier vite vitest jest",
    )
}

/// Whether a resolved path lies in a virtual environment or in `node_modules`, or would make such an environment.
pub fn is_installed(path: &Path, setting: &PolicyContext) -> bool {
    let Some(project) = &setting.project else {
        return false;
    };
    let mut below_the_top = path
        .ancestors()
        .skip(1)
        .take_while(|above| above.starts_with(project) && above != project);
    path.ends_with(MARK)
        || below_the_top.any(|above| above.ends_with("node_modules") || above.join(MARK).exists())
}

/// Returns whether the command activates a virtual environment of the project. The rest of the line then finds its programs.
pub fn activate(call: &mut Call) -> bool {
    let ([script], true) = (call.args, call.is("source .")) else {
        return false;
    };
    let [path] = &call.paths(script)[..] else {
        return false;
    };
    let own = Installed::at(path, call.walker.setting, false);
    let Some(own) =
        own.filter(|own| own.is_of_a_venv && script.known && script.text.ends_with("/activate"))
    else {
        return false;
    };
    call.walker.scope.activated = Some(own.bin);
    call.acts.push(Act::Activate);
    true
}
