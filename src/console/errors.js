// A run's error rows, which can be mended in place and replayed.

import { call, parseExactly, pathOf, query } from "./api.js";
import { badge, empty, h, messageOf, problem, show, text } from "./dom.js";

/** What a user typed, in the JSON type that the value had. @param {string} typed @param {unknown} before */
function mended(typed, before) {
  if (typed === "") return null;
  try {
    return before === null || typeof before === "string" ? typed : parseExactly(typed);
  } catch {
    return typed;
  }
}

/** @param {ErrorRow} row @param {(rows: object[]) => void} replay */
function card(row, replay) {
  const fields = Object.entries(row.fields ?? {});
  const editor = (/** @type {string} */ name, /** @type {string} */ value) =>
    h(
      "textarea",
      { name, rows: Math.min(4, value.split("\n").length), readonly: !row.replayable, spellcheck: "false" },
      value,
    );
  const inputs = fields.map(([name, value]) => editor(name, value === null ? "" : text(value)));
  const raw = fields.length === 0 && editor("text", row.unparsed ?? "");
  // A browser changes the line ends of a text, so an untouched one is told by what it was when it was made.
  const before = inputs.map((input) => input.value);
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const values = fields.map(([name, value], at) => [
      name,
      inputs[at].value === before[at] ? value : mended(inputs[at].value, value),
    ]);
    replay([{ ...row, fields: Object.fromEntries(values), unparsed: raw ? raw.value : row.unparsed }]);
  };
  return h(
    "form",
    { class: "card error-row", submit },
    h(
      "div",
      { class: "title" },
      h(
        "div",
        {},
        h("strong", {}, `Record ${row.record}`),
        h("span", { class: "quiet" }, ` · ${row.flow} / ${row.block}`),
        h("p", { class: "bad message" }, row.message),
      ),
      row.replayable
        ? h("button", {}, "Replay this row")
        : row.state !== "unpublished"
          ? badge(row.state)
          : h("span", { class: "quiet" }, "Not waiting: the next run reads this record again"),
    ),
    h(
      "div",
      { class: "fields" },
      (raw ? [raw] : inputs).map((input) => h("label", { class: raw && "whole" }, input.name, input)),
    ),
  );
}

/** @param {(run: number, tab: string) => string} link @returns {View<News>} */
export function errorsTab(link) {
  const [note, list, foot] = [h("div", { role: "status" }), h("div"), h("div", { class: "actions" })];
  /** What the list was made from. It is made again only if that changes, so that no edit is lost. */
  let madeFrom = "";
  /** @param {News} news @param {string | null} after */
  async function load({ app, run }, after) {
    const path = pathOf(app.name, run?.run);
    /** @type {Page & {rows: ErrorRow[]}} */
    const page = await call(`${path}/errors${query({ after, limit: "50" })}`);
    const replay = async (/** @type {object[] | undefined} */ rows, /** @type {HTMLElement | undefined} */ form) => {
      try {
        /** @type {Run} */
        let replayed = await call(`${path}/replay`, { rows });
        show(note, h("p", { class: "card notice" }, "Replaying…"));
        while ((replayed = await call(pathOf(app.name, replayed.run))).status === "running")
          await new Promise((wake) => setTimeout(wake, 200));
        const [taken, failed] = replayed.flows.reduce(
          ([all, bad], flow) => [all + flow.source_rows, bad + flow.error_rows],
          [0, 0],
        );
        /** @type {{rows: ErrorRow[]}} */
        const again = await call(`${pathOf(app.name, replayed.run)}/errors?limit=1`);
        const why = replayed.error ?? again.rows[0]?.message;
        const outcome = replayed.error
          ? "nothing was replayed"
          : `${taken - failed} went through, ${failed} failed again`;
        show(
          note,
          h(
            "p",
            { class: "card notice" },
            h("a", { href: link(replayed.run, "diagram") }, `Run ${replayed.run}`),
            `: ${outcome}. `,
            why && h("span", { class: "bad" }, why),
          ),
        );
        if (!form) await load({ app, run }, null);
        else if (!why) form.querySelector("button")?.replaceWith(badge("replayed"));
      } catch (error) {
        show(note, problem("The replay did not start", messageOf(error)));
      }
    };
    const cards = page.rows.map((row) => {
      /** @type {HTMLElement} */
      const form = card(row, (rows) => replay(rows, form));
      return form;
    });
    if (after === null)
      list.replaceChildren(
        ...(cards.length ? [] : [empty("No error rows", "No record of this run became an error row.")]),
      );
    list.append(...(page.damage ?? []).map((text) => problem("Some error rows cannot be read", text)), ...cards);
    foot.replaceChildren(
      ...(page.more ? [h("button", { click: () => load({ app, run }, page.next) }, "Show more")] : []),
      ...(page.rows.some((row) => row.replayable)
        ? [h("button", { click: () => replay(undefined, undefined) }, "Replay all as saved")]
        : []),
    );
  }
  return {
    element: h("div", {}, note, list, foot),
    async update(news) {
      const from = `${news.run?.status} ${Math.min(50, news.run?.flows.reduce((sum, flow) => sum + flow.error_rows, 0) ?? 0)}`;
      if (from !== madeFrom) await load(news, null);
      madeFrom = from;
    },
  };
}
