//! Passes connections on to a port of this machine, and counts their bytes both ways.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::{io::InspectReader, task::AbortOnDropHandle};

pub(crate) struct Relay {
    pub(crate) port: u16,
    bytes: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    pub(crate) async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let bytes = Arc::<AtomicUsize>::default();
        let counter = bytes.clone();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let counter = counter.clone();
                tokio::spawn(async move {
                    let count = |part: &[u8]| _ = counter.fetch_add(part.len(), Ordering::Relaxed);
                    let mut client = InspectReader::new(client, count);
                    let server = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
                    let mut server = InspectReader::new(server, count);
                    let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
                });
            }
        });
        Self { port, bytes, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }
}
