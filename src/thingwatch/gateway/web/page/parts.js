// The pieces that views are made of.

import { api, counted, h, size, when } from "./tools.js";

const HOUR = 3600e3, TICKS = 5, MOST_LANES = 12;
const DEEDS = {
  c2: "keeps calling a server", scan: "is scanning", flood: "is flooding", "brute-force": "is guessing passwords",
  beacon: "beacons to a new peer", "new-service": "has a new service", volume: "sends far more than usual",
};
const SUFFERINGS = { scan: "is being scanned", flood: "is being flooded", "brute-force": "is under password guessing" };
const PHASES = {
  off: "off", learning: "learning", ready: "learned", varied: "volume only: too many peers", paused: "paused: malicious",
};

export const tag = (verdict) => h(`span.tag.${verdict}`, {}, verdict);
export const empty = (text) => h("p.card.soft", {}, text);
export const evidenceList = (evidence) => h("ul", {}, evidence.map((item) => h("li", {}, item.summary)));
const title = (incident) => (incident.role === "source" ? DEEDS : SUFFERINGS)[incident.label] ?? incident.label;
const tone = (incident) => (incident.expected ? "settled" : incident.verdict);
const deviceLink = (id, name) => h("a", { href: `#/devices/${id}` }, h("bdi", {}, name));
const headline = (incident) => [deviceLink(incident.device, incident.name ?? incident.subject), ` ${title(incident)}`];

export function phase(device) {
  const bar = device.baseline === "learning" && h("progress", { value: device.learned, title: `${Math.floor(device.learned * 100)}%` });
  return h("span.tight", {}, PHASES[device.baseline], bar);
}

export function table(headings, rows) {
  const line = (cell, cells) => h("tr", {}, cells.map((content) => h(cell, {}, content)));
  return h("section.card", {}, h("table", {}, line("th", headings), rows.map((cells) => line("td", cells))));
}

export function deviceTable(devices) {
  if (!devices.length) return empty("No device to show.");
  return table(
    ["Device", "Verdict", "Address", "MAC", "Baseline", "Last seen"],
    devices.map((device) => [
      deviceLink(device.id, device.name ?? device.address), tag(device.verdict), h("span.address", {}, device.address),
      h("span.address.soft", {}, device.mac ?? "–"), phase(device), h("span.tight", {}, when(device.last_seen)),
    ]),
  );
}

export function incidentCard(incident) {
  const problem = h("span.problem", { role: "alert" });
  const mark = (options) =>
    api(`incidents/${incident.id}/expected`, options).then(
      () => dispatchEvent(new Event("marked")),
      (error) => problem.replaceChildren(error.message),
    );
  const ask = () => {
    const note = h("input", { placeholder: "Why is it harmless? (optional)", ariaLabel: "Note", maxLength: 500 });
    const onsubmit = (event) => {
      event.preventDefault();
      mark({ method: "PUT", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ note: note.value }) });
    };
    const cancel = h("button", { type: "button", onclick: () => { form.remove(); action.hidden = false; } }, "Cancel");
    const form = h("form.row", { onsubmit }, note, h("button.primary", {}, "Silence for this device"), cancel);
    action.hidden = true;
    card.append(form);
    note.focus();
  };
  const action = incident.expected
    ? h("button.end", { onclick: () => mark({ method: "DELETE" }) }, "Alert again")
    : h("button.end", { onclick: ask }, "Mark as expected");
  const state = incident.expected ? "expected" : incident.open ? "open" : "closed";
  const card = h(`article.card.finding.${incident.open ? tone(incident) : "settled"}`, {},
    h("header.row", {},
      tag(incident.verdict), h("h3", {}, headline(incident)),
      incident.name && h("span.address.soft", {}, incident.subject), action),
    evidenceList(incident.evidence),
    h("div.soft", {}, `Incident ${incident.id} · ${state} · ${when(incident.first_seen)} to ${when(incident.last_seen)}`,
      incident.note && [" · ", h("bdi", {}, incident.note)]),
    problem);
  return card;
}

export function timeline(hours, incidents) {
  if (!hours.length) return empty("No traffic yet.");
  const start = Date.parse(hours[0].start), length = Date.parse(hours.at(-1).start) + HOUR - start;
  const bar = (shape, from, to, hint, height = 1) => {
    const [left, right] = [from, to].map((time) => Math.min(1, Math.max(0, (time - start) / length)));
    const element = h(shape, { title: hint });
    Object.assign(element.style, { left: `${left * 100}%`, width: `${(right - left) * 100}%`, height: `${height * 100}%` });
    return element;
  };
  const most = Math.max(1, ...hours.map((hour) => hour.flows));
  const bars = hours.map((hour) => {
    const hint = `${when(hour.start)}: ${counted(hour.flows, "flow")}, ${size(hour.sent)} sent, ${size(hour.received)} received`;
    return bar("i", Date.parse(hour.start), Date.parse(hour.start) + 0.85 * HOUR, hint, Math.sqrt(hour.flows / most));
  });
  const lanes = incidents.filter((incident) => Date.parse(incident.last_seen) >= start).slice(0, MOST_LANES).map((incident) => [
    h("div", {}, headline(incident)),
    h("div.track", {}, bar(`i.${tone(incident)}`, Date.parse(incident.first_seen), Date.parse(incident.last_seen), incident.evidence[0].summary)),
  ]);
  const ticks = Array.from({ length: TICKS }, (_, at) => h("span", {}, when(start + (length * at) / (TICKS - 1))));
  return h("section.card.timeline", {},
    h("div.soft", { title: "Heights follow the square root" }, `Flows an hour, up to ${most.toLocaleString()}`), h("div.track.bars", {}, bars),
    lanes, h("div", {}), h("div.ticks.soft", {}, ticks));
}
