// What the rules have saved, beside what they have cost.

import { element, figure } from "./dom.js";
import { duration, short } from "./format.js";
import { sum } from "./status.js";

/** @import { Status, Totals } from "./status.js" */

/** A lease is taken and its key is looked at. Then it is looked at itself, and released. */
const COMMANDS_PER_LEASE = 4;

/** The key's TTL is asked for twice, and the lease once. */
const COMMANDS_PER_REFRESH = 3;

const CAUSES = [["renewal", "renewal"], ["refresh", "early refresh"], ["hold", "waiting"]];

/** @param {string} id @param {string} title @param {Node[]} figures @param {string} note */
const card = (id, title, figures, note) =>
  element("section", { id }, element("h2", {}, title), element("dl", {}, ...figures), element("small", {}, note));

/**
 * @param {Totals} totals
 * @param {{id: string, title: string, prefix: string, tone: string}} kind
 */
function savingsCard(totals, { id, title, prefix, tone }) {
  const count = (/** @type {string} */ name) => sum(totals, prefix + name);
  const net = count("loads_saved") - totals.added_loads;
  const causes = CAUSES.map(([cause, words]) => `${short(count(`loads_saved.${cause}`))} by ${words}`).join(", ");
  const added = totals.added_loads ? `, less ${short(totals.added_loads)} added` : "";
  return card(id, title, [
    figure("database loads", (net < 0 ? "−" : "") + short(Math.abs(net)), net < 0 ? "red" : tone),
    figure("database time", duration(net > 0 ? count("database_saved_seconds") / 1000 : 0), tone),
  ], `Estimates: ${causes}${added}.`);
}

/**
 * @param {Totals} totals
 * @param {{id: string, title: string, prefix: string, waits: number, inVain: number, commands: number}} kind
 * @param {Node[]} more Figures that only live rules have.
 */
function costCard(totals, { id, title, prefix, waits, inVain, commands }, ...more) {
  const count = (/** @type {string} */ name) => sum(totals, prefix + name);
  const staleReads = count("stale_reads");
  const meanAge = duration(count("staleness_seconds") / 1000 / staleReads);
  return card(id, title, [
    figure("readers waited", short(waits)),
    figure("mean wait", duration(waits && count("waited_seconds") / 1000 / waits)),
    figure("in vain", short(inVain), inVain ? "amber" : "", "Readers that waited for a value which did not come"),
    ...more,
    figure("stalest value", duration(totals.max_staleness), "", "The furthest past its own TTL that one was served"),
    figure("Redis commands", short(commands), "", "Those that keepwarm sent by itself"),
  ], staleReads ? `${short(staleReads)} reads past their TTL, by ${meanAge} on average.` : "No stale read.");
}

/** @param {Status} status */
function liveCards({ live, held_reads }) {
  const hungUp = sum(live, "holds.disconnected");
  const inVain = sum(live, "holds.timed_out", "holds.interrupted", "holds.promoted");
  const waits = sum(live, "holds.filled", "holds.checked") + inVain + hungUp;
  return [
    savingsCard(live, { id: "saved", title: "Saved since the start", prefix: "", tone: "green" }),
    costCard(live, { id: "cost", title: "What that cost", prefix: "", waits, inVain, commands: live.commands },
      figure("hung up", short(hungUp), hungUp ? "red" : "", "Readers that closed their connection while they waited"),
      figure("waiting now", short(held_reads))),
  ];
}

/** @param {Totals} dry */
function dryRunCards(dry) {
  const [waits, inVain] = [sum(dry, "dry_run.hold"), sum(dry, "dry_run.hold_in_vain")];
  const commands = sum(dry, "checks", "dry_run.renewal", "dry_run.hold_filled")
    + COMMANDS_PER_LEASE * sum(dry, "dry_run.lease") + COMMANDS_PER_REFRESH * sum(dry, "dry_run.election");
  const prefix = "dry_run_";
  return [
    savingsCard(dry, { id: "predicted", title: "Dry runs would have saved", prefix, tone: "violet" }),
    costCard(dry, { id: "predicted-cost", title: "What that would have cost", prefix, waits, inVain, commands }),
  ];
}

/** Two cards for the live rules, and two for the dry runs. @param {Status} status */
export const balanceCards = (status) =>
  [...(status.live.rules ? liveCards(status) : []), ...(status.dry_run.rules ? dryRunCards(status.dry_run) : [])];
