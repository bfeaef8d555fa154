// What the rules have saved and done.

import { element, figure, tag } from "./dom.js";
import { duration, short } from "./format.js";
import { sum } from "./status.js";

/** @import { Rule, Status, Totals } from "./status.js" */

/** A rule's counts in the order shown: the name in /status, a label, a tone and a meaning. Zeros are left out. */
const EFFECTS = [
  ["loads_saved", "loads saved", "green"],
  ["dry_run_loads_saved", "would save", "violet", "Database loads"],
  ["hits", "hits", "", "Reads that found their key"],
  ["misses", "misses"],
  ["checks", "TTL checks", "", "Times that keepwarm asked the server for a TTL"],
  ["renewals", "renewed", "warm"],
  ["outage_extensions", "kept in an outage", "amber", "Expiries that were extended under stale_if_error"],
  ["elections.miss_given", "early reloads", "warm", "One reader was made to reload a value before it expired"],
  ["holds.filled", "waited for a load", "warm", "Reads that missed, waited, and got the value"],
  ["holds.checked", "checked a load", "warm", "Reads that waited, and then loaded the value again in case of an edit"],
  ["jittered_writes", "jittered", "warm"],
  ["local_hits", "answered locally", "warm"],
  ["dry_run.renewal", "would renew", "violet"],
  ["dry_run.outage_extension", "would keep in an outage", "violet"],
  ["dry_run.election", "would reload early", "violet"],
  ["dry_run.hold", "would wait", "violet"],
  ["dry_run.jitter", "would jitter", "violet"],
  ["dry_run.local_hit", "would answer locally", "violet"],
  ["renewals_skipped.at_deadline", "fully renewed", "", "Checks of keys that max_keep allows no further renewal"],
  ["renewals_skipped.persistent", "without a TTL"],
  ["renewals_skipped.watched", "watched", "amber"],
  ["renewals_skipped.counter", "counters", "amber"],
  ["renewals_skipped.lock", "locks", "amber"],
  ["guarded_reads", "guarded reads", "amber", "Reads of keys named like logins, locks or limits"],
  ["holds.timed_out", "waited in vain", "amber"],
  ["renewals_shed", "checks dropped", "red"],
  ["renewals_failed", "failed", "red"],
];

/** A lease is taken and its key is looked at. Then it is looked at itself, and released. */
const COMMANDS_PER_LEASE = 4;

/** @param {Rule} rule */
export function ruleItem(rule) {
  const effects = EFFECTS.flatMap(([name, label, tone, meaning]) => {
    const count = sum(rule, name);
    return count > 0 || name === "hits" ? [figure(label, short(count), tone, meaning)] : [];
  });
  const isUnread = sum(rule, "hits", "misses") === 0;
  return element("li", {},
    element("div", { class: "spread" }, element("code", {}, rule.name), rule.dry_run ? tag("dry run", "violet") : ""),
    element("small", {}, rule.summary),
    element("dl", {}, ...effects),
    isUnread ? element("small", { class: rule.fault ? "amber" : "" }, rule.fault ?? "No key of it has been read.") : "");
}

/**
 * @param {Totals} totals
 * @param {{id: string, title: string, prefix: string, tone: string, commands: number}} card
 */
function savingsCard(totals, { id, title, prefix, tone, commands }) {
  const count = (/** @type {string} */ name) => sum(totals, prefix + name);
  const staleReads = count("stale_reads");
  const meanAge = duration(count("staleness_seconds") / 1000 / staleReads);
  const causes = `${short(count("loads_saved.renewal"))} by renewal, ${short(count("loads_saved.hold"))} by waiting`;
  const stale = staleReads ? `${short(staleReads)} reads past their TTL, by ${meanAge} on average` : "No stale read";
  return element("section", { id },
    element("h2", {}, title),
    element("dl", {},
      figure("database loads", short(count("loads_saved")), tone),
      figure("database time", duration(count("database_saved_seconds") / 1000), tone),
      figure("stalest value", duration(totals.max_staleness), "", "The furthest past its own TTL that one was served"),
      figure("cost in Redis commands", short(commands))),
    element("small", {}, `Estimates: ${causes}. ${stale}.`));
}

/** One card for the live rules and one for the dry runs. @param {Status} status */
export function savingsCards({ live, dry_run, own_commands }) {
  const dryChecks = sum(dry_run, "checks");
  const predicted = dryChecks + sum(dry_run, "dry_run.renewal") + COMMANDS_PER_LEASE * sum(dry_run, "dry_run.lease");
  const commands = Math.max(0, own_commands - dryChecks);
  const saved = { id: "saved", title: "Saved since the start", prefix: "", tone: "green", commands };
  const dry = { id: "predicted", title: "Dry runs would have saved", prefix: "dry_run_", tone: "violet" };
  return [
    ...(live.rules ? [savingsCard(live, saved)] : []),
    ...(dry_run.rules ? [savingsCard(dry_run, { ...dry, commands: predicted })] : []),
  ];
}
