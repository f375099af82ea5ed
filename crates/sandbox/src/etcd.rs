use std::path::{Path, PathBuf};

use anyhow::Result;
use towline_pki::Authority;

use crate::{Assets, Program, files};

/// One etcd, which several control planes can share. It answers only to its own client
/// certificate, since other users of the machine can reach loopback too.
#[derive(Clone, Debug)]
pub struct Etcd {
    folder: PathBuf,
    client_port: u16,
    peer_port: u16,
}

impl Etcd {
    /// Keeps the keys and data that `folder` already has.
    pub fn prepare(folder: &Path, client_port: u16, peer_port: u16) -> Result<Self> {
        files::ensure_folder(&folder.join("pki"), |pki| {
            let authority = Authority::generate("towline-sandbox-etcd")?;
            files::write(&pki.join("ca.crt"), &authority.own().certificate)?;
            files::write_pair(pki, "server", &authority.issue_server("etcd", &["127.0.0.1"])?)?;
            files::write_pair(pki, "client", &authority.issue_client("kube-apiserver", "clients")?)
        })?;
        Ok(Self { folder: folder.to_owned(), client_port, peer_port })
    }

    pub fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    pub fn program(&self, assets: &Assets, logs: &Path) -> Program {
        let peers = format!("https://127.0.0.1:{}", self.peer_port);
        let mut program = Program::new("etcd", assets.program("etcd"), logs)
            .flag("data-dir", self.data())
            .flag("listen-client-urls", self.url())
            .flag("advertise-client-urls", self.url())
            .flag("listen-peer-urls", &peers)
            .flag("initial-advertise-peer-urls", &peers)
            .flag("initial-cluster", format!("default={peers}"));
        for side in ["", "peer-"] {
            program = program
                .flag(&format!("{side}cert-file"), self.pki("server.crt"))
                .flag(&format!("{side}key-file"), self.pki("server.key"))
                .flag(&format!("{side}trusted-ca-file"), self.pki("ca.crt"))
                .flag(&format!("{side}client-cert-auth"), "true");
        }
        program
    }

    /// Adds the flags that make an API server use this etcd.
    pub(crate) fn serve(&self, api_server: Program, prefix: &str) -> Program {
        api_server
            .flag("etcd-servers", self.url())
            .flag("etcd-prefix", format!("/{prefix}"))
            .flag("etcd-cafile", self.pki("ca.crt"))
            .flag("etcd-certfile", self.pki("client.crt"))
            .flag("etcd-keyfile", self.pki("client.key"))
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.client_port)
    }

    pub fn pki(&self, file: &str) -> PathBuf {
        self.folder.join("pki").join(file)
    }
}
