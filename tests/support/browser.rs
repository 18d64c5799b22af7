//! Headless Chromium, steered through WebDriver. It runs in the switch's namespace, which has no way out.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use weir_lab::{Lab, Namespace, Process, is_root, output_of, wait_until};

/// Keys that type no character.
pub const ENTER: &str = "\u{e007}";
pub const ARROW_UP: &str = "\u{e013}";

pub struct Browser {
    namespace: Namespace,
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn start(lab: &Lab) -> Result<Self> {
        let mut command = lab.switch.command("chromedriver");
        command.arg("--port=9515").env("HOME", lab.directory()).env("TMPDIR", lab.directory());
        let driver = Process::start(command, "started successfully")?;
        // With a pipe, the browser ends when its driver does.
        let flags = "--headless --remote-debugging-pipe --window-size=1400,1400 --disable-gpu --disable-quic \
            --disable-dev-shm-usage --no-first-run --disable-background-networking --disable-component-update --disable-sync";
        let flags: Vec<_> = flags.split_whitespace().chain(is_root().then_some("--no-sandbox")).collect();
        let logs = json!({"browser": "ALL", "performance": "ALL"});
        let wishes = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": logs});
        let mut browser = Self { namespace: lab.switch.clone(), session: String::new(), _driver: driver };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wishes}}))?;
        browser.session = format!("/{}", session["sessionId"].as_str().context("there is no session")?);
        Ok(browser)
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.post("/url", json!({"url": url})).map(drop)
    }

    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What an element shows, with single spaces. A hidden one shows nothing.
    pub fn text(&self, selector: &str) -> Result<String> {
        let shown = "it => it.checkVisibility() ? it.innerText ?? it.textContent : ''";
        let text = self.evaluate(&format!("[...document.querySelectorAll({selector:?})].map({shown}).join(' ')"))?;
        Ok(text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub fn wait_for(&self, selector: &str, words: &str) -> Result<()> {
        let has_them = || self.text(selector).is_ok_and(|text| text.contains(words));
        wait_until(&format!("{selector} says {words:?}"), has_them)
            .with_context(|| format!("the page says: {:?}, and its console: {:?}", self.text("body"), self.console()))
    }

    /// Presses keys, one after the other, wherever the focus is.
    pub fn press(&self, keys: &str) -> Result<()> {
        let stroke = |key: char| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]})).map(drop)
    }

    pub fn focus(&self, selector: &str) -> Result<()> {
        self.evaluate(&format!("document.querySelector({selector:?}).focus()")).map(drop)
    }

    /// What the console has said since the last call.
    pub fn console(&self) -> Result<Vec<String>> {
        self.log("browser")
    }

    /// The URLs that documents from an origin have asked for since the last call.
    pub fn requests(&self, origin: &str) -> Result<Vec<String>> {
        let url = |line: String| {
            let request = &serde_json::from_str::<Value>(&line).ok()?["message"]["params"];
            request["documentURL"].as_str().filter(|document| document.starts_with(origin))?;
            request["request"]["url"].as_str().map(str::to_owned)
        };
        Ok(self.log("performance")?.into_iter().filter_map(url).collect())
    }

    fn log(&self, kind: &str) -> Result<Vec<String>> {
        let entries = self.post("/se/log", json!({"type": kind}))?;
        Ok(entries
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["message"].as_str().map(str::to_owned))
            .collect())
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.call(path, &["--json", &body.to_string()])
    }

    fn call(&self, path: &str, arguments: &[&str]) -> Result<Value> {
        let url = format!("http://127.0.0.1:9515/session{}{path}", self.session);
        let answer = output_of(self.namespace.curl().arg(&url).args(arguments))?;
        let value = serde_json::from_str::<Value>(&answer)?["value"].take();
        ensure!(value["error"].is_null(), "{path}: {}", value["message"]);
        Ok(value)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.call("", &["-X", "DELETE"]);
    }
}
