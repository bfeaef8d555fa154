//! The configuration file and the certificates are followed without a signal.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use keepwarm::config::Source;
use keepwarm::config::watch::{Change, POLL_INTERVAL, Watcher};
use tempfile::TempDir;

use crate::support::*;

const RULES: &str = "drain = '1s'\n\
                     [[rule]]\npattern = 'a:*'\nmax_keep = 'forever'\nrenew_below = '1h'\nexclude = 'a:draft:*'\n\
                     [[rule]]\npattern = 'b:*'\nmax_keep = '1h'\nmin_hits = 25\ndry_run = true\n";

/// Writes files as the kubelet does: into a new folder, to which the link `..data` is then swapped.
fn publish(volume: &Path, version: &str, files: &[(&str, &str)]) {
    fs::create_dir(volume.join(version)).unwrap();
    for (name, text) in files {
        fs::write(volume.join(version).join(name), text).unwrap();
        let _is_linked_already = symlink(Path::new("..data").join(name), volume.join(name));
    }
    symlink(version, volume.join("..new")).unwrap();
    fs::rename(volume.join("..new"), volume.join("..data")).unwrap();
}

#[track_caller]
fn within_five_seconds(what: &str, condition: impl FnMut() -> bool) {
    let start = Instant::now();
    eventually(what, condition);
    assert!(start.elapsed() < Duration::from_secs(5), "it took {:?} until {what}", start.elapsed());
}

#[test]
fn a_config_map_changes_the_rules_and_keeps_connections() {
    let (redis, volume) = (Redis::start(), TempDir::new().unwrap());
    publish(volume.path(), "..1", &[("keepwarm.toml", "drain = '1s'")]);
    let sidecar = Sidecar::start(&redis, &format!("--config {}/keepwarm.toml", volume.path().display()));
    let mut client = sidecar.client();
    publish(volume.path(), "..2", &[("keepwarm.toml", RULES)]);
    within_five_seconds("the rules are in effect", || sidecar.count("rules") == 2);
    Sidecar::assert_renews(&mut client, "a:1");
    publish(volume.path(), "..3", &[("keepwarm.toml", "drain = '1s'")]);
    within_five_seconds("they are rolled back", || sidecar.count("rules") == 0);
    assert_eq!(sidecar.count("reloads_failed"), 0);
}

#[test]
fn new_certificates_are_served_even_while_the_file_is_empty() {
    let (old, new, redis) = (Authority::create(), Authority::create(), Redis::start());
    let files =
        format!("listen_tls.cert_file = '{}'\nlisten_tls.key_file = '{}'", old.file("leaf.pem"), old.file("leaf.key"));
    let sidecar = Sidecar::configured(&redis, &format!("{files}\n{RULES}"));
    fs::write(sidecar.config_file(), "").unwrap();
    for name in ["leaf.pem", "leaf.key"] {
        fs::copy(new.file(name), old.file(name)).unwrap();
    }
    within_five_seconds("the new certificate is served", || new.client(sidecar.port, None).try_all("PING").is_ok());
    sidecar.await_count("reloads_failed", 1);
    sidecar.await_log("is empty; if that is meant, send SIGHUP");
    assert_eq!(sidecar.count("rules"), 2);
}

/// A watcher of a real file, on a clock that the test moves.
struct Watched {
    watcher: Watcher,
    folder: TempDir,
    now: Instant,
}

