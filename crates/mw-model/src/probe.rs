//! Asking any URL for its status, with the proxies and certificates that a model's server would get.

use std::fmt;
use std::time::Duration;

use mw_protocol::{Context, Error, ProcessEnv, Result, words};
use reqwest::{Client, Url};
use tokio::runtime::Runtime;

use crate::network::{self, Network};

/// One URL that can be asked again and again. It is shown without its login and its query, which may be secret.
pub struct UrlProbe {
    url: Url,
    client: Client,
    runtime: Runtime,
}

impl UrlProbe {
    /// Without a scheme, the URL is taken to be `http://`.
    pub fn new(url: &str, process_env: &ProcessEnv) -> Result<Self> {
        let whole = if url.contains("://") {
            url.trim().to_owned()
        } else {
            format!("http://{}", url.trim())
        };
        let parsed = Url::parse(&whole)
            .ok()
            .filter(|parsed| ["http", "https"].contains(&parsed.scheme()) && !url.starts_with('/'));
        let url = parsed.ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a URL such as http://localhost:3000/health or https://example.com",
                words::quoted(url)
            ))
        })?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .cannot("start the runtime")?;
        Ok(Self {
            client: Network::of(process_env).client(&url)?,
            url,
            runtime,
        })
    }

    /// Whether it is on this machine.
    pub fn is_local(&self) -> bool {
        network::is_local(&self.url)
    }

    /// The status of a GET. It blocks for at most `timeout`.
    pub fn status(&self, timeout: Duration) -> Result<u16> {
        let answer = self.runtime.block_on(async {
            self.client
                .get(self.url.clone())
                .timeout(timeout)
                .send()
                .await
        });
        answer
            .map(|answer| answer.status().as_u16())
            .map_err(|error| Error::failed(network::root_cause(&error.without_url()).to_string()))
    }
}

impl fmt::Display for UrlProbe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&network::shown_url(&self.url))
    }
}
