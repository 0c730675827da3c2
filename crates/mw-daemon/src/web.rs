//! The web page and its API, on loopback: switching them on and off, and who gets a connection.

mod actions;
mod api;
mod extract;
mod failure;
mod gate;
mod openapi;
mod page;
mod reads;
mod streams;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use axum::{Extension, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use mw_jobs::Services;
use mw_jobs::best_effort::{discard, unless_missing};
use mw_protocol::board::{Web, WebAddress};
use mw_protocol::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinHandle, JoinSet};

use self::streams::Farewell;
use crate::crowding;

const MAX_CONNECTIONS: usize = 128;
/// A client that takes nothing of what is sent to it for this long is dropped, by the kernel.
const STALL_MILLISECONDS: u32 = 10_000;
/// How long open pages get to hear that the server is switched off.
const FAREWELL: Duration = Duration::from_millis(100);

/// Kept in a file, so that an open page finds the next daemon.
#[derive(Clone, Serialize, Deserialize)]
struct Site {
    port: u16,
    token: String,
}

struct Server {
    task: JoinHandle<()>,
    farewell: watch::Sender<bool>,
}

impl Server {
    /// Returns once the port is free.
    async fn close(self) {
        self.farewell.send_replace(true);
        tokio::time::sleep(FAREWELL).await;
        self.task.abort();
        // The error only says that the task was aborted.
        let _ = self.task.await;
    }
}

/// Switches the web page on and off.
pub struct Switch {
    /// Has the [`Site`] while the page is on.
    file: PathBuf,
    jobs: Services,
    on: Mutex<Option<(Site, Server)>>,
}

impl Switch {
    /// Serves the page if the last daemon did.
    pub fn as_it_was(file: PathBuf, jobs: Services) -> Self {
        let site = std::fs::read(&file)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let on = site.and_then(|site| open(&jobs, site).ok());
        if on.is_none() {
            // Whoever has taken the port may have been sent the token, so that is forgotten.
            discard(&file);
        }
        Self {
            file,
            jobs,
            on: Mutex::new(on),
        }
    }

    /// Switches the page as asked. Returns its address while it is on.
    pub async fn set(&self, web: &Web) -> Result<Option<WebAddress>> {
        let mut on = self.on.lock().await;
        let is_as_wanted = on
            .as_ref()
            .is_some_and(|(site, _)| web.port.is_none_or(|port| port == site.port));
        if !(web.on && is_as_wanted) {
            let mut token = [0; 24];
            rustix::rand::getrandom(&mut token, rustix::rand::GetRandomFlags::empty())
                .cannot("make a token")?;
            let site = Site {
                port: web.port.unwrap_or(0),
                token: BASE64_URL_SAFE_NO_PAD.encode(token),
            };
            if let Some((_, server)) = std::mem::replace(
                &mut *on,
                web.on.then(|| open(&self.jobs, site)).transpose()?,
            ) {
                server.close().await;
            }
        }
        let file = &self.file;
        let Some((site, _)) = &*on else {
            // The next daemon would serve the page again if the file stayed.
            unless_missing(std::fs::remove_file(file))
                .cannot(format_args!("remove {}", file.display()))?;
            return Ok(None);
        };
        mw_config::replace_file(
            file,
            &serde_json::to_vec(site).cannot("encode the address")?,
        )?;
        Ok(Some(WebAddress {
            url: format!("http://127.0.0.1:{}/", site.port),
            token: site.token.clone(),
        }))
    }
}

fn open(jobs: &Services, mut site: Site) -> Result<(Site, Server)> {
    let listen = || {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true).and(socket.set_nodelay(true))?;
        rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL_MILLISECONDS)?;
        socket.bind((Ipv4Addr::LOCALHOST, site.port).into())?;
        std::io::Result::Ok((socket.local_addr()?, socket.listen(128)?))
    };
    let (address, listener) = listen().cannot(format_args!("listen on port {}", site.port))?;
    site.port = address.port();
    let farewell = watch::Sender::new(false);
    let router = api::router()
        .merge(page::router())
        .layer(Extension(Farewell(farewell.subscribe())))
        .fallback(api::no_such_route)
        .method_not_allowed_fallback(api::no_such_method);
    let router = router
        .layer(axum::middleware::from_fn_with_state(
            site.clone(),
            gate::gate,
        ))
        .with_state(jobs.clone());
    let task = tokio::spawn(serve(listener, address, router));
    Ok((site, Server { task, farewell }))
}

/// The connections end with this task. Other users get none, so a token that one of them has seen
/// in the browser's arguments is of no use to them.
async fn serve(listener: TcpListener, address: SocketAddr, router: Router) {
    let (mut connections, mut brief) = (JoinSet::new(), JoinSet::new());
    let only_stops = router
        .clone()
        .layer(axum::middleware::from_fn(gate::only_stops));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept(), if brief.len() < crowding::MAX_BRIEF_CLIENTS => accepted,
            Some(_) = connections.join_next() => continue,
            Some(_) = brief.join_next() => continue,
        };
        let Ok((stream, peer)) = accepted else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        if !mw_sys::listeners::is_our_peer(peer, address) {
            continue;
        }
        let mut http = hyper::server::conn::http1::Builder::new();
        let (set, router) = if connections.len() < MAX_CONNECTIONS {
            (&mut connections, &router)
        } else {
            http.keep_alive(false)
                .header_read_timeout(crowding::BRIEF_TIMEOUT);
            (&mut brief, &only_stops)
        };
        let service = TowerToHyperService::new(router.clone());
        set.spawn(
            http.timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}
