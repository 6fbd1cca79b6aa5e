// One function a view. Each returns what goes into <main>.

import { deviceTable, empty, evidenceList, incidentCard, phase, table, tag, timeline } from "./parts.js";
import { api, counted, download, h, size, when } from "./tools.js";

const PAGE = 100, ON_OVERVIEW = 20, MOST_DEVICES = 500;
const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);
const tile = (count, text, tone) => h(`div.card${tone && count ? `.${tone}` : ""}`, {}, h("b", {}, count.toLocaleString()), text);

export async function overview(status) {
  const [all, hours] = await Promise.all([api(`incidents?limit=${ON_OVERVIEW}`), api("timeline")]);
  const open = sum(status.open_incidents), devices = sum(status.devices);
  const standing = all.filter((incident) => incident.open && !incident.expected);
  const troubles = status.receivers.filter((receiver) => receiver.error || receiver.lost).map((receiver) =>
    `${receiver.name}: ${counted(receiver.waiting, "alert")} waiting, ${receiver.lost} lost${receiver.error ? ` (${receiver.error})` : ""}.`);
  if (status.dropped) troubles.push(`The kernel dropped ${counted(status.dropped, "packet")}, which went unexamined.`);
  return [
    h("h1", {}, open ? counted(open, "open incident") : devices ? "No open incident" : "Nothing has been watched yet"),
    h("div.soft", {}, status.traffic_time ? `Traffic up to ${when(status.traffic_time)}` : !devices && "Start thingwatch watch with the same --state folder."),
    troubles.map((text) => h("p.card.finding.suspicious", {}, text)),
    h("div.counts", {},
      Object.entries(status.open_incidents).map(([verdict, count]) => tile(count, verdict, verdict)),
      tile(devices, "devices"), tile(status.devices.learning, "still being learned")),
    h("h2", {}, "Timeline"), timeline(hours, all),
    open && [h("h2", {}, "Open incidents"), standing.map(incidentCard)],
    open > standing.length && h("a", { href: "#/incidents" }, "All incidents"),
  ];
}

export async function incidents(_, page = 0) {
  const found = await api(`incidents?limit=${PAGE + 1}&offset=${page * PAGE}`);
  return [
    h("div.row.heading", {}, h("h1", {}, "Incidents"), h("button.end", { onclick: () => download("labels", "labels.toml") }, "Export the expected ones as labels")),
    found.length ? found.slice(0, PAGE).map(incidentCard) : empty("No incident has been recorded."),
    found.length > PAGE && h("a", { href: `#/incidents/${page + 1}` }, "Older incidents"),
  ];
}

export async function devices(_, id) {
  if (id !== undefined) return device(id);
  const all = await api("devices"), list = h("div", {});
  const show = (words) => {
    const found = all.filter((each) => [each.name, each.mac, ...each.addresses].join(" ").toLowerCase().includes(words));
    list.replaceChildren(deviceTable(found.slice(0, MOST_DEVICES)), found.length > MOST_DEVICES ? "Search to see the others." : "");
  };
  show("");
  const search = h("input.end", { type: "search", placeholder: "Name, address or MAC", ariaLabel: "Search", oninput: () => show(search.value.toLowerCase()) });
  return [h("div.row.heading", {}, h("h1", {}, counted(all.length, "device")), search), list];
}

async function device(id) {
  const [it, usual, found, hours] = await Promise.all(
    [`devices/${id}`, `devices/${id}/baseline`, `incidents?device=${id}`, `timeline?device=${id}`].map((path) => api(path)));
  const chips = (items) => (items.length ? h("div.chips", {}, items.map((item) => h("bdi.address", {}, item))) : "–");
  const facts = (pairs) => h("section.card", {}, h("dl", {}, Object.entries(pairs).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)])));
  return [
    h("div.row.heading", {}, h("h1", {}, h("bdi", {}, it.name ?? it.address)), tag(it.verdict)),
    facts({ Addresses: chips(it.addresses), MAC: chips(it.mac ? [it.mac] : []), Seen: `${when(it.first_seen)} to ${when(it.last_seen)}`, Baseline: phase(it) }),
    h("h2", {}, "Timeline"), timeline(hours, found),
    found.length && [h("h2", {}, "Incidents"), found.map(incidentCard)],
    it.baseline !== "off" && [
      h("h2", {}, "What is usual for it"),
      facts({ Peers: chips(usual.peers), Uses: chips(usual.uses), Serves: chips(usual.serves), "Peak upload": `${size(usual.peak_upload)} in an hour` }),
    ],
  ];
}

export function scan() {
  const result = h("div", { ariaLive: "polite" });
  const onchange = async ({ target }) => {
    const [file] = target.files;
    if (!file) return;
    result.replaceChildren(empty(`Scanning ${file.name}…`));
    try {
      result.replaceChildren(scanned(file.name, await api(`scans?name=${encodeURIComponent(file.name)}`, { method: "POST", body: file })));
    } catch (error) {
      result.replaceChildren(h("p.card.problem", {}, `${file.name} was not scanned: ${error.message}`));
    }
    target.value = "";
  };
  return [
    h("h1", {}, "Scan a file"),
    h("div.soft", {}, "A capture, a Zeek or Suricata log, a firmware image or program, or a file that a served model takes. It is judged by itself, and not kept."),
    h("label.card.drop", {}, "Drop a file here, or click to choose one", h("input", { type: "file", onchange })),
    result,
  ];
}

function scanned(name, { verdicts, summary }) {
  const skipped = Object.entries(summary.skipped).map(([reason, count]) => `Skipped ${count.toLocaleString()}: ${reason}.`);
  const hidden = sum(summary.verdicts) - verdicts.length;
  return h("div", {},
    h("h2", {}, h("bdi", {}, name)),
    h("div.counts.heading", {}, Object.entries(summary.verdicts).map(([verdict, count]) => tile(count, verdict, verdict))),
    table(["Subject", "Verdict", "Label", "Evidence"], verdicts.map((each) =>
      [h("span.address", {}, each.subject), tag(each.verdict), h("span.tight", {}, each.label), evidenceList(each.evidence)])),
    h("p.soft", {}, [`Read ${summary.read.toLocaleString()}.`, ...skipped, ...summary.notes, hidden ? `${counted(hidden, "verdict")} not listed.` : ""].join(" ")));
}
