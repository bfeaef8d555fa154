// Polls /status and draws it. Keys are untrusted, so text enters the page only as text nodes.

/**
 * @typedef {{name: string, summary: string, dry_run: boolean, counts: Record<string, number>}} Rule
 * @typedef {{key: string, db: number, rate: number, hit_ratio: number, rule: ?string, guard: ?string}} HotKey
 * @typedef {{pattern: string, keys: number, rate: number}} Suggestion
 * @typedef {{
 *   version: string, upstream: string, uptime: number, draining: boolean, connections: number,
 *   hits: number, misses: number, bytes_to_server: number, bytes_to_client: number,
 *   rules: Rule[], routes: {node: string, port: number}[], warnings: string[],
 *   hot: {keys: HotKey[], suggestions: Suggestion[]},
 * }} Status
 * @typedef {{label: string, tone: string, total: (status: Status) => number}} Series
 * @typedef {{title: string, unit: string, series: Series[]}} Chart
 */

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const CHART_SECONDS = 120;

/** @type {Chart[]} */
const CHARTS = [
  {
    title: "Reads per second",
    unit: "",
    series: [
      { label: "hits", tone: "blue", total: (status) => status.hits },
      { label: "misses", tone: "amber", total: (status) => status.misses },
    ],
  },
  {
    title: "Renewals per second",
    unit: "",
    series: [
      { label: "renewed", tone: "warm", total: ({ rules }) => sum(rules, "renewals") },
      { label: "dry run", tone: "violet", total: ({ rules }) => sum(rules, "dry_run.renewal") },
      { label: "failed or shed", tone: "red", total: ({ rules }) => sum(rules, "renewals_failed", "renewals_shed") },
    ],
  },
  {
    title: "Traffic per second",
    unit: "B",
    series: [
      { label: "to clients", tone: "green", total: (status) => status.bytes_to_client },
      { label: "to the server", tone: "faint", total: (status) => status.bytes_to_server },
    ],
  },
];

/** A rule's counts in the order shown: the name in /status, a label and a tone. Zeros are left out. */
const EFFECTS = [
  ["hits", "hits"],
  ["misses", "misses"],
  ["checks", "TTL checks"],
  ["renewals", "renewed", "warm"],
  ["elections.miss_given", "early reloads", "warm"],
  ["holds.filled", "holds filled", "warm"],
  ["jittered_writes", "jittered", "warm"],
  ["local_hits", "local hits", "warm"],
  ["dry_run.renewal", "would renew", "violet"],
  ["dry_run.election", "would reload early", "violet"],
  ["dry_run.hold", "would hold", "violet"],
  ["dry_run.jitter", "would jitter", "violet"],
  ["dry_run.local_hit", "would answer locally", "violet"],
  ["renewals_skipped.at_deadline", "at deadline"],
  ["renewals_skipped.persistent", "without a TTL"],
  ["renewals_skipped.watched", "watched", "amber"],
  ["renewals_skipped.counter", "counters", "amber"],
  ["guarded_reads", "guarded reads", "amber"],
  ["holds.timed_out", "holds timed out", "amber"],
  ["renewals_shed", "shed", "red"],
  ["renewals_failed", "failed", "red"],
];

/**
 * Adds up counts over rules. A name without a label, such as `holds`, stands for all of its labels.
 * @param {Rule[]} rules
 * @param {string[]} names
 */
function sum(rules, ...names) {
  return rules
    .flatMap((rule) => Object.entries(rule.counts))
    .filter(([name]) => names.includes(name) || names.includes(name.split(".")[0]))
    .reduce((total, [, count]) => total + count, 0);
}

/** Three digits and an SI prefix. @param {number} number */
function short(number, unit = "") {
  const rounded = Number(number < 10 ? number.toFixed(1) : number.toPrecision(3));
  const power = [1e3, 1e6, 1e9, 1e12].filter((step) => rounded >= step).length;
  return `${rounded / 1000 ** power}${unit && " "}${["", "k", "M", "G", "T"][power]}${unit}`;
}

/** The two largest units of a duration. @param {number} seconds */
function duration(seconds) {
  const amounts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const first = amounts.findIndex((amount, index) => amount > 0 || index === 3);
  return amounts.map((amount, index) => amount + "dhms"[index]).slice(first, first + 2).join(" ");
}

/** @param {number} count @param {string} noun */
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 */
function element(tag, attributes, ...children) {
  const isSvg = ["svg", "g", "polygon", "polyline"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children);
  return node;
}

/**
 * Gives a node these children. It keeps what is unchanged, so that selection, focus and scrolling outlast a poll.
 * @param {Node} parent
 * @param {Node[]} children
 */
function fill(parent, children) {
  [...parent.childNodes].slice(children.length).forEach((node) => node.remove());
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(fresh);
    else if (old.cloneNode().isEqualNode(fresh.cloneNode())) fill(old, [...fresh.childNodes]);
    else old.replaceWith(fresh);
  });
}

/** @param {string} text @param {string} tone */
const tag = (text, tone) => element("span", { class: `tag ${tone}` }, text);

/** @param {string} label @param {string} value */
const figure = (label, value, tone = "") =>
  element("div", {}, element("dt", {}, label), element("dd", { class: tone }, value));

