// What each rule has done.

import { element, figure, tag } from "./dom.js";
import { short } from "./format.js";
import { sum } from "./status.js";

/** @import { Rule } from "./status.js" */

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
  ["holds.disconnected", "hung up", "red", "Readers that closed their connection while they waited"],
  ["renewals_shed", "checks dropped", "red"],
  ["renewals_failed", "failed", "red"],
];

/** @param {Rule} rule */
export function ruleItem(rule) {
  const effects = EFFECTS.flatMap(([name, label, tone, meaning]) => {
    // A rule that has gone live keeps the counts of its dry run.
    const count = name.startsWith("dry_run") && !rule.dry_run ? 0 : sum(rule, name);
    return count > 0 || name === "hits" ? [figure(label, short(count), tone, meaning)] : [];
  });
  const note = rule.fault ?? (sum(rule, "hits", "misses") === 0 ? "No key of it has been read." : "");
  return element("li", {},
    element("div", { class: "spread" }, element("code", {}, rule.name), rule.dry_run ? tag("dry run", "violet") : ""),
    element("small", {}, rule.summary),
    element("dl", {}, ...effects),
    note && element("small", { class: rule.fault ? "amber" : "" }, note));
}
