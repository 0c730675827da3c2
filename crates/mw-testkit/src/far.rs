//! Another machine: a real `sshd` on loopback, whose logins get a home and an installation of their own.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Stdio;

use mw_sys::process::{self, ProcessId};
use rustix::process::Signal;

use crate::{Home, Running, eventually, free_port, program};

pub struct Far {
    /// Its `work` is where tests put gates. Logins begin in its `base`.
    pub home: Home,
    port: String,
    sshd: Option<Running>,
}

impl Far {
    /// One that has meanwhile, and that `near` has added as `big` with these options.
    pub fn added_to(near: &Home, options: &[&str]) -> Self {
        let far = Self::without_programs();
        let profile = format!(
            "PATH={}:$PATH\nexport FROM_PROFILE=yes\necho Welcome\n",
            program("").display()
        );
        std::fs::write(far.file(".profile"), profile).unwrap();
        near.ok(&[
            &["hosts", "add", "big", "--ssh-config", &far.ssh_config()],
            options,
        ]
        .concat());
        far
    }

    pub fn without_programs() -> Self {
        let mut far = Self {
            home: Home::new(),
            port: free_port(),
            sshd: None,
        };
        far.new_key("host_key");
        far.new_key("user_key");
        let (base, port) = (far.home.base().display().to_string(), far.port.clone());
        let write = |name, text: String| std::fs::write(far.file(name), text).unwrap();
        let public = |name| std::fs::read_to_string(far.file(name)).unwrap();
        write("authorized_keys", public("user_key.pub"));
        write(
            "known_hosts",
            format!("[127.0.0.1]:{port} {}", public("host_key.pub")),
        );
        write(
            "sshd_config",
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {base}/host_key\nAuthorizedKeysFile {base}/authorized_keys\nPidFile none\n\
             StrictModes no\nUsePAM no\nPermitUserRC no\nSetEnv HOME={base} MW_HOME={}\n",
                far.home.root.display()
            ),
        );
        write(
            "ssh_config",
            format!(
                "Host big\nHostName 127.0.0.1\nPort {port}\nIdentityFile {base}/user_key\nIdentitiesOnly yes\nIdentityAgent none\n\
             UserKnownHostsFile {base}/known_hosts\nGlobalKnownHostsFile /dev/null\nUpdateHostKeys no\n"
            ),
        );
        far.mend_the_link();
        far
    }

    /// A file in its home directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.home.base().join(name)
    }

    pub fn ssh_config(&self) -> String {
        self.file("ssh_config").display().to_string()
    }

    /// The directory in which jobs can wait at its gate.
    pub fn work(&self) -> &str {
        self.home.work.to_str().unwrap()
    }

    pub fn new_key(&self, name: &str) {
        let made = self.home.sh(&format!(
            "cd; rm -f {name}; ssh-keygen -q -t ed25519 -N '' -f {name}"
        ));
        assert_eq!(made.code, 0, "{}", made.stderr);
    }

    /// Ends every connection, and takes no new one.
    pub fn cut_the_link(&mut self) {
        let Some(sshd) = self.sshd.take() else { return };
        let below = process::descendants(sshd.child.id());
        drop(sshd);
        for session in below.iter().filter(|stat| stat.comm.starts_with("sshd")) {
            // It may have ended with its parent.
            let _ = ProcessId::from(session).signal(Signal::KILL);
        }
    }

    /// Has every connection go silent without closing, and the next ones too.
    pub fn freeze_the_link(&self) {
        let sshd = self.sshd.as_ref().unwrap().child.id();
        for stat in process::descendants(sshd)
            .iter()
            .chain(&process::stat(sshd))
            .filter(|stat| stat.comm.starts_with("sshd"))
        {
            ProcessId::from(stat).signal(Signal::STOP).unwrap();
        }
    }

    pub fn mend_the_link(&mut self) {
        self.cut_the_link();
        let mut sshd = std::process::Command::new("/usr/sbin/sshd");
        sshd.env_clear()
            .current_dir("/")
            .stdin(Stdio::null())
            .args(["-D", "-E"])
            .arg(self.file("sshd.log"))
            .arg("-f")
            .arg(self.file("sshd_config"));
        self.sshd = Some(Running::new(&mut sshd));
        eventually("sshd, from openssh-server", || {
            TcpStream::connect(format!("127.0.0.1:{}", self.port)).is_ok()
        });
    }
}

impl Drop for Far {
    fn drop(&mut self) {
        self.cut_the_link();
    }
}
