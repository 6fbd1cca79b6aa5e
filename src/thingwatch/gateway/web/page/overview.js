// Which devices need attention, and what to do about each.

import { get, getPage, getSeldom } from "./api.js";
import { incidentPart } from "./incidents.js";
import { FINDINGS, advice, deviceLink, h, identity, section, tag, tile, warning } from "./parts.js";
import { timeline } from "./timeline.js";
import { counted, sum, when } from "./words.js";

const MOST_DEVICES = 10;
const TIMELINE_LAG = 10; // milliseconds for each device, since it sums them all

function troubles({ receivers, dropped }) {
  const lines = receivers.filter(({ error, lost }) => error || lost).map(({ name, waiting, lost, error }) =>
    `${name}: ${counted(waiting, "alert")} waiting, ${lost} lost${error ? ` (${error})` : ""}.`);
  return dropped ? [...lines, `The kernel dropped ${counted(dropped, "packet")}, which went unexamined.`] : lines;
}

const deviceCard = ({ device, incidents, steps }) =>
  h(`div.card.finding.${device.verdict}`, { key: device.id },
    h("header.row", {}, h("h2", {}, deviceLink(device.id, device.name ?? device.address)), tag(device.verdict), identity(device, device.address)),
    advice(steps),
    h("div", {}, incidents.map((incident) => incidentPart(incident))));

async function withIncidents(device) {
  const [incidents, steps] = await Promise.all([`incidents?device=${device.id}&standing=true`, `devices/${device.id}/advice`].map(get));
  return { device, incidents, steps };
}

export async function overview({ status }) {
  const known = sum(status.verdicts), troubled = known - status.verdicts.clean;
  const [{ items }, hours] = await Promise.all([getPage("devices", { limit: MOST_DEVICES }), getSeldom("timeline", known * TIMELINE_LAG)]);
  const devices = await Promise.all(items.filter((device) => FINDINGS.includes(device.verdict)).map(withIncidents));
  const quiet = known ? "No device needs attention" : "Nothing has been watched yet";
  return [
    h("h1", {}, troubled ? `${counted(troubled, "device")} ${troubled === 1 ? "needs" : "need"} attention` : quiet),
    h("div.soft", {}, known
      ? [`Of ${counted(known, "device")}, ${status.devices.learning.toLocaleString()} still being learned.`,
         status.traffic_time && ` Traffic up to ${when(status.traffic_time)}.`]
      : "Start thingwatch watch with the same --state folder."),
    troubles(status).map(warning),
    h("div.counts", {}, Object.entries(status.verdicts).map(([verdict, count]) =>
      tile(count, `${verdict} ${count === 1 ? "device" : "devices"}`, verdict, `#/devices?verdict=${verdict}`))),
    h("div", {}, devices.map(deviceCard)),
    troubled > devices.length && h("a", { href: "#/devices" }, `And ${counted(troubled - devices.length, "more device")}`),
    section("Timeline", timeline(hours, devices.flatMap(({ incidents }) => incidents))),
  ];
}
