//! A real Slurm with two nodes, in namespaces of its own. It needs root.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::{Home, PATH, Running, program};

pub struct Cluster {
    _namespaces: Running,
    directory: PathBuf,
}

impl Cluster {
    /// Starts one, and puts its programs on the `PATH` of all that `home` runs.
    pub fn serving(home: &mut Home) -> Self {
        let directory = home.base().join("slurm");
        let mut unshare = Command::new("unshare");
        unshare
            .env_clear()
            .env("PATH", PATH)
            .current_dir("/")
            .stdin(Stdio::null());
        unshare
            .args([
                "--pid",
                "--net",
                "--uts",
                "--mount",
                "--kill-child",
                "bash",
                "-c",
                include_str!("cluster/up.bash"),
                "up",
            ])
            .arg(&directory);
        let mut namespaces = Running::new(&mut unshare);
        namespaces.read_until("up\n");
        let cluster = Self {
            _namespaces: namespaces,
            directory,
        };
        home.wrapper = vec!["env".into(), format!("PATH={}", cluster.path())];
        cluster
    }

    /// A `PATH` with Slurm's programs and ours.
    pub fn path(&self) -> String {
        format!(
            "{}/bin:{}:{PATH}",
            self.directory.display(),
            program("").display()
        )
    }

    /// When one of Slurm's programs was run, in seconds.
    pub fn calls_of(&self, program: &str) -> Vec<f64> {
        let calls = std::fs::read_to_string(self.directory.join("calls")).unwrap_or_default();
        calls
            .lines()
            .filter_map(|line| line.strip_prefix(program)?.trim().parse().ok())
            .collect()
    }
}
