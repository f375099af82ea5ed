//! Kubeconfigs, as kubectl reads them. Each case asks one API server whom it takes kubectl for,
//! and whom it takes us for.

mod certificates;
mod files;
pub(crate) mod gateway;
mod openssl;
mod users;

use std::{
    cell::RefCell,
    fs,
    path::{Path, PathBuf},
};

use towline_connect::Kubeconfig;
use towline_control::{Objects, json};

use self::Expected::{BothRefuse, OnlyKubectl, Same};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum Expected<'a> {
    /// Both arrive as a user whose name ends so, with the same uid, groups and extra.
    Same(&'a str),
    /// Our message has these words.
    BothRefuse(&'a str),
    /// One of the differences that the manual lists. Our message has these words.
    OnlyKubectl(&'a str),
}

/// A folder with the server's `ca.crt`, `admin.crt` and `admin.key`.
struct Comparison {
    folder: PathBuf,
    server: String,
    surprises: RefCell<Vec<String>>,
}

impl Comparison {
    fn new(folder: PathBuf, plane: &Plane) -> Self {
        for file in ["ca.crt", "admin.crt", "admin.key"] {
            fs::copy(plane.pki(file), folder.join(file)).unwrap();
        }
        Self {
            folder,
            server: plane.access.route.server.to_string(),
            surprises: RefCell::default(),
        }
    }

    fn save(&self, file: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        write(path, contents)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap()
    }

    /// `cluster` has the fields that differ from the server's own.
    fn kubeconfig(&self, cluster: Value, user: Value) -> String {
        let mut entry = json!({"server": self.server, "certificate-authority": "ca.crt"});
        json::map_at(&mut entry, &[]).extend(cluster.as_object().unwrap().clone());
        let config = json!({
            "current-context": "main",
            "contexts": [{"name": "main", "context": {"cluster": "main", "user": "main"}}],
            "clusters": [{"name": "main", "cluster": entry}],
            "users": [{"name": "main", "user": user}],
        });
        config.to_string()
    }

    async fn entries(&self, case: &str, cluster: Value, user: Value, expected: Expected<'_>) {
        self.file(case, &self.kubeconfig(cluster, user), expected).await;
    }

    async fn user(&self, case: &str, user: Value, expected: Expected<'_>) {
        self.entries(case, json!({}), user, expected).await;
    }

    /// A client certificate and its key, in PEM.
    async fn pair(&self, case: &str, certificate: &str, key: &str, expected: Expected<'_>) {
        self.save("client.crt", certificate);
        self.save("client.key", key);
        let user = json!({"client-certificate": "client.crt", "client-key": "client.key"});
        self.user(case, user, expected).await;
    }

    async fn file(&self, case: &str, contents: &str, expected: Expected<'_>) {
        self.list(case, &[&self.save("config", contents)], expected).await;
    }

    async fn list(&self, case: &str, files: &[&Path], expected: Expected<'_>) {
        let (theirs, ours) = tokio::join!(self.ask_kubectl(files), ask_ourselves(files));
        let is_as_expected = match (expected, &theirs, &ours) {
            (Same(name), Ok(theirs), Ok(ours)) => {
                theirs == ours && text(&ours["username"]).ends_with(name)
            }
            (BothRefuse(words), Err(_), Err(ours)) | (OnlyKubectl(words), Ok(_), Err(ours)) => {
                ours.contains(words)
            }
            _ => false,
        };
        if !is_as_expected {
            let surprise = format!("{case}: {expected:?}\n  kubectl: {theirs:?}\n  we: {ours:?}");
            self.surprises.borrow_mut().push(surprise);
        }
    }

    async fn ask_kubectl(&self, files: &[&Path]) -> Result<Value, String> {
        let mut kubectl = command(world().assets.program("kubectl"));
        kubectl
            .args(["auth", "whoami", "--output=json", "--cache-dir"])
            .arg(self.folder.join("cache"))
            .env("KUBECONFIG", std::env::join_paths(files).unwrap())
            // Without a usable context it would try port 8080, which is not ours.
            .env("KUBERNETES_MASTER", &self.server);
        let ran = run(&mut kubectl).await;
        match serde_json::from_str::<Value>(&ran.out) {
            Ok(review) if ran.code == Some(0) => Ok(review["status"]["userInfo"].clone()),
            _ => Err(ran.err),
        }
    }

    #[track_caller]
    fn conclude(self) {
        let surprises = self.surprises.into_inner();
        assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    }
}

async fn ask_ourselves(files: &[&Path]) -> Result<Value, String> {
    let files: Vec<_> = files.iter().map(|file| file.to_path_buf()).collect();
    let access = Kubeconfig::read_list(&files).and_then(|kubeconfig| kubeconfig.access(None));
    let client = access.map_err(|error| error.to_string())?.link().client();
    let reviews = Objects::new(&client, "authentication.k8s.io", "v1", "selfsubjectreviews");
    let review = reviews.create(&json!({})).await.map_err(|error| error.to_string())?;
    Ok(review["status"]["userInfo"].clone())
}

/// The administrator's certificate, and these fields.
fn admin_with(mut fields: Value) -> Value {
    fields["client-certificate"] = json!("admin.crt");
    fields["client-key"] = json!("admin.key");
    fields
}
