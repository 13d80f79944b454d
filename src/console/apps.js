// Every app, with its status, next run and trend.

import { call } from "./api.js";
import { linkTo, startRun } from "./app.js";
import { badge, counted, duration, empty, h, secondsOf, show, table, time } from "./dom.js";

/** @type {Record<string, string>} */
const TRIGGERS = { request: "On request", watch: "When files arrive", endless: "Endless", schedule: "On schedule" };

/** @param {App} app */
function trend(app) {
  const longest = Math.max(0.001, ...app.recent.map((run) => secondsOf(run.seconds) || 0));
  const bar = (/** @type {Brief} */ run) => {
    const seconds = secondsOf(run.seconds) || 0;
    const title = `Run ${run.run}: ${run.status}, ${counted(run.source_rows, "row")}, ${duration(seconds)}`;
    const style = `height: ${run.seconds === null ? 100 : Math.round(25 + (75 * seconds) / longest)}%`;
    return h("a", {
      href: linkTo(app.name, run.run),
      class: run.status,
      title,
      "aria-label": title,
      tabindex: -1,
      style,
    });
  };
  return h("div", { class: "trend" }, [...app.recent].reverse().map(bar));
}

/** @param {App} app */
function row(app) {
  const [last] = app.recent;
  return h(
    "tr",
    {},
    h(
      "td",
      {},
      h("a", { class: "name", href: linkTo(app.name) }, app.name),
      h("div", { class: "quiet" }, app.description),
    ),
    h(
      "td",
      {},
      app.loaded && badge(app.running ? "running" : app.queued ? "queued" : (last?.status ?? "new")),
      " ",
      (app.mistakes || app.refusal) && badge(app.mistakes ? "mistakes" : "refused"),
    ),
    h(
      "td",
      {},
      last
        ? [
            time(last.started),
            h(
              "div",
              { class: "quiet" },
              counted(last.source_rows, "row"),
              last.error_rows > 0 && h("span", { class: "bad" }, ` · ${counted(last.error_rows, "error row")}`),
            ),
          ]
        : h("span", { class: "quiet" }, "Never"),
    ),
    h("td", {}, app.next_run ? time(app.next_run) : h("span", { class: "quiet" }, app.loaded && TRIGGERS[app.trigger])),
    h("td", {}, trend(app)),
    h(
      "td",
      { class: "number" },
      h(
        "button",
        { disabled: app.running || !app.loaded, "aria-label": `Run ${app.name}`, click: () => startRun(app.name) },
        "Run…",
      ),
    ),
  );
}

/** @returns {View} */
export function appsPage() {
  const element = h("div");
  return {
    element,
    async update() {
      /** @type {{apps: App[]}} */
      const { apps } = await call("apps");
      const none = empty(
        "No app yet",
        "Put an app file in the service's folder; `weir init` writes one. It shows here within a second.",
      );
      show(
        element,
        h("h1", {}, "Apps"),
        apps.length
          ? table(["App", "Status", "Last run", "Next run", "Recent runs", ""], h("tbody", {}, apps.map(row)))
          : none,
      );
    },
  };
}
