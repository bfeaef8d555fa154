// Polls /status and draws it.

import { balanceCards } from "./balance.js";
import { CHART_SECONDS, CHARTS, chartCard } from "./charts.js";
import { byId, element, fill, fillSteadily, tag } from "./dom.js";
import { duration, plural } from "./format.js";
import { keyRow, stampedeItem } from "./keys.js";
import { copyRule, howToUse, patternItem } from "./patterns.js";
import { ruleItem } from "./rules.js";
import { fetchStatus } from "./status.js";

/** @import { Route, Status } from "./status.js" */

const POLL_MS = 1000;

/** @param {string} id @param {string} text */
const setText = (id, text) => fill(byId(id), [new Text(text)]);

/** @param {Route} route */
const routeItem = ({ node, port }) =>
  element("li", { class: "spread" }, element("code", {}, node), element("small", {}, `local port ${port}`));

/** @param {Status} status */
function drawState(status) {
  const { draining, server_fault, warnings, listen, upstream, connections, uptime, version, config_hash } = status;
  const trouble = warnings.length ? tag(plural(warnings.length, "warning"), "amber") : tag("live", "green");
  const state = server_fault ? tag("server unreachable", "red") : draining ? tag("draining", "amber") : trouble;
  const notices = warnings.map((warning) => element("li", { class: "notice amber" }, warning));
  const fault = element("li", { class: "notice red" }, `The server at ${upstream} cannot be reached: ${server_fault}.`);
  const build = `v${version} · config ${config_hash.slice(0, 8)}`;
  fill(byId("state"), [state]);
  fill(byId("warnings"), server_fault ? [fault, ...notices] : notices);
  setText("about", `${listen} → ${upstream} · ${plural(connections, "client")} · up ${duration(uptime)} · ${build}`);
  setText("listen", listen);
  setText("upstream", upstream);
}

/** @param {Status[]} polls Oldest first. */
function draw(polls) {
  const status = polls[polls.length - 1];
  const { hot, patterns, stampedes, rules, routes, live, dry_run } = status;
  const noRules = element("li", { class: "faint" }, "No rules: keepwarm only relays and observes.");
  const allRules = live.rules + dry_run.rules;
  drawState(status);
  fill(byId("savings"), balanceCards(status));
  setText("how-to-use", howToUse(status));
  fillSteadily(byId("patterns"), patterns, ({ db, pattern }) => `${db} ${pattern}`, patternItem);
  fill(byId("charts"), CHARTS.map((chart) => chartCard(chart, polls)));
  fillSteadily(byId("keys"), hot, ({ db, key }) => `${db} ${key}`, (key) => keyRow(key, hot[0].rate));
  setText("unlisted", allRules > rules.length ? `The ${rules.length} most read of ${allRules}.` : "");
  fill(byId("rules"), rules.length ? rules.map(ruleItem) : [noRules]);
  fill(byId("stampedes"), stampedes.map(stampedeItem));
  fill(byId("routes"), routes.map(routeItem));
  byId("start").hidden = status.hits + status.misses > 0;
  byId("kinds").hidden = patterns.length === 0;
  byId("no-keys").hidden = byId("keys").hasChildNodes();
  byId("recent").hidden = stampedes.length === 0;
  byId("topology").hidden = routes.length === 0;
  byId("figures").hidden = false;
}

/** @param {Date} since */
function drawOutage(since) {
  fill(byId("state"), [tag("not answering", "red")]);
  setText("outage", `keepwarm has not answered since ${since.toLocaleTimeString()}. Trying again every second.`);
}

byId("patterns").addEventListener("click", copyRule);

/** @type {Status[]} */
let polls = [];
let answered = new Date();
for (;;) {
  const status = await fetchStatus();
  if (status) {
    // A restart sets the uptime and every count back.
    const hasRestarted = polls.some((poll) => poll.uptime >= status.uptime);
    polls = [...polls.filter((poll) => !hasRestarted && poll.uptime > status.uptime - CHART_SECONDS - 2), status];
    answered = new Date();
    draw(polls);
  } else {
    drawOutage(answered);
  }
  byId("outage").hidden = Boolean(status);
  byId("figures").classList.toggle("stale", !status);
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
