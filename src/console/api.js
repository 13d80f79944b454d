// Calls to the service.

export class Refused extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Reads JSON, and keeps as text any number that a float would change. @param {string} text */
export function parseExactly(text) {
  return JSON.parse(text, (_, value, context) => {
    const source = context?.source;
    const wouldChange =
      typeof value === "number" && source && source.replace(/\.0$/, "") !== String(value) && !/e/i.test(source);
    return wouldChange && JSON.rawJSON ? JSON.rawJSON(source) : value;
  });
}

/** @template T @param {string} path @param {object} [body] Makes it a POST. @returns {Promise<T>} */
export async function call(path, body) {
  const token = sessionStorage.getItem("token");
  // No header can hold such a token, and the browser's own error would look like a service that is down.
  if (token && /[^ -~]/.test(token)) throw new Refused(401, "that is not the service's token");
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(token ? { authorization: `Bearer ${token}` } : {}) },
    body: body && JSON.stringify(body),
  });
  const text = await response.text();
  if (!response.ok) throw new Refused(response.status, text.startsWith("{") ? JSON.parse(text).error : text);
  return /** @type {T} */ (parseExactly(text));
}

/** @param {string} app @param {number} [run] */
export function pathOf(app, run) {
  return `apps/${encodeURIComponent(app)}${run ? `/runs/${run}` : ""}`;
}

/** A query string of the values that are set. @param {Record<string, string | null | undefined>} values */
export function query(values) {
  return `?${new URLSearchParams(Object.entries(values).flatMap(([name, value]) => (value ? [[name, value]] : [])))}`;
}
