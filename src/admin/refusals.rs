//! Warns when the server refuses much of what the application sends.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::metrics::counters::Counts;
use crate::metrics::traffic::Stat;
use crate::server::Proxy;

/// Fewer refusals may be a client that is finding its way, as after a failover.
const ENOUGH: u64 = 3;

/// Refusals further apart than this many seconds are not added up.
const LONGEST_WINDOW: u32 = 30;

const CAUSES: [(Stat, &str); 4] = [
    (Stat::RefusedPermission, "NOPERM; grant the application's user its commands and keys"),
    (Stat::RefusedLogin, "its login is missing or wrong; it must log in as it would without keepwarm"),
    (Stat::RefusedSlot, "MOVED; the server is a Cluster, so the client must be in Cluster mode"),
    (Stat::ReadFailed, "the application's own log has the error"),
];

/// Judges the commands each second, or once there have been enough.
pub async fn watch(proxy: Arc<Proxy>) {
    let counters = &proxy.traffic.counters;
    let mut before = counters.snapshot();
    let mut seconds = 0;
    loop {
        sleep(Duration::from_secs(1)).await;
        seconds += 1;
        let after = counters.snapshot();
        let warnings = judge(&before, &after);
        if !warnings.is_empty() || answered(&after) >= answered(&before) + ENOUGH || seconds == LONGEST_WINDOW {
            before = after;
            seconds = 0;
        }
        warnings.into_iter().for_each(|warning| proxy.warn(warning));
    }
}

fn answered(counts: &Counts<Stat>) -> u64 {
    counts[Stat::Hit] + counts[Stat::Miss]
}

fn judge(before: &Counts<Stat>, after: &Counts<Stat>) -> Vec<String> {
    let (refused, answered) = (|stat| after[stat] - before[stat], answered(after) - answered(before));
    // On a Cluster of two nodes, half of the commands reach the right one.
    let common = CAUSES.iter().find(|&&(stat, _)| refused(stat) >= ENOUGH && 2 * refused(stat) > answered);
    let common = common.map(|(_, cause)| format!("the server refuses many of the application's commands: {cause}"));
    // Reads go on meanwhile, however many they are.
    let is_full = refused(Stat::RefusedMemory) > 0;
    let full =
        "the server refuses the application's writes: OOM; raise maxmemory, or set a maxmemory-policy that evicts";
    common.into_iter().chain(is_full.then(|| full.to_owned())).collect()
}
