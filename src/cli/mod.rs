//! The command line: flags, variables and subcommands.

mod admin_client;
mod check;
mod explain;
mod flags;
mod grants;
mod reload;
mod serve;
mod suggest;
mod top;
mod usage;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::{Error, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config::{HostPort, Rule, Source};
use crate::rules::RuleSet;

const EXAMPLES: &str = "\
Examples:
  keepwarm                                    relay 127.0.0.1:6380 to 127.0.0.1:6379, and observe
  keepwarm top                                see which keys are hot, and which cost the database most
  keepwarm suggest                            print safe rules for the traffic that it has seen
  keepwarm --hot 'product:*' --max-keep 1h    keep them up to an hour past their own TTL
  keepwarm --config keepwarm.toml check       test a configuration against the server

Flags win over KEEPWARM_* variables, which win over the file.

Exit codes:
  0  success
  1  a failure at run time, or a failed check or probe
  2  a wrong flag, variable or configuration file";

/// A transparent Redis sidecar that stops cache stampedes.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Validate the configuration, then reach the server and name any missing grant
    #[command(
        after_help = "Exits 0 if all is well, 1 if the server is unreachable or refuses, 2 if the configuration is wrong."
    )]
    Check {
        /// Do not contact the server
        #[arg(long)]
        offline: bool,
    },
    /// Show a key's rule or guard, its TTL, its deadline, what was last done for it, and what its next hit would do
    #[command(after_help = "Here --db names the key's database [default: 0].")]
    Explain { key: OsString },
    /// Show a running sidecar's key patterns and hot keys: live in a terminal, once when piped
    Top,
    /// Print rules for the traffic that running sidecars have seen, most valuable first, with the evidence
    Suggest {
        /// The admin addresses of several sidecars, to judge them together [default: that of --admin]
        #[arg(value_name = "HOST:PORT")]
        sidecars: Vec<HostPort>,
    },
    /// Exit 0 if a running sidecar is alive, for an exec probe
    Health {
        /// Also require that it can reach the server
        #[arg(long)]
        ready: bool,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// An error in what the user asked for, as opposed to one in carrying it out.
#[derive(Debug)]
struct Misconfigured(Error);

impl std::fmt::Display for Misconfigured {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Misconfigured {}

pub fn main() -> ExitCode {
    let matches = command().try_get_matches().unwrap_or_else(|error| usage::without_secrets(error).exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = crate::server::runtime().map_err(Error::from).and_then(|runtime| {
        let source = flags::source(&matches).map_err(Misconfigured)?;
        let outcome = runtime.block_on(run(cli.command, source));
        // A name lookup that hangs must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of the output has seen enough.
        Err(error) if error.downcast_ref::<Unread>().is_some() => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keepwarm: {error:#}");
            ExitCode::from(if error.is::<Misconfigured>() { 2 } else { 1 })
        }
    }
}

fn command() -> clap::Command {
    Cli::command().args(flags::all())
}

async fn run(command: Option<Command>, mut source: Source) -> Result<()> {
    let load = |source: &Source| source.load().map_err(Misconfigured);
    match command {
        None => serve::run(source).await,
        Some(Command::Check { offline }) => check::run(&load(&source)?, offline).await,
        Some(Command::Explain { key }) => {
            let db = source.overrides.take("db", Rule::parse_db).map_err(Misconfigured)?;
            let rules = load(&source).map_err(Error::from).and_then(|config| RuleSet::new(config.rules, None));
            explain::run(source.load_general().map_err(Misconfigured)?, rules, db.unwrap_or(0), key.as_bytes()).await
        }
        Some(Command::Top) => top::run(&source.load_general().map_err(Misconfigured)?).await,
        Some(Command::Suggest { sidecars }) => {
            suggest::run(&source.load_general().map_err(Misconfigured)?, sidecars).await
        }
        Some(Command::Health { ready }) => {
            admin_client::health(&source.load_general().map_err(Misconfigured)?, ready).await
        }
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "keepwarm", &mut script);
            say(String::from_utf8(script)?.trim_end())
        }
    }
}

/// Standard output was closed.
#[derive(Debug)]
struct Unread;

impl std::fmt::Display for Unread {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

/// Prints a line. Unlike `println!`, it does not panic in front of `head`.
fn say(line: impl std::fmt::Display) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Error::msg(Unread),
        _ => error.into(),
    })
}
