//! The flags of `hub` that turn access on.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use towline_access::server::{CertificateSource, Options, ServingCertificate};
use towline_connect::{Endpoint, ServerUrl};

use crate::service::{Addresses, addresses};

#[derive(clap::Args)]
#[command(next_help_heading = "Access to clusters")]
#[group(id = "access-listener")]
pub(crate) struct Args {
    /// Serve the API through which users reach clusters. Only the hub's API server calls it
    #[arg(long, value_name = "[ADDRESS]:PORT", value_parser = addresses)]
    access_listen: Option<Addresses>,
    /// Where the hub's API server reaches that listener [default: localhost, and its port]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port, requires = "access_listen", conflicts_with = "no_install")]
    access_address: Option<Endpoint>,
    /// A folder with tls.crt, tls.key and ca.crt, which all replicas share. Unless --no-install is
    /// given, a missing one is made [default: a new certificate at each start]
    #[arg(long, value_name = "FOLDER", requires = "access_listen")]
    access_cert_dir: Option<PathBuf>,
    /// The listener of another replica, or a name that stands for all of them (repeatable)
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port, requires = "access_cert_dir")]
    access_peers: Vec<Endpoint>,
}

pub(crate) struct Listener {
    pub(crate) options: Options,
    /// It is `None` if the operator registers the listener.
    pub(crate) address: Option<Endpoint>,
}

fn host_and_port(text: &str) -> Result<Endpoint, &'static str> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let url = format!("https://{text}").parse::<ServerUrl>().ok().filter(|_| has_port);
    url.map(|url| url.endpoint().clone())
        .ok_or("expected a host and a port, such as hub.example.com:10250")
}

impl Args {
    /// Returns `None` if access is off.
    pub(crate) async fn open(self, installs: bool) -> Result<Option<Listener>> {
        let Some(addresses) = self.access_listen else { return Ok(None) };
        let certificate = match self.access_cert_dir {
            Some(folder) => {
                if installs && !folder.exists() {
                    make_certificate(&folder)
                        .with_context(|| format!("cannot make {}", folder.display()))?;
                }
                CertificateSource::Folder(folder)
            }
            None if installs => CertificateSource::Fixed(ServingCertificate::generate()?),
            None => anyhow::bail!("with --no-install, --access-listen needs --access-cert-dir"),
        };
        certificate.current()?;
        let listener =
            addresses.bind().await.context("cannot use the address in --access-listen")?;
        let on_loopback =
            Endpoint { host: "localhost".into(), port: listener.local_addr()?.port() };
        let address = installs.then(|| self.access_address.unwrap_or(on_loopback));

        // Each tunnel takes a file descriptor, and a container often starts with a soft limit of 1,024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
            tracing::debug!("cannot raise the limit on open files: {error}");
        }
        let mut options = Options::new(listener, certificate);
        options.peers = self.access_peers.iter().map(Endpoint::to_string).collect();
        Ok(Some(Listener { options, address }))
    }
}

/// The folder appears whole, and of two replicas that start together, one makes it.
fn make_certificate(folder: &Path) -> Result<()> {
    let parent = std::path::absolute(folder)?.with_file_name("");
    let draft = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(parent)?;
    for (name, contents) in ServingCertificate::generate()?.files() {
        fs::write(draft.path().join(name), contents)?;
    }
    match fs::rename(draft.path(), folder) {
        Err(error) if !folder.exists() => Err(error.into()),
        _ => Ok(()),
    }
}
