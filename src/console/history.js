// An app's runs.

import { call, pathOf, query } from "./api.js";
import { badge, h, numberCell, show, table, time, took } from "./dom.js";

/** @param {Run} run */
export const remark = (run) =>
  [run.dry_run && "dry run", run.replays && `replays run ${run.replays}`, run.resumes && `resumes run ${run.resumes}`]
    .filter(Boolean)
    .map((text) => `(${text})`)
    .join(" ");

/** @param {(run: number, tab: string) => string} link @returns {View<News>} */
export function historyTab(link) {
  const element = h("div");
  /** The cursor of each page turned so far. @type {(string | null)[]} */
  const pages = [null];
  const row = (/** @type {Run} */ run) => {
    const total = (/** @type {(flow: Flow) => number} */ of) => run.flows.reduce((sum, flow) => sum + of(flow), 0);
    return h(
      "tr",
      {},
      h("td", { class: "tight" }, h("a", { class: "name", href: link(run.run, "diagram") }, `Run ${run.run}`)),
      h("td", {}, badge(run.status)),
      h("td", {}, time(run.started)),
      h("td", { class: "number" }, took(run)),
      numberCell(total((flow) => flow.source_rows)),
      numberCell(total((flow) => flow.target_rows)),
      numberCell(
        total((flow) => flow.error_rows),
        "bad",
      ),
      h("td", { class: "quiet" }, remark(run), " ", run.error),
    );
  };
  /** @param {News} news */
  async function update(news) {
    /** @type {Page & {runs: Run[]}} */
    const page = await call(`${pathOf(news.app.name)}/runs${query({ after: pages.at(-1), limit: "25" })}`);
    const turn = (/** @type {string} */ text, /** @type {boolean} */ can, /** @type {() => void} */ move) =>
      h("button", { disabled: !can, "data-next": page.next, click: () => (move(), update(news)) }, text);
    show(
      element,
      table(
        ["Run", "Status", "Started", "#Took", "#Source rows", "#Target rows", "#Error rows", ""],
        h("tbody", {}, page.runs.map(row)),
      ),
      h(
        "div",
        { class: "actions" },
        turn("Newer", pages.length > 1, () => pages.pop()),
        turn("Older", page.more, () => pages.push(page.next)),
      ),
    );
  }
  return { element, update };
}
