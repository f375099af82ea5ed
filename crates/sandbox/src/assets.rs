//! The Kubernetes programs: the user's own, or pinned conda-forge packages in the user's cache.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{Channel, ChannelConfig};
use sha2::{Digest, Sha256};

const VARIABLE: &str = "KUBEBUILDER_ASSETS";
const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"];
const NODE_PROGRAMS: [&str; 5] = ["kube-scheduler", "kubelet", "kube-proxy", "coredns", "helm"];
const TEMPLATE_PROGRAMS: [&str; 3] = ["helm", "kubectl", "kustomize"];
const MAX_PACKAGE_BYTES: u64 = 256 << 20;

struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

const LINUX_64: [Package; 7] = [
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        programs: &["kubelet", "kube-proxy"],
    },
    Package {
        file: "coredns-1.8.4-ha8f183a_0.tar.bz2",
        sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
        programs: &["coredns"],
    },
    Package {
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm"],
    },
    Package {
        file: "kustomize-5.8.1-ha8f183a_0.conda",
        sha256: "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
        programs: &["kustomize"],
    },
];

/// The servers of the oldest Kubernetes that Towline supports.
const OLDEST_SERVERS: Package = Package {
    file: "kubernetes-server-1.30.3-haa56f51_0.conda",
    sha256: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
    programs: &["kube-apiserver", "kube-controller-manager"],
};

/// A folder that holds all the programs.
#[derive(Clone, Debug)]
pub struct Assets(PathBuf);

impl Assets {
    /// Downloads them if this is the first time.
    pub async fn locate(progress: impl Fn(&str)) -> Result<Self> {
        Self::with(&PROGRAMS, progress).await
    }

    /// Also those of a node that runs pods, and Helm.
    pub async fn locate_for_node(progress: impl Fn(&str)) -> Result<Self> {
        Self::with(&[&PROGRAMS[..], &NODE_PROGRAMS].concat(), progress).await
    }

    /// Those that `towline apply` runs: Helm, kustomize and kubectl.
    pub async fn locate_for_templates(progress: impl Fn(&str)) -> Result<Self> {
        Self::with(&TEMPLATE_PROGRAMS, progress).await
    }

    async fn with(programs: &[&str], progress: impl Fn(&str)) -> Result<Self> {
        if let Some(folder) = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty()) {
            let assets = Self(std::path::absolute(folder)?);
            let missing = assets.missing(programs);
            ensure!(
                missing.is_empty(),
                "{VARIABLE} is {}, which lacks {}",
                assets.0.display(),
                missing.join(", ")
            );
            return Ok(assets);
        }
        Self::pinned("1.34.3", &LINUX_64, programs, progress).await
    }

    /// With the API server and controller manager of Kubernetes 1.30.
    pub async fn locate_oldest(progress: impl Fn(&str)) -> Result<Self> {
        let [_, client, etcd, ..] = LINUX_64;
        Self::pinned("1.30.3", &[OLDEST_SERVERS, client, etcd], &PROGRAMS, progress).await
    }

    async fn pinned(
        version: &str,
        packages: &[Package],
        programs: &[&str],
        progress: impl Fn(&str),
    ) -> Result<Self> {
        check_pinned(std::env::consts::OS, std::env::consts::ARCH)?;
        let cache =
            dirs::cache_dir().context("there is no cache folder; set HOME or XDG_CACHE_HOME")?;
        let assets = Self(cache.join(format!("towline/kubernetes-{version}")));
        if !assets.missing(programs).is_empty() {
            let fetched = assets.fetch(packages, programs, progress).await;
            fetched.with_context(|| {
                format!("cannot get the Kubernetes programs; to use your own, set {VARIABLE}")
            })?;
        }
        Ok(assets)
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn missing<'a>(&self, programs: &[&'a str]) -> Vec<&'a str> {
        programs.iter().copied().filter(|name| !self.program(name).is_file()).collect()
    }

    async fn fetch(
        &self,
        packages: &[Package],
        programs: &[&str],
        progress: impl Fn(&str),
    ) -> Result<()> {
        fs::create_dir_all(&self.0)
            .with_context(|| format!("cannot create {}", self.0.display()))?;
        let lock = File::create(self.0.join(".lock"))?;
        while lock.try_lock().is_err() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let scratch = self.0.join(".download");
        let missing = self.missing(programs);
        for package in packages
            .iter()
            .filter(|package| package.programs.iter().any(|name| missing.contains(name)))
        {
            progress(&format!("Downloading {} from conda-forge", package.file));
            let _ = fs::remove_dir_all(&scratch);
            fs::create_dir(&scratch)?;
            let archive = scratch.join(package.file);
            let unpacked = scratch.join("unpacked");
            download(package, &archive)
                .await
                .with_context(|| format!("cannot download {}", package.file))?;
            let bin = unpacked.join("bin");
            tokio::task::spawn_blocking(move || {
                rattler_package_streaming::fs::extract(&archive, &unpacked)
            })
            .await??;
            // A program appears whole or not at all, so an interrupted download leaves no trap.
            package
                .programs
                .iter()
                .try_for_each(|name| fs::rename(bin.join(name), self.program(name)))?;
            fs::remove_dir_all(&scratch)?;
        }
        Ok(())
    }
}

fn check_pinned(os: &str, arch: &str) -> Result<()> {
    ensure!(
        (os, arch) == ("linux", "x86_64"),
        "there are no pinned Kubernetes programs for {os} on {arch}. Put {} (Kubernetes 1.30 or \
         later) into one folder, and set {VARIABLE} to it",
        PROGRAMS.join(", ")
    );
    Ok(())
}

async fn download(package: &Package, to: &Path) -> Result<()> {
    let channel =
        Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::new()))?;
    let url = format!("{}linux-64/{}", channel.base_url.as_str(), package.file);
    // It fails only if a provider is installed already.
    let _ = towline_connect::crypto_provider().install_default();
    let silence = Duration::from_secs(60);
    let client =
        reqwest::Client::builder().connect_timeout(silence).read_timeout(silence).build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    let mut file = File::create(to)?;
    let mut hash = Sha256::new();
    let mut size = 0;
    while let Some(chunk) = response.chunk().await? {
        size += chunk.len() as u64;
        ensure!(
            size <= MAX_PACKAGE_BYTES,
            "it is over the limit of {} MiB",
            MAX_PACKAGE_BYTES >> 20
        );
        hash.update(&chunk);
        file.write_all(&chunk)?;
    }
    let found = hex::encode(hash.finalize());
    ensure!(found == package.sha256, "its SHA-256 is {found}, not the pinned {}", package.sha256);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_platform_with_no_pin_is_told_what_to_install() {
        assert!(check_pinned("linux", "x86_64").is_ok());
        let advice = check_pinned("macos", "aarch64").unwrap_err().to_string();
        assert!(PROGRAMS.iter().chain([&VARIABLE]).all(|name| advice.contains(name)), "{advice}");
    }
}