/** @param {Chart} chart @param {Status[]} polls */
function chartCard({ title, unit, series }, polls) {
  const now = polls[polls.length - 1].uptime;
  const lines = series.map(({ label, tone, total }) => {
    const points = polls.slice(1).map((poll, index) => ({
      x: poll.uptime - now + CHART_SECONDS,
      // A reload that drops a rule lowers the totals.
      rate: Math.max(0, total(poll) - total(polls[index])) / (poll.uptime - polls[index].uptime),
    }));
    return { label, tone, points };
  });
  const peak = Math.max(1, ...lines.flatMap(({ points }) => points.map(({ rate }) => rate)));
  const step = 10 ** Math.floor(Math.log10(peak));
  const top = Math.ceil((peak * 1.05) / step) * step;
  const legend = lines.map(({ label, tone, points }) => {
    const last = points.at(-1);
    return figure(label, last ? short(last.rate, unit) : "–", last?.rate ? tone : "faint");
  });
  const shapes = lines.filter(({ points }) => points.some(({ rate }) => rate > 0)).map(({ tone, points }) => {
    const line = points.map(({ x, rate }) => `${x},${1 - rate / top}`).join(" ");
    const area = element("polygon", { points: `${points[0].x},1 ${line} ${CHART_SECONDS},1` });
    return element("g", { class: tone }, area, element("polyline", { points: line }));
  });
  const frame = { viewBox: `0 0 ${CHART_SECONDS} 1`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  return element("section", {},
    element("h2", {}, title),
    element("dl", {}, ...legend),
    element("small", {}, short(top, unit)),
    element("svg", frame, ...shapes),
    element("div", { class: "spread" },
      element("small", {}, `${CHART_SECONDS / 60} minutes ago`),
      element("small", {}, "now")));
}

/** @param {HotKey} hot @param {number} hottest */
function keyRow({ key, db, rate, hit_ratio, rule, guard }, hottest) {
  const tone = guard ? "amber" : rule ? "warm" : "faint";
  return element("tr", {},
    element("td", {},
      element("code", { class: "clip" }, key),
      db === 0 ? "" : element("small", {}, `db ${db}`),
      element("div", { class: `bar ${tone}`, style: `width: ${(100 * rate) / hottest}%` })),
    element("td", { class: "number" }, short(rate)),
    element("td", { class: "number" }, `${Math.round(100 * hit_ratio)}%`),
    element("td", {}, guard ? tag(`guard: ${guard}`, tone) : element("code", { class: `clip ${tone}` }, rule ?? "–")));
}

/** @param {Rule} rule */
function ruleItem(rule) {
  const effects = EFFECTS.flatMap(([name, label, tone]) => {
    const count = sum([rule], name);
    return count > 0 || name === "hits" ? [figure(label, short(count), tone)] : [];
  });
  return element("li", {},
    element("div", { class: "spread" }, element("code", {}, rule.name), rule.dry_run ? tag("dry run", "violet") : ""),
    element("small", {}, rule.summary),
    element("dl", {}, ...effects));
}

/** @param {Suggestion} suggestion */
function suggestionItem({ pattern, keys, rate }) {
  const rule = `[[rule]]\npattern = '${pattern}'\nmax_keep = "1h" # the staleness that you accept\ndry_run = true\n`;
  return element("li", { class: "spread" },
    element("div", {},
      element("code", {}, `'${pattern}'`),
      element("small", {}, `${plural(keys, "hot key")}, ${short(rate)} reads/s`)),
    // Plain HTTP from another host has no clipboard.
    navigator.clipboard ? element("button", { value: rule, title: rule }, "Copy as a rule") : "");
}

/** @param {Status["routes"][number]} route */
const routeItem = ({ node, port }) =>
  element("li", { class: "spread" }, element("code", {}, node), element("small", {}, `local port ${port}`));

/** @param {Status[]} polls Oldest first. */
function draw(polls) {
  const { hot, rules, routes, warnings, draining, upstream, connections, uptime, version } = polls[polls.length - 1];
  const about = `${upstream} · ${plural(connections, "client")} · up ${duration(uptime)} · v${version}`;
  const keys = hot.keys.map((key) => keyRow(key, hot.keys[0].rate));
  const noKeys = element("tr", {}, element("td", { class: "faint", colspan: "4" }, "No key has been read lately."));
  const noRules = element("li", { class: "faint" }, "No rules: keepwarm only relays and observes.");
  fill(byId("state"), [draining ? tag("draining", "amber") : tag("live", "green")]);
  fill(byId("about"), [new Text(about)]);
  fill(byId("warnings"), warnings.map((warning) => element("li", { class: "notice amber" }, warning)));
  fill(byId("charts"), CHARTS.map((chart) => chartCard(chart, polls)));
  fill(byId("keys"), keys.length ? keys : [noKeys]);
  fill(byId("rules"), rules.length ? rules.map(ruleItem) : [noRules]);
  fill(byId("suggestions"), hot.suggestions.map(suggestionItem));
  fill(byId("routes"), routes.map(routeItem));
  byId("uncovered").hidden = hot.suggestions.length === 0;
  byId("topology").hidden = routes.length === 0;
  byId("figures").hidden = false;
}

/** @param {Date} since */
function drawOutage(since) {
  const message = `keepwarm has not answered since ${since.toLocaleTimeString()}. Trying again every second.`;
  fill(byId("state"), [tag("not answering", "red")]);
  fill(byId("outage"), [new Text(message)]);
}

/** @returns {Promise<Status | undefined>} */
function fetchStatus() {
  return fetch("status", { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => (response.ok ? response.json() : undefined))
    .catch(() => undefined);
}

byId("suggestions").addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  target.textContent = await navigator.clipboard.writeText(target.value).then(() => "Copied", () => "Not allowed");
});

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
