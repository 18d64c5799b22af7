//! The manual: its links, its index, its policies and its lab.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use weir_engine::Reason;
use weir_lab::{assert_says, needs_root, output_of};

use crate::desk::{Desk, WEIR};

struct Page {
    path: PathBuf,
    text: String,
}

impl Page {
    fn at(path: PathBuf) -> Self {
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    fn named(name: &str) -> Self {
        Self::at(docs().join(name))
    }

    fn all() -> Vec<Self> {
        let files = docs().read_dir().unwrap().map(|file| file.unwrap().path());
        let pages = files.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
        pages.chain([docs().join("../README.md")]).map(Self::at).collect()
    }

    fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").step_by(2)
    }

    fn blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        self.text.split("```").skip(1).step_by(2).filter_map(move |it| it.strip_prefix(language)?.strip_prefix('\n'))
    }

    /// Those that stay within the tree.
    fn links(&self) -> impl Iterator<Item = &str> {
        let outside_code = self.prose().flat_map(|text| text.split('`').step_by(2));
        let targets = outside_code.flat_map(|text| text.split("](").skip(1)).filter_map(|it| it.split(')').next());
        targets.filter(|target| !target.contains("://"))
    }

    /// As GitHub makes them of the headings.
    fn anchors(&self) -> impl Iterator<Item = String> {
        let headings = self.prose().flat_map(str::lines).filter(|line| line.starts_with('#'));
        headings.map(|heading| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
        })
    }
}

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs")
}

#[test]
fn every_link_leads_somewhere() {
    let (mut broken, mut followed) = (Vec::new(), 0);
    for page in Page::all() {
        for link in page.links() {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !path.exists() || !anchor.is_empty() && Page::at(path).anchors().all(|it| it != anchor) {
                broken.push(format!("{}: {link}", page.path.file_name().unwrap().display()));
            }
            followed += 1;
        }
    }
    assert!(broken.is_empty() && followed > 0, "{broken:#?}");
}

#[test]
fn the_index_has_every_page() {
    let index = Page::named("README.md");
    let listed: BTreeSet<_> = index.links().chain(["README.md"]).collect();
    for page in Page::all() {
        let name = page.path.file_name().unwrap().to_str().unwrap();
        assert!(listed.contains(name), "docs/README.md lacks {name}");
    }
}

#[test]
fn every_reason_is_explained() {
    let page = Page::named("reasons.md");
    for name in Reason::ALL.iter().map(|reason| reason.name()).chain([weir_controller::stock::NEEDS_INSPECTION]) {
        assert!(page.text.contains(&format!("\n| `{name}` | ")), "{name}");
    }
}

#[test]
fn every_whole_policy_passes_its_check() {
    // The tutorial's needs the detector that the reader adds.
    let pages = Vec::from_iter(Page::all().into_iter().filter(|page| !page.path.ends_with("tutorial.md")));
    let policies = pages.iter().flat_map(|page| page.blocks("yaml")).filter(|text| text.starts_with("version: 1\n"));
    let checked = policies.map(|policy| Desk::with("weir.yaml", policy).weir("check weir.yaml").success());
    assert!(checked.count() >= 10);
}

#[test]
fn the_lab_leads_from_an_open_network_to_a_policy() -> Result<()> {
    needs_root!();
    let page = Page::named("lab.md");
    let [entering, setting_up, learning, ..] = page.blocks("sh").collect::<Vec<_>>()[..] else { panic!("too few") };
    let shell = entering.lines().last().unwrap().strip_prefix("sudo ").unwrap();
    // A reader is slower than the servers' start.
    let pause = "until [ $(ip netns exec db ss -Hltn | wc -l) = 2 ]; do sleep 0.02; done";
    let path = format!("{}:{}", Path::new(WEIR).parent().unwrap().display(), std::env::var("PATH")?);
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "60"]).args(shell.split(' ')).env("PATH", path).current_dir(docs().join(".."));
    let output = output_of(command.args(["-c", &format!("exec 2>&1\n{setting_up}{pause}\n{learning}")]))?;
    for words in ["wrote weir.yaml, with 2 ports", "1 rule, enforced", "tcp/445: denied: no rule matched", "stopped"] {
        assert_says(&output, words);
    }
    assert_eq!(output.matches("5432 port [tcp/*] succeeded").count(), 2, "{output}");
    Ok(())
}
