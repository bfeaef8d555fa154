// What /status answers.

/**
 * @typedef {Record<string, number>} Counts Named as the metrics are: `renewals`, or `holds.filled`.
 * @typedef {{name: string, summary: string, dry_run: boolean, counts: Counts, fault: ?string}} Rule
 * @typedef {{rules: number, counts: Counts, added_loads: number, commands: number, max_staleness: number}} Totals
 * @typedef {{key: string, db: number, rate: number, hit_ratio: number, rule: ?string, guard: ?string}} HotKey
 * @typedef {{saves_loads: number, renewal_saves_loads: ?number, toml: string}} Suggestion
 * @typedef {{
 *   pattern: string, db: number, behaviour: string, advice: string, reads: number, misses: number, loads: number,
 *   duplicate_loads: number, most_loaders: number, load_seconds: ?number, database_seconds: number,
 *   ttl_seconds: ?[number, number], rule: ?string, suggestion: ?Suggestion,
 * }} Pattern
 * @typedef {{key: string, db: number, seconds_ago: number, loads: number, load_seconds: number}} Stampede
 * @typedef {{node: string, port: number}} Route
 * @typedef {{
 *   version: string, config_hash: string, listen: string, upstream: string, server_fault: ?string, uptime: number,
 *   draining: boolean, connections: number, hits: number, misses: number, held_reads: number,
 *   bytes_to_server: number, bytes_to_client: number, live: Totals, dry_run: Totals, rules: Rule[], routes: Route[],
 *   hot: HotKey[], patterns: Pattern[], stampedes: Stampede[], warnings: string[], reads_rules_from_file: boolean,
 * }} Status
 */

const TIMEOUT_MS = 3000;

/** @returns {Promise<Status | undefined>} */
export function fetchStatus() {
  return fetch("status", { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => (response.ok ? response.json() : undefined))
    .catch(() => undefined);
}

/**
 * Adds up counts. A name without a label, such as `holds`, stands for all of its labels.
 * @param {{counts: Counts}} owner
 * @param {string[]} names
 */
export function sum({ counts }, ...names) {
  return Object.entries(counts)
    .filter(([name]) => names.includes(name) || names.includes(name.split(".")[0]))
    .reduce((total, [, count]) => total + count, 0);
}
