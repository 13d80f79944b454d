// The workflow and each flow as a diagram, with the run's counts, and a panel for the chosen block.

import { call, pathOf, query } from "./api.js";
import { badge, count, counted, duration, h, secondsOf, show } from "./dom.js";

const FORKS = ["if", "exclusive", "inclusive"];

/** @typedef {{flow: string | null, part: Part}} Choice */
/** @typedef {{run: Run | null, name: string | null, report?: Flow, chosen: Choice | null, choose: (choice: Choice) => void}} Scene */

/** @param {Scene} scene @param {Part | undefined} part */
const countsOf = (scene, part) => scene.report?.blocks.find((block) => block.block === part?.id);

/** @param {Scene} scene @param {Part} part */
function box(scene, part) {
  const counts = countsOf(scene, part);
  const busy = scene.report?.blocks.reduce((sum, block) => sum + secondsOf(block.busy_seconds), 0) ?? 0;
  const share = counts && busy ? Math.round((100 * secondsOf(counts.busy_seconds)) / busy) : 0;
  const task = part.kind === "run" ? scene.run?.flows.findLast((flow) => flow.name === part.summary) : undefined;
  const stopped = scene.report?.stopped_by === part.id;
  const classes = [
    "box",
    FORKS.includes(part.kind) && "fork",
    counts?.rows === 0 && "idle",
    stopped && (scene.report?.status === "succeeded" ? "exited" : "stopped"),
  ];
  return h(
    "button",
    {
      class: classes.filter(Boolean).join(" "),
      "aria-pressed": String(scene.chosen?.flow === scene.name && scene.chosen.part.id === part.id),
      click: () => scene.choose({ flow: scene.name, part }),
    },
    h(
      "span",
      { class: "line" },
      h("strong", {}, part.label),
      counts && h("span", { class: "rows" }, count(counts.rows)),
      task && badge(task.status),
    ),
    part.summary && h("code", {}, part.summary),
    !!counts?.error_rows && h("span", { class: "bad" }, counted(counts.error_rows, "error row")),
    !!counts?.warnings && h("span", { class: "warn" }, counted(counts.warnings, "warning")),
    stopped && h("span", { class: "stop" }, "Stopped the flow"),
    counts &&
      h("span", { class: "share", title: `${share}% of the flow's time` }, h("span", { style: `width: ${share}%` })),
  );
}

/** The records that took a branch. An empty one gets those that the other did not. @param {Scene} scene @param {Part} part @param {Branch} branch */
function rowsOf(scene, part, branch) {
  const [all, own] = [countsOf(scene, part), countsOf(scene, branch.parts[0])];
  const others = part.branches.reduce((sum, other) => sum + (countsOf(scene, other.parts[0])?.rows ?? 0), 0);
  return own?.rows ?? (all && Math.max(0, all.rows - all.error_rows - others));
}

/** @param {Scene} scene @param {Part[]} parts @returns {Child} */
function chain(scene, parts) {
  return parts.map((part) => {
    const taken =
      scene.name === null ? scene.run?.branches.find((gateway) => gateway.step === part.id)?.branches : undefined;
    const column = (/** @type {Branch} */ branch, /** @type {number} */ at) => {
      const rows = rowsOf(scene, part, branch);
      const isTaken = taken ? taken.includes(at) : rows ? true : undefined;
      const state = isTaken ? "taken" : isTaken === false || rows === 0 ? "idle" : "";
      return h(
        "div",
        { class: `chain branch ${state}` },
        h(
          "span",
          { class: "tag" },
          branch.label,
          rows !== undefined && ` · ${count(rows)}`,
          taken && isTaken && " · taken",
        ),
        chain(scene, branch.parts),
      );
    };
    return [
      box(scene, part),
      part.branches.length > 0 &&
        h("div", { class: FORKS.includes(part.kind) ? "branches" : "body" }, part.branches.map(column)),
    ];
  });
}

/** @param {News} news @param {Choice} choice @returns {Promise<Child>} */
async function details({ app, run }, { flow, part }) {
  const counts = run?.flows.findLast((report) => report.name === flow)?.blocks.find((block) => block.block === part.id);
  const about = (/** @type {string} */ what, level = "") =>
    `${pathOf(app.name, run?.run)}/${what}${query({ flow, block: part.label, level, limit: "5" })}`;
  /** @type {[{rows: ErrorRow[]} | undefined, {entries: Entry[]} | undefined]} */
  const [errors, warnings] = [
    counts?.error_rows ? await call(about("errors")) : undefined,
    counts?.warnings ? await call(about("log", "warning")) : undefined,
  ];
  const list = (/** @type {string} */ title, /** @type {(ErrorRow | Entry)[]} */ items) => [
    h("h3", {}, title),
    h(
      "ul",
      {},
      items.map((item) => h("li", {}, h("span", { class: "quiet" }, `Record ${item.record}: `), item.message)),
    ),
  ];
  return [
    h("h2", {}, part.label),
    h(
      "p",
      { class: "quiet" },
      part.kind,
      flow ? ` block in ${flow}` : " step",
      counts && ` · ${counted(counts.rows, "record")} · ${duration(secondsOf(counts.busy_seconds))} busy`,
    ),
    part.description && h("p", {}, part.description),
    part.settings && [h("h3", {}, "Settings"), h("pre", {}, part.settings)],
    counts && errors && list(counted(counts.error_rows, "error row"), errors.rows),
    counts && warnings && list(counted(counts.warnings, "warning"), warnings.entries),
  ];
}

/** @returns {View<News>} */
export function diagramTab() {
  const [charts, panel] = [
    h("div", { class: "charts" }),
    h("aside", { class: "card", "aria-label": "The chosen block" }),
  ];
  /** @type {Choice | null} */
  let chosen = null;
  /** @type {News} */
  let latest;
  const choose = (/** @type {Choice} */ choice) => {
    chosen = choice;
    update(latest);
  };
  /** @param {News} news */
  async function update(news) {
    const { app, run } = (latest = news);
    const chart = (/** @type {string} */ title, /** @type {string | null} */ name, /** @type {Part[]} */ parts) => {
      const report = run?.flows.findLast((flow) => flow.name === name);
      const heading = h(
        "h2",
        {},
        title,
        " ",
        report && badge(report.status),
        report?.exited && h("span", { class: "quiet" }, " by an exit"),
      );
      return (
        parts.length > 0 &&
        h(
          "section",
          { class: "card scroll" },
          heading,
          h("div", { class: "chain" }, chain({ run, name, report, chosen, choose }, parts)),
        )
      );
    };
    const { workflow = [], on_failure = [], flows = [] } = app.outline ?? {};
    const isPlain = workflow.length === 1 && workflow[0].kind === "run";
    show(
      charts,
      !isPlain && chart("Workflow", null, workflow),
      flows.map((flow) => chart(`Flow ${flow.label}`, flow.label, flow.parts)),
      chart("On failure", null, on_failure),
    );
    show(
      panel,
      chosen
        ? await details(news, chosen)
        : h(
            "p",
            { class: "quiet" },
            "Choose a block to see its settings, errors and warnings. The bar under each block is its share of the flow's time.",
          ),
    );
  }
  return { element: h("div", { class: "split" }, charts, panel), update };
}
