//! A running `towline ui`.

use std::path::{Path, PathBuf};

use towline_sandbox::{Process, Program, free_port};

use super::*;

pub(crate) struct Ui {
    pub(crate) process: Process,
    pub(crate) port: u16,
    /// It holds the token.
    pub(crate) path: String,
    pub(crate) folder: PathBuf,
}

impl Ui {
    pub(crate) async fn start(name: &str, kubeconfig: &Path, args: &[&str]) -> Self {
        let folder = scratch(name);
        let port = free_port(None).unwrap();
        let program = Program::new("ui", TOWLINE, &folder).args(["ui"]).args(args);
        let program = program.flag("port", port.to_string()).flag("kubeconfig", kubeconfig);
        let process = world().group.start(program).unwrap();
        let start = format!("http://127.0.0.1:{port}");
        let has_address = |log: &String| log.contains(&start) && log.ends_with('\n');
        let log = until("its address", async || process.log(), has_address).await;
        Self { path: log.split_once(&start).unwrap().1.trim().to_owned(), process, port, folder }
    }

    pub(crate) fn url(&self, query: &str) -> String {
        format!("http://127.0.0.1:{}{}{query}", self.port, self.path)
    }

    /// The whole response.
    pub(crate) async fn get(&self, query: &str) -> String {
        http_get(self.port, "localhost", &format!("{}{query}", self.path)).await
    }

    /// Waits until the page's text has all these parts, and returns it. Elements are a space apart.
    pub(crate) async fn until_says(&self, query: &str, parts: &[&str]) -> String {
        let text = async || {
            let page = self.get(query).await;
            let pieces = page.split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
            let words: Vec<_> = pieces.flat_map(str::split_whitespace).collect();
            words.join(" ").replace("&quot;", "\"")
        };
        let has_all = |text: &String| parts.iter().all(|part| text.contains(part));
        until(&format!("{parts:?} on {query}"), text, has_all).await
    }
}