impl Watched {
    fn start(toml: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("file"), toml).unwrap();
        let source = Source { file: Some(folder.path().join("file")), ..Source::default() };
        Self { watcher: Watcher::start(source).unwrap().0, folder, now: Instant::now() }
    }

    /// Writes in place, from another process: a child that a parallel test starts could hold this one's file open.
    fn write(&mut self, toml: &str) -> &mut Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", "printf %s \"$0\" >file", toml]).current_dir(&self.folder);
        assert!(shell.status().unwrap().success());
        self
    }

    fn rename(&mut self, toml: &str) -> &mut Self {
        fs::write(self.folder.path().join("new"), toml).unwrap();
        fs::rename(self.folder.path().join("new"), self.folder.path().join("file")).unwrap();
        self
    }

    /// What is reported within so many polls: the number of rules, or why the file is refused.
    fn reports(&mut self, polls: usize) -> Vec<Result<usize, String>> {
        let poll = |_| {
            self.now += POLL_INTERVAL;
            let Change::File(config) = self.watcher.poll(self.now)? else { panic!("there is no certificate") };
            Some(config.map(|config| config.rules.len()).map_err(|error| format!("{error:#}")))
        };
        (0..polls).filter_map(poll).collect()
    }
}

#[test]
fn a_file_that_is_saved_in_place_may_drop_settings_and_rules() {
    let mut watched = Watched::start(RULES);
    assert_eq!(watched.write(&RULES.replace("dry_run = true\n", "")).reports(10), [Ok(2)]);
    assert_eq!(watched.write(&RULES.replace("\ndry_run = true\n", "")).reports(10), [Ok(2)]);
    assert_eq!(watched.write(&RULES[..RULES.rfind("[[rule]]").unwrap()]).reports(10), [Ok(1)]);
}

#[test]
fn deleting_the_last_line_takes_a_rule_live_and_a_mended_file_clears_the_warning() {
    let redis = Redis::start();
    let dry = "[[rule]]\npattern = 'a:*'\nmax_keep = 'forever'\nrenew_below = '1h'\ndry_run = true\n";
    let (sidecar, live) = (Sidecar::configured(&redis, dry), dry.replace("dry_run = true\n", ""));
    fs::write(sidecar.config_file(), &live).unwrap();
    Sidecar::assert_renews(&mut sidecar.client(), "a:1");
    let has_warning = || sidecar.get("/status").1.contains("The last reload failed");
    fs::write(sidecar.config_file(), "[[rule]").unwrap();
    eventually("the page warns", has_warning);
    fs::write(sidecar.config_file(), &live).unwrap();
    eventually("the warning has cleared", || !has_warning());
}

#[test]
fn a_file_is_left_alone_while_it_grows() {
    let (mut watched, mut text) = (Watched::start("drain = '1s'"), String::new());
    for line in RULES.split_inclusive('\n') {
        text += line;
        assert_eq!(watched.write(&text).reports(3), []);
    }
    assert_eq!(watched.reports(10), [Ok(2)]);
}

#[test]
fn a_file_that_is_renamed_into_place_may_drop_rules_but_not_be_empty() {
    let mut watched = Watched::start(RULES);
    assert_eq!(watched.rename(RULES).reports(10), []);
    assert_eq!(watched.rename("drain = '1s'").reports(10), [Ok(0)]);
    for text in ["", "# nothing\n", "[[rule]"] {
        assert!(matches!(watched.rename(text).reports(10)[..], [Err(_)]), "{text}");
    }
    fs::remove_file(watched.folder.path().join("file")).unwrap();
    assert!(matches!(watched.reports(10)[..], [Err(_)]));
}

#[test]
#[cfg(target_os = "linux")]
fn a_stalled_writer_is_waited_for() {
    use std::io::Write;

    let mut watched = Watched::start(RULES);
    let mut writer = fs::File::options().append(true).open(watched.folder.path().join("file")).unwrap();
    writer.write_all(b"[[rule]]\npattern = '*'\nmax_keep = '1h'\n").unwrap();
    let reports = watched.reports(100);
    assert!(matches!(&reports[..], [Err(cause)] if cause.contains("still being written")), "{reports:?}");
    writer.write_all(b"exclude = 'cart:*'\n").unwrap();
    drop(writer);
    // A process that another test is starting can hold the file open a moment longer.
    eventually("the file is loaded", || watched.reports(10) == [Ok(3)]);
}
