//! Accepts connections, answers for the list of models, and queues the rest for the test.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;

use super::super::PATIENCE;
use super::dialect::Dialect;
use super::http::{self, Request};

pub struct Server {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<VecDeque<(Request, TcpStream)>>,
    arrived: Condvar,
    stopping: AtomicBool,
}

impl Server {
    pub fn start(dialect: Dialect) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared::default());
        let for_acceptor = Arc::clone(&shared);
        let acceptor = std::thread::spawn(move || {
            for stream in listener.incoming() {
                if for_acceptor.stopping.load(Ordering::SeqCst) {
                    break;
                }
                let Ok(stream) = stream else { continue };
                let shared = Arc::clone(&for_acceptor);
                // A client that connects and says nothing must not hold up the next.
                std::thread::spawn(move || serve(stream, &dialect, &shared));
            }
        });
        Self {
            address,
            shared,
            acceptor: Some(acceptor),
        }
    }

    /// Nothing if no request comes in time.
    pub fn take(&self) -> Option<(Request, TcpStream)> {
        let queue = self.shared.queue.lock().unwrap();
        let waited = self
            .shared
            .arrived
            .wait_timeout_while(queue, PATIENCE, |queue| queue.is_empty());
        let (mut queue, _) = waited.unwrap();
        queue.pop_front()
    }

    pub fn is_idle(&self) -> bool {
        self.shared.queue.lock().unwrap().is_empty()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        // Only a connection wakes the thread from `accept`.
        if TcpStream::connect(self.address).is_ok()
            && let Some(acceptor) = self.acceptor.take()
        {
            let _ = acceptor.join();
        }
    }
}

fn serve(stream: TcpStream, dialect: &Dialect, shared: &Shared) {
    let _ = stream.set_nodelay(true);
    let _ = stream.set_read_timeout(Some(PATIENCE));
    let _ = stream.set_write_timeout(Some(PATIENCE));
    let Some(request) = Request::read(&stream) else {
        return;
    };
    if request.method != "GET" {
        shared.queue.lock().unwrap().push_back((request, stream));
        shared.arrived.notify_one();
    } else if request.path() == dialect.models_path {
        http::send_json(&stream, 200, None, &(dialect.models)());
    } else {
        http::send_json(&stream, 404, None, &(dialect.error)(404, "no such path"));
    }
}
