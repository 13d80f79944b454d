// Builds elements. Data only ever becomes text nodes, never markup.

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, unknown>} attributes Functions listen for the event of that name.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, /** @type {EventListener} */ (value));
    else if (name === "style") element.style.cssText = String(value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child} child @returns {(Node | string)[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return child == null || child === false ? [] : [child instanceof Node ? child : String(child)];
}

/** Replaces an element's content if it differs, and keeps the keyboard's place. @param {HTMLElement} element @param {Child[]} children */
export function show(element, ...children) {
  const fresh = h("div", {}, children);
  if (fresh.innerHTML === element.innerHTML) return;
  const stops = () => [...element.querySelectorAll("a, button")];
  const focused = stops().findIndex((stop) => stop === document.activeElement);
  element.replaceChildren(...fresh.childNodes);
  /** @type {HTMLElement | undefined} */ (stops()[focused])?.focus({ preventScroll: true });
}

/** @param {string} status */
export const badge = (status) => h("span", { class: `badge ${status}` }, status);

/** @param {string} title @param {Child} advice */
export const empty = (title, advice) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice));

/** @param {string} title @param {string} text */
export const problem = (title, text) => h("div", { class: "problem" }, h("strong", {}, title), h("pre", {}, text));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string[]} heads Those that start with `#` are of numbers. @param {HTMLElement} body */
export function table(heads, body) {
  const head = heads.map((text) =>
    h("th", { scope: "col", class: text.startsWith("#") && "number" }, text.replace("#", "")),
  );
  return h("div", { class: "card scroll" }, h("table", {}, h("thead", {}, h("tr", {}, head)), body));
}

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} number @param {string} [warning] The class for a number above zero. */
export const numberCell = (number, warning) =>
  h("td", { class: `number ${number ? (warning ?? "") : "quiet"}` }, count(number));

/** @param {unknown} value */
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** A number of seconds, which the API may have kept as exact text. @param {unknown} value */
export const secondsOf = (value) => Number(text(value));

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {Run} run */
export const took = (run) =>
  duration(((run.ended ? Date.parse(run.ended) : Date.now()) - Date.parse(run.started)) / 1000);

/** In the browser's zone. @param {string} iso */
export const time = (iso) => h("time", { datetime: iso, title: iso }, new Date(iso).toLocaleString("sv"));
