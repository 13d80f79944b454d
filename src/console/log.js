// A run's batch log, a page at a time, so that a million entries cost no more than a hundred.

import { call, pathOf, query } from "./api.js";
import { badge, empty, h, problem, show, table, time } from "./dom.js";

/** @param {Part[]} parts @returns {string[]} */
const labelsOf = (parts) =>
  parts.flatMap((part) => [part.label, ...part.branches.flatMap((branch) => labelsOf(branch.parts))]);

/** @param {Entry} entry */
const row = (entry) =>
  h(
    "tr",
    {},
    h("td", { class: "quiet tight" }, time(entry.time)),
    h("td", { class: "tight" }, badge(entry.level)),
    h(
      "td",
      { class: "tight" },
      entry.flow ?? "workflow",
      entry.block && h("span", { class: "quiet" }, ` / ${entry.block}`),
    ),
    h("td", { class: "number tight" }, entry.record),
    h("td", { class: "message" }, entry.message),
  );

/** @returns {View<News>} */
export function logTab() {
  const [level, flow, block] = [h("select"), h("select"), h("select")];
  const [contains, list] = [h("input", { type: "search", placeholder: "Text in the message" }), h("div")];
  /** The cursor of each page turned so far. @type {(string | null)[]} */
  const pages = [null];
  /** @type {News} */
  let latest;
  let [asked, settled] = ["", ""];
  const refilter = () => (pages.splice(1), update(latest));
  /** @param {News} news */
  async function update(news) {
    if (!latest) {
      const flows = news.app.outline?.flows ?? [];
      const choices = [
        ["info", "warning", "error"],
        flows.map((each) => each.label),
        [...new Set(flows.flatMap((each) => labelsOf(each.parts)))],
      ];
      [level, flow, block].forEach((select, at) =>
        select.append(new Option("All", ""), ...choices[at].map((name) => new Option(name))),
      );
    }
    latest = news;
    const filter = { level: level.value, flow: flow.value, block: block.value, contains: contains.value };
    const path =
      (asked = `${pathOf(news.app.name, news.run?.run)}/log${query({ ...filter, after: pages.at(-1), limit: "200" })}`);
    if (path === settled) return;
    /** @type {Page & {entries: Entry[], trimmed: boolean}} */
    const page = await call(path);
    if (path !== asked) return;
    settled = news.run?.status !== "running" || page.more ? path : "";
    const turn = (/** @type {string} */ text, /** @type {boolean} */ can, /** @type {() => void} */ move) =>
      h("button", { disabled: !can, "data-next": page.next, click: () => (move(), update(latest)) }, text);
    show(
      list,
      page.damage?.map((text) => problem("A part of the log is damaged", text)),
      page.trimmed && h("p", { class: "quiet" }, "Entries older than the app's `keep` setting have been removed."),
      page.entries.length
        ? table(["Time", "Level", "Place", "#Record", "Message"], h("tbody", {}, page.entries.map(row)))
        : empty(
            "No entries",
            Object.values(filter).some(Boolean)
              ? "None matches these filters."
              : page.trimmed
                ? "The run has logged nothing since."
                : "The run has logged nothing yet.",
          ),
      (page.more || pages.length > 1) &&
        h(
          "div",
          { class: "actions" },
          turn("Earlier", pages.length > 1, () => pages.pop()),
          turn("Later", page.more, () => pages.push(page.next)),
        ),
    );
  }
  const filters = h(
    "div",
    { class: "filters", role: "search", input: refilter },
    h("label", {}, "Level", level),
    h("label", {}, "Flow", flow),
    h("label", {}, "Block", block),
    h("label", { class: "wide" }, "Contains", contains),
  );
  return { element: h("div", {}, filters, list), update };
}
