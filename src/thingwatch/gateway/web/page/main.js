// Shows the view that the address names, and keeps it fresh. A view is a function that asks the
// server and returns elements. Preact changes only what differs, so focus, typing and scroll stay.

import { get } from "./api.js";
import { allow } from "./allow.js";
import { devices } from "./devices.js";
import { incidents } from "./incidents.js";
import { lists } from "./lists.js";
import { overview } from "./overview.js";
import { h, problem } from "./parts.js";
import { render } from "./preact.js";
import { scan } from "./scan.js";
import { when } from "./words.js";

const REFRESH_MILLISECONDS = 4000;
const VIEWS = new Map([
  ["", ["Overview", overview]], ["incidents", ["Incidents", incidents]], ["devices", ["Devices", devices]],
  ["allow", ["Allow rules", allow]], ["lists", ["Lists", lists]], ["scan", ["Scan a file", scan]],
]);
const scrolled = new Map(); // by entry of the browser's history
let shown = {}, latest = 0, timer;

function route() {
  const { pathname, searchParams } = new URL(location.hash.slice(1).replace(/^\/*/, "/"), location.origin);
  const [, name, id] = pathname.split("/");
  return { name: VIEWS.has(name) ? name : "", id: /^\d+$/.test(id) ? id : undefined, query: Object.fromEntries(searchParams) };
}

function pulse({ status, error }) {
  if (error) return ["malicious", "Not up to date"];
  return status.watching ? ["clean", `Watching ${status.source === "-" ? "a pipe" : status.source}`] : ["suspicious", "Not watching"];
}

function draw() {
  const [tone, words] = pulse(shown), { name, entry, content, error, time } = shown;
  const link = ([key, [title]]) => h("a", { href: `#/${key}`, "aria-current": key === name ? "page" : null }, title);
  render([
    h("header.top", {},
      h("a.brand", { href: "#/" }, h("img", { src: "/page/icon.svg", alt: "", width: 26, height: 26 }), "thingwatch"),
      h("nav", {}, [...VIEWS].map(link)),
      h(`span.pulse.${tone}`, { role: "status" }, words),
      h("form", { method: "post", action: "/sign-out" }, h("button.plain", {}, "Sign out"))),
    error && content && h("p.stale", { role: "alert" }, `${error}. This is how things stood at ${when(time)}.`),
    h("main", { key: entry, tabIndex: -1 }, content ?? problem(`This cannot be shown: ${error}.`)),
  ], document.body);
  document.title = `${VIEWS.get(name)[0]} · thingwatch`;
}

async function show() {
  clearTimeout(timer);
  if (!history.state) history.replaceState({ entry: Math.random() }, "");
  const turn = ++latest, { entry } = history.state, place = route(), isNew = entry !== shown.entry;
  let next;
  try {
    const status = await get("status");
    next = { status, content: await VIEWS.get(place.name)[1]({ ...place, status }), time: Date.now() };
  } catch ({ message }) {
    next = { ...(isNew ? {} : shown), error: message };
  }
  if (turn !== latest) return;
  const isFirst = !shown.entry;
  scrolled.set(shown.entry, scrollY);
  shown = { ...next, entry, name: place.name };
  draw();
  if (isNew && !isFirst) document.querySelector("main").focus({ preventScroll: true });
  if (isNew) scrollTo(0, scrolled.get(entry) ?? 0);
  timer = setTimeout(() => document.hidden || show(), REFRESH_MILLISECONDS);
}

history.scrollRestoration = "manual";
for (const event of ["popstate", "refresh", "visibilitychange"]) addEventListener(event, show);
show();
