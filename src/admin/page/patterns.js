// Key patterns, and the rules that are suggested for them.

import { element, figure, tag } from "./dom.js";
import { duration, short } from "./format.js";

/** @import { Pattern, Status } from "./status.js" */

/** What to do with the suggestions, or that there are none. @param {Status} status */
export function howToUse({ patterns, reads_rules_from_file }) {
  if (patterns.some(({ suggestion }) => suggestion)) {
    const where = reads_rules_from_file
      ? "Add a copied rule to the --config file, which keepwarm rereads by itself."
      : "Save a copied rule as keepwarm.toml, and restart with --config keepwarm.toml and without --hot.";
    return `${where} It starts as a dry run, which only predicts its effect.`;
  }
  if (patterns.some(({ rule }) => rule !== null)) return "No further rule would help so far.";
  return patterns.some(({ loads }) => loads >= 3) ? "So far, keepwarm would not help here." : "";
}

/** @param {NonNullable<Pattern["suggestion"]>} suggestion */
const saving = ({ saves_loads, renewal_saves_loads }) =>
  `The rule would have saved ${short(saves_loads)} loads`
  + (renewal_saves_loads === null ? "." : `, and renewal ${short(renewal_saves_loads)} more.`);

/** @param {Pattern} pattern */
function verdict({ rule, suggestion }) {
  if (suggestion) return tag("rule suggested", "green");
  return rule === null ? tag("no rule", "faint") : tag("has a rule", "warm");
}

/** @param {Pattern} pattern */
function figures(pattern) {
  const { database_seconds, load_seconds, ttl_seconds, duplicate_loads } = pattern;
  const ttl = ttl_seconds ? [...new Set(ttl_seconds.map(duration))].join(" – ") : "–";
  return [
    figure("db time", duration(database_seconds), database_seconds ? "" : "faint", "The time that all loads took"),
    figure("reads", short(pattern.reads)),
    figure("misses", short(pattern.misses)),
    figure("loads", short(pattern.loads), "", "Misses that were followed by a write"),
    figure("duplicates", short(duplicate_loads), duplicate_loads ? "red" : "", "Loads of a key already being loaded"),
    figure("most at once", short(pattern.most_loaders), "", "The most loads of one key at one time"),
    figure("load time", load_seconds === null ? "–" : duration(load_seconds), "", "From a miss to its write"),
    figure("TTL", ttl, "", "As the application writes it"),
  ];
}

/** @param {Pattern} pattern */
export function patternItem(pattern) {
  const { suggestion, db } = pattern;
  const advice = suggestion
    ? element("details", {},
      element("summary", {}, `${pattern.advice} ${saving(suggestion)}`),
      element("pre", {}, suggestion.toml))
    : element("small", {}, pattern.advice);
  // Plain HTTP from another host has no clipboard.
  const button = suggestion && navigator.clipboard ? element("button", { value: suggestion.toml }, "Copy rule") : "";
  return element("li", {},
    element("div", {}, element("code", { class: "clip" }, pattern.pattern), verdict(pattern), db ? ` db ${db}` : ""),
    element("dl", {}, ...figures(pattern)),
    element("div", { class: "advice" }, advice, button));
}

/** @param {Event} click */
export async function copyRule({ target }) {
  if (!(target instanceof HTMLButtonElement)) return;
  target.textContent = await navigator.clipboard.writeText(target.value).then(() => "Copied", () => "Not allowed");
}
