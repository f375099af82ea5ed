//! Headless Chromium, by the WebDriver protocol.

use base64::{Engine, prelude::BASE64_STANDARD};
use towline_connect::{Credentials, Link, Route};
use towline_sandbox::{Process, Program, free_port};

use super::*;

pub(crate) struct Browser {
    client: kube::Client,
    session: String,
    _driver: Process,
}

impl Browser {
    pub(crate) async fn start(folder: &std::path::Path) -> Self {
        let port = free_port(None).unwrap();
        let driver = world()
            .group
            .start(
                Program::new("chromedriver", "chromedriver", folder).flag("port", port.to_string()),
            )
            .unwrap();
        until(
            "the driver",
            async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await,
            Result::is_ok,
        )
        .await
        .unwrap();
        let route = Route::new("driver", format!("http://127.0.0.1:{port}").parse().unwrap(), None);
        let mut browser = Self {
            client: Link::new(route, Credentials::default()).client(),
            session: "/session".into(),
            _driver: driver,
        };
        let mut args = vec![
            "--headless".to_owned(),
            "--window-size=1280,1000".into(),
            "--disable-gpu".into(),
            "--disable-background-networking".into(),
            "--disable-component-update".into(),
            "--disable-dev-shm-usage".into(),
            // No name resolves, so nothing can leave the machine.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into(),
            format!("--user-data-dir={}", folder.join("profile").display()),
        ];
        args.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let capabilities =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let made = browser.post("", json!({"capabilities": {"alwaysMatch": capabilities}})).await;
        browser.session = format!("/session/{}", text(&made["sessionId"]));
        browser
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Value {
        let request = http::Request::post(format!("{}{path}", self.session))
            .body(body.to_string().into_bytes())
            .unwrap();
        self.client.request::<Value>(request).await.unwrap()["value"].take()
    }

    pub(crate) async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    pub(crate) async fn value_of(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// Waits until the visible text of what `selector` finds holds these words.
    pub(crate) async fn until_shown(&self, selector: &str, words: &str) -> String {
        let expression = format!(
            "[...document.querySelectorAll({})].filter(e => e.checkVisibility()).map(e => e.innerText).join(' ')",
            json!(selector)
        );
        until(
            words,
            async || text(&self.value_of(&expression).await).to_owned(),
            |shown| shown.contains(words),
        )
        .await
    }

    pub(crate) async fn until_value(&self, expression: &str, wanted: impl Into<Value>) {
        let wanted = wanted.into();
        let what = format!("{expression} to be {wanted}");
        until(&what, async || self.value_of(expression).await, |found| *found == wanted).await;
    }

    pub(crate) async fn set_size(&self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size).await;
    }

    /// Checks the open page on a desk in light, and on a phone in dark, and leaves pictures of both.
    pub(crate) async fn assert_harmless_and_accessible(
        &self,
        folder: &std::path::Path,
        name: &str,
    ) {
        let injected =
            "document.querySelectorAll('main :is(script, img, style, meta, [href^=java])').length";
        let foreign = "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin)).length";
        let harm = self.value_of(&format!("[window.harmed, {injected}, {foreign}]")).await;
        assert_eq!(harm, json!([null, 0, 0]), "{name}");

        let axe = std::fs::read_to_string(std::env::var("AXE_JS").unwrap()).unwrap();
        self.post("/execute/sync", json!({"script": axe, "args": []})).await;
        // Without preloading, axe fetches no style sheet, which the content policy would report.
        let violations = "axe.run({preload: false}).then(all => all.violations.map(it => [it.id, it.nodes[0].html]))";
        for (width, scheme) in [(375, "dark"), (1280, "light")] {
            self.set_size(width, 900).await;
            let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
            self.devtools("Emulation.setEmulatedMedia", json!({"features": features})).await;
            self.photograph(folder.join(format!("{name}-{scheme}.png"))).await;
            assert_eq!(self.value_of(violations).await, json!([]), "{name} in {scheme}");
            let overflows =
                self.value_of("document.documentElement.scrollWidth > innerWidth").await;
            assert_eq!(overflows, false, "{name} at {width}");
        }
    }

    pub(crate) async fn press(&self, keys: &str) {
        let strokes: Vec<_> = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|type_| json!({"type": type_, "value": key})))
            .collect();
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]}),
        )
        .await;
    }

    pub(crate) async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    pub(crate) async fn photograph(&self, path: std::path::PathBuf) {
        write(
            path,
            BASE64_STANDARD
                .decode(text(&self.devtools("Page.captureScreenshot", json!({})).await["data"]))
                .unwrap(),
        );
    }

    pub(crate) async fn quit(self) {
        self.client
            .request_text(http::Request::delete(&self.session).body(Vec::new()).unwrap())
            .await
            .unwrap();
    }
}
