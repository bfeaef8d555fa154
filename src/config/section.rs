//! A set of settings as text, each with the place it came from.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use toml::de::{DeTable, DeValue};

use super::{GENERAL, RULE, Setting, values};

#[derive(Clone)]
struct Entry {
    /// For messages: `--max-keep`, `KEEPWARM_MAX_KEEP` or `keepwarm.toml:7: max_keep`.
    origin: String,
    /// What a relative path is relative to.
    folder: PathBuf,
    values: Vec<String>,
}

/// The general settings, or those of one rule.
#[derive(Clone, Default)]
pub struct Section {
    /// Where a `[[rule]]` begins, for messages about what it lacks.
    origin: Option<String>,
    entries: BTreeMap<&'static str, Entry>,
}

impl Section {
    /// Reads a file's general settings and its rules.
    pub(super) fn parse(path: &Path, text: &str) -> Result<(Self, Vec<Self>)> {
        let file = File { path, line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect() };
        // The parser's own report would quote the line, which may hold a password.
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text.split('\n').nth(file.line(offset)).unwrap_or_default();
            anyhow!("{}: not valid TOML: {}", file.place(offset), pasting_fault(line).unwrap_or(error.message()))
        })?;
        let (mut general, mut rules) = (Self::default(), Vec::new());
        for (key, value) in table.get_ref() {
            match (key.get_ref().as_ref(), value.get_ref()) {
                ("rule", DeValue::Array(tables)) => {
                    for table in tables.iter() {
                        rules.push(file.rule(table.get_ref(), table.span().start)?);
                    }
                }
                ("rule", _) => bail!("{}: rule: start each rule with [[rule]]", file.place(key.span().start)),
                (name, value) => file.add(&mut general, GENERAL, name, value, key.span().start)?,
            }
        }
        Ok((general, rules))
    }

    /// Records what a flag or a variable says.
    pub fn set(&mut self, setting: &'static Setting, origin: String, values: Vec<String>) {
        self.entries.insert(setting.name, Entry { origin, folder: PathBuf::new(), values });
    }

    /// Takes a setting out, and parses it.
    pub fn take<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let value = self.get(name, parse);
        self.entries.remove(name);
        value
    }

    /// Lets `overrides` win. Exclusions add up instead, so that a flag never widens a rule.
    pub(super) fn overlaid(mut self, overrides: &Self) -> Self {
        for (&name, entry) in &overrides.entries {
            let mut entry = entry.clone();
            if let Some(own) = self.entries.remove(name).filter(|_| name == "exclude") {
                entry.values.extend(own.values);
            }
            self.entries.insert(name, entry);
        }
        self
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn values(&self, name: &str) -> &[String] {
        self.entries.get(name).map_or(&[], |entry| &entry.values)
    }

    /// A message that blames the setting `name`, whether it is there or missing.
    pub(super) fn fault(&self, name: &str, cause: impl Display) -> String {
        match (self.entries.get(name), &self.origin, Setting::named(name)) {
            (Some(entry), ..) => format!("{}: {cause}", entry.origin),
            (None, Some(rule), _) => format!("{rule}: {name}: {cause}"),
            (None, None, Some(setting)) => format!("--{} or {}: {cause}", setting.flag(), setting.variable()),
            (None, None, None) => format!("{name}: {cause}"),
        }
    }

    pub(super) fn list<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
        let values = self.values(name).iter();
        let fault = |text: &str, cause: anyhow::Error| {
            // Most parsers quote the value, which may be a login that was meant for another setting.
            let may_be_secret = text.contains('@') || text.to_ascii_lowercase().contains("password=");
            let cause = cause.to_string();
            let cause = if may_be_secret { cause.replace(&format!("{:?}", text.trim()), "the value") } else { cause };
            anyhow!(self.fault(name, cause))
        };
        values.map(|text| parse(text).map_err(|cause| fault(text, cause))).collect()
    }

    pub(super) fn get<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        Ok(self.list(name, |text| parse(text.trim()))?.pop())
    }

    /// A setting that is required, unless its declaration gives a default.
    pub(super) fn get_or<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<T> {
        match (self.get(name, &parse)?, Setting::named(name).and_then(|setting| setting.default)) {
            (Some(value), _) => Ok(value),
            (None, Some(default)) => parse(default),
            (None, None) => bail!(self.fault(name, "is required")),
        }
    }

    pub(super) fn path(&self, name: &str) -> Result<Option<PathBuf>> {
        self.get(name, |text| Ok(self.entries[name].folder.join(values::path(text)?)))
    }
}

struct File<'a> {
    path: &'a Path,
    line_ends: Vec<usize>,
}

impl File<'_> {
    fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), self.line(offset) + 1)
    }

    /// Counted from zero.
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset)
    }

    fn rule(&self, value: &DeValue, offset: usize) -> Result<Section> {
        let DeValue::Table(table) = value else {
            bail!("{}: rule: start each rule with [[rule]]", self.place(offset));
        };
        let mut rule = Section { origin: Some(self.place(offset)), ..Section::default() };
        for (key, value) in table {
            self.add(&mut rule, RULE, key.get_ref(), value.get_ref(), key.span().start)?;
        }
        Ok(rule)
    }

    fn add(
        &self,
        section: &mut Section,
        known: &'static [Setting],
        name: &str,
        value: &DeValue,
        offset: usize,
    ) -> Result<()> {
        let origin = format!("{}: {}", self.place(offset), name.escape_debug());
        let prefix = format!("{name}.");
        if let Some(table) = value.as_table().filter(|_| known.iter().any(|setting| setting.name.starts_with(&prefix)))
        {
            return table.iter().try_for_each(|(key, value)| {
                self.add(section, known, &format!("{prefix}{}", key.get_ref()), value.get_ref(), key.span().start)
            });
        }
        let Some(setting) = known.iter().find(|setting| setting.name == name) else {
            bail!("{origin}: unknown key{}", advice(name, known));
        };
        let values = match value {
            DeValue::Array(items) if setting.is_list() => items.iter().map(|item| scalar(item.get_ref())).collect(),
            _ => scalar(value).map(|text| vec![text]),
        };
        let Some(values) = values else {
            bail!("{origin}: expected a {}, found a TOML {}", setting.value.to_lowercase(), value.type_str());
        };
        let folder = self.path.parent().map(Path::to_owned).unwrap_or_default();
        section.entries.insert(setting.name, Entry { origin, folder, values });
        Ok(())
    }
}

/// What copying from a web page or a chat left in a line. The parser's message would not name it.
fn pasting_fault(line: &str) -> Option<&'static str> {
    let code = line.split('#').next()?;
    if code.trim_start().starts_with("```") {
        Some("remove the ``` lines around the settings")
    } else if code.contains(|letter: char| !letter.is_ascii() && (letter.is_whitespace() || letter == '\u{200b}')) {
        Some("the line holds a no-break or invisible space; type it again with plain spaces")
    } else {
        code.contains(['“', '”', '‘', '’']).then_some("the line holds curly quotes; write \" or '")
    }
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// What the author of an unknown key probably meant.
fn advice(name: &str, known: &[Setting]) -> String {
    let last = name.rsplit('.').next().unwrap_or(name);
    let likeness = |candidate: &str| strsim::jaro_winkler(&name.to_lowercase(), candidate);
    let names = known.iter().map(|setting| setting.name).chain(["rule"]);
    if RULE.iter().any(|setting| setting.name == last) {
        "; it belongs under [[rule]]".to_owned()
    } else if Setting::named(last).is_some() {
        "; it belongs at the top of the file, above the first [table]".to_owned()
    } else {
        let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.8);
        nearest.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
    }
}
