// One app: its heading, one of its runs, and the tabs.

import { call, pathOf } from "./api.js";
import { diagramTab } from "./diagram.js";
import { badge, count, empty, h, messageOf, problem, show, text, time, took } from "./dom.js";
import { errorsTab } from "./errors.js";
import { historyTab, remark } from "./history.js";
import { logTab } from "./log.js";
import { valuesTab } from "./values.js";

/** @type {Record<string, [string, (link: (run: number, tab: string) => string) => View<News>]>} */
const TABS = {
  diagram: ["Diagram", diagramTab],
  log: ["Log", logTab],
  errors: ["Error rows", errorsTab],
  values: ["Outputs", valuesTab],
  history: ["History", historyTab],
};

/** @param {string} app @param {number | null} [run] */
export const linkTo = (app, run, tab = "diagram") => `#/${encodeURIComponent(app)}/${run ?? "latest"}/${tab}`;

/** Asks for params, starts a run, and goes to it. @param {string} name */
export async function startRun(name) {
  /** @type {App} */
  const { params = [] } = await call(pathOf(name));
  const inputs = params.map((param) =>
    h("input", {
      name: param.name,
      required: param.required,
      type: param.secret ? "password" : "text",
      value: param.default === null ? "" : text(param.default),
    }),
  );
  const [dry, trouble] = [h("input", { type: "checkbox" }), h("div", { role: "alert" })];
  const submit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const changed = inputs
      .filter((input) => input.value !== input.defaultValue)
      .map((input) => [input.name, input.value]);
    try {
      /** @type {{run: number}} */
      const { run } = await call(`${pathOf(name)}/runs`, { params: Object.fromEntries(changed), dry_run: dry.checked });
      dialog.close();
      location.hash = linkTo(name, run);
    } catch (error) {
      show(trouble, problem("It did not start", messageOf(error)));
    }
  };
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": `Run ${name}`, close: () => dialog.remove() },
    h(
      "form",
      { submit },
      h("h2", {}, `Run ${name}`),
      inputs.map((input) => h("label", {}, input.name, input)),
      h("label", { class: "check" }, dry, "Dry run: publish nothing"),
      trouble,
      h(
        "div",
        { class: "actions" },
        h("button", { type: "button", click: () => dialog.close() }, "Close"),
        h("button", { class: "primary" }, "Start"),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Run} run */
function figures(run) {
  /** @type {[string, (flow: Flow) => number, string?][]} */
  const kinds = [
    ["Source rows", (flow) => flow.source_rows],
    ["Target rows", (flow) => flow.target_rows],
    ["Error rows", (flow) => flow.error_rows, "bad"],
    ["Dropped rows", (flow) => flow.dropped_rows, "warn"],
    ["Warnings", (flow) => flow.warnings, "warn"],
  ];
  const figure = (/** @type {Child} */ name, /** @type {Child} */ value, tone = "") =>
    h("div", {}, h("dt", {}, name), h("dd", { class: tone }, value));
  return h(
    "dl",
    { class: "card figures" },
    figure([`Run ${run.run} `, remark(run)], badge(run.status)),
    figure(["Started ", time(run.started)], took(run)),
    kinds.map(([name, of, tone]) => {
      const total = run.flows.reduce((sum, flow) => sum + of(flow), 0);
      return figure(name, count(total), total ? tone : "");
    }),
  );
}

/** @param {string} name @param {number | null} number The run, or else the latest. @param {string} tab @returns {View} */
export function appPage(name, number, tab) {
  const [head, body] = [h("div"), h("div")];
  /** @type {{run?: number, view: View<News>} | undefined} */
  let shown;
  return {
    element: h("div", {}, head, body),
    async update() {
      /** @type {App} */
      const app = await call(pathOf(name));
      const wanted = number ?? app.recent[0]?.run;
      /** @type {Run | null} */
      const run = wanted ? await call(pathOf(name, wanted)) : null;
      const live = app.recent.find((recent) => recent.status === "running");
      const cancel = () =>
        call(`${pathOf(name, live?.run)}/cancel`, {}).catch((error) =>
          head.append(problem("It was not canceled", messageOf(error))),
        );
      if (shown?.run !== wanted || !shown)
        shown = { run: wanted, view: (TABS[tab] ?? TABS.diagram)[1]((to, toTab) => linkTo(name, to, toTab)) };
      const hasContent = app.loaded && (run || !TABS[tab] || tab === "diagram");
      if (hasContent) await shown.view.update({ app, run });
      show(
        head,
        h(
          "div",
          { class: "title" },
          h(
            "div",
            {},
            h("h1", {}, h("a", { class: "quiet", href: "#/" }, "Apps"), " / ", name),
            h(
              "p",
              { class: "quiet" },
              app.description,
              app.next_run && [app.description ? " · " : "", "Next run: ", time(app.next_run)],
            ),
          ),
          live
            ? h("button", { class: "danger", click: cancel }, `Cancel run ${live.run}`)
            : h("button", { class: "primary", disabled: !app.loaded, click: () => startRun(name) }, "Run…"),
        ),
        app.queued && h("p", {}, badge("queued"), " It is due, and starts when other runs leave room."),
        app.mistakes &&
          problem(
            app.loaded ? "The file has mistakes, so the version before it stays in use" : "The file has mistakes",
            app.mistakes,
          ),
        app.refusal && problem("The last start was refused", app.refusal),
        run && figures(run),
        run?.error && problem(`Run ${run.run} ${run.status}`, run.error),
        app.loaded &&
          h(
            "nav",
            { class: "tabs" },
            Object.entries(TABS).map(([key, [title]]) =>
              h("a", { href: linkTo(name, number, key), "aria-current": key === tab && "page" }, title),
            ),
          ),
      );
      if (!hasContent) show(body, app.loaded && empty("No run yet", "Start one with Run."));
      else if (!body.contains(shown.view.element)) body.replaceChildren(shown.view.element);
    },
  };
}
