// Shows the view that the address names, and keeps it fresh.

import { api, h } from "./tools.js";
import * as views from "./views.js";

const REFRESH_MILLISECONDS = 5000;
const main = document.querySelector("main"), pulse = document.querySelector("#pulse");
let latest = 0;

// What the operator is typing, selecting or uploading is left alone.
const isBusy = (view) =>
  view === views.scan || main.querySelector("form, input:focus") || main.querySelector("[type=search]")?.value || String(getSelection());

async function show(isRefresh) {
  const [, name = "", number] = location.hash.split("/");
  const view = views[name] ?? views.overview, turn = isRefresh ? latest : ++latest;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  try {
    const status = await api("status");
    pulse.className = status.watching ? "clean" : "suspicious";
    pulse.textContent = status.watching ? `Watching ${status.source === "-" ? "a pipe" : status.source}` : "Not watching";
    const content = h("div", {}, await view(status, number ? Number(number) : undefined));
    if (turn === latest && !(isRefresh && (isBusy(view) || content.isEqualNode(main.firstChild)))) main.replaceChildren(content);
  } catch (error) {
    pulse.className = "malicious";
    pulse.textContent = error instanceof TypeError ? "Cannot reach thingwatch" : error.message;
    if (!isRefresh && turn === latest) main.replaceChildren(h("p.card.problem", {}, error.message));
  }
}

addEventListener("hashchange", () => show(false).then(() => scrollTo(0, 0)));
addEventListener("marked", () => show(false));
setInterval(() => document.hidden || show(true), REFRESH_MILLISECONDS);
show(false);
