// Chooses the page by the address, and keeps it up to date.

import { Refused } from "./api.js";
import { appPage } from "./app.js";
import { appsPage } from "./apps.js";
import { empty, h, messageOf } from "./dom.js";

const page = /** @type {HTMLElement} */ (document.getElementById("page"));
const trouble = /** @type {HTMLElement} */ (document.getElementById("trouble"));
/** @type {View | null} */
let view = null;

function signIn() {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    sessionStorage.setItem("token", token.value.trim());
    route();
  };
  const wrong = sessionStorage.getItem("token") && h("p", { class: "bad" }, "That is not the service's token.");
  page.replaceChildren(
    h(
      "form",
      { class: "card sign-in", submit },
      h("h1", {}, "Sign in"),
      h("p", { class: "quiet" }, "Open the link that the service printed when it started, or enter its token."),
      h("label", {}, "Token", token),
      wrong,
      h("button", { class: "primary" }, "Sign in"),
    ),
  );
  token.focus();
}

/** @param {View} mine */
async function keepFresh(mine) {
  for (let isFirst = true; view === mine; isFirst = false) {
    try {
      if (isFirst || !document.hidden) await mine.update();
      trouble.textContent = "";
    } catch (error) {
      if (view !== mine) return;
      if (error instanceof Refused && error.status === 401) return signIn();
      if (error instanceof Refused && error.status === 404) {
        return page.replaceChildren(
          empty("Not found", [`${messageOf(error)}. `, h("a", { href: "#/" }, "See all apps")]),
        );
      }
      trouble.textContent = error instanceof Refused ? error.message : "The service does not answer. Trying again…";
    }
    if (view === mine && !mine.element.isConnected) {
      const wasOnTab = document.activeElement?.closest(".tabs");
      page.replaceChildren(mine.element);
      if (wasOnTab) /** @type {HTMLElement | null} */ (page.querySelector("[aria-current]"))?.focus();
    }
    await new Promise((wake) => setTimeout(wake, 1000));
  }
}

/** Takes the token from the link that the service prints, and leaves it out of the address and its history. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", "#/");
}

function route() {
  takeToken();
  const [, app, run, tab] = location.hash.split("/");
  document.title = app ? `${decodeURIComponent(app)} · Weir` : "Weir";
  view = app ? appPage(decodeURIComponent(app), Number(run) || null, tab || "diagram") : appsPage();
  keepFresh(view);
}

addEventListener("hashchange", route);
route();
