//! The HTTP client for a caller's proxies and certificates.

use std::path::PathBuf;
use std::time::Duration;

use mw_protocol::{Context, Error, ProcessEnv, Proxies, Result};
use reqwest::{Certificate, Client, NoProxy, Proxy, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// llama.cpp and uvicorn close an idle connection after 5 seconds, and a request at that moment is lost.
const LOCAL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// How a caller reaches the internet.
#[derive(Clone, Default, PartialEq)]
pub struct Network {
    pub proxies: Proxies,
    certificate_file: Option<PathBuf>,
    certificate_directories: Vec<PathBuf>,
}

impl Network {
    pub fn of(process_env: &ProcessEnv) -> Self {
        let locate = |path: PathBuf| process_env.cwd.as_path().join(path);
        let directories = process_env.text("SSL_CERT_DIR");
        Self {
            proxies: Proxies::of(process_env),
            certificate_file: process_env
                .text("SSL_CERT_FILE")
                .map(|file| locate(file.into())),
            certificate_directories: directories
                .iter()
                .flat_map(std::env::split_paths)
                .map(locate)
                .collect(),
        }
    }

    /// A client for one server. It blocks while it reads the certificates.
    pub fn client(&self, server: &Url) -> Result<Client> {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but adds far less to an install than aws-lc"
        )]
        // This fails only if it is installed already.
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A redirect would take the key to another host.
        let mut client = Client::builder()
            .user_agent(format!("meanwhile/{}", mw_protocol::VERSION))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy();
        if is_local(server) {
            client = client.pool_idle_timeout(LOCAL_IDLE_TIMEOUT);
        }
        let proxy = self.proxy_for(server);
        if let Some(proxy) = proxy {
            // The parser's own message may quote a login.
            let proxy = Proxy::all(proxy).map_err(|_| {
                Error::invalid("the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a URL")
            })?;
            client = client.proxy(proxy.no_proxy(NoProxy::from_string(&self.proxies.except)));
        }
        let needs_tls =
            server.scheme() == "https" || proxy.is_some_and(|proxy| proxy.starts_with("https:"));
        // Loading the system's certificates takes time and memory.
        client = if needs_tls {
            client.tls_certs_merge(self.certificates()?)
        } else {
            client.tls_certs_only([])
        };
        client.build().cannot("set up HTTP")
    }

    /// The proxy for this server, unless `NO_PROXY` says otherwise.
    pub fn proxy_for(&self, server: &Url) -> Option<&str> {
        let Proxies { http, https, .. } = &self.proxies;
        let proxy = if server.scheme() == "https" {
            https
        } else {
            http
        };
        (!proxy.is_empty() && !is_local(server)).then_some(proxy)
    }

    /// Those that the caller trusts beside the system's.
    fn certificates(&self) -> Result<Vec<Certificate>> {
        let load = rustls_native_certs::load_certs_from_paths;
        let mut found = load(self.certificate_file.as_deref(), None);
        if let Some(file) = self
            .certificate_file
            .as_ref()
            .filter(|_| found.certs.is_empty())
        {
            let cause = found
                .errors
                .first()
                .map_or("it has none".to_owned(), ToString::to_string);
            let action = format_args!("read certificates from {} (SSL_CERT_FILE)", file.display());
            return Err(Error::because(action, cause));
        }
        for directory in &self.certificate_directories {
            found.certs.extend(load(None, Some(directory)).certs);
        }
        let certificates = found.certs.iter().map(|der| Certificate::from_der(der));
        certificates
            .collect::<Result<_, _>>()
            .cannot("use the certificates")
    }
}

/// Whether a server is on this machine.
pub fn is_local(server: &Url) -> bool {
    let host = server
        .host_str()
        .unwrap_or_default()
        .trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|ip: std::net::IpAddr| ip.is_loopback() || ip.is_unspecified())
}

/// A client for any server, with the proxies and certificates of an environment. It may block.
pub fn client_for(server: &Url, process_env: &ProcessEnv) -> Result<Client> {
    Network::of(process_env).client(server)
}

/// The innermost cause of an error. The layers around it say little more than that a request has failed.
pub fn root_cause<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    let mut cause = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause
}

/// A URL without its login and its query, which may be secret.
pub fn shown_url(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}
