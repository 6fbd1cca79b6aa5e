// Traffic by the hour, with a lane for each incident.

import { headline, tone } from "./incidents.js";
import { empty, h } from "./parts.js";
import { counted, size, when } from "./words.js";

const HOUR = 3600e3, TICKS = 3, MOST_LANES = 12, BAR_WIDTH = 0.85;

export function timeline(hours, incidents) {
  if (!hours.length) return empty("No traffic is on record.");
  const start = Date.parse(hours[0].start), length = Date.parse(hours.at(-1).start) + HOUR - start;
  const bar = (shape, from, to, title, height = 1) => {
    const [left, right] = [from, to].map((time) => Math.min(1, Math.max(0, (time - start) / length)));
    return h(shape, { title, style: { left: `${left * 100}%`, width: `${(right - left) * 100}%`, height: `${height * 100}%` } });
  };
  const most = Math.max(1, ...hours.map((hour) => hour.flows));
  const bars = hours.map((hour) => {
    const hint = `${when(hour.start)}: ${counted(hour.flows, "flow")}, ${size(hour.sent)} sent, ${size(hour.received)} received`;
    return bar("i", Date.parse(hour.start), Date.parse(hour.start) + BAR_WIDTH * HOUR, hint, Math.sqrt(hour.flows / most));
  });
  const lanes = incidents.filter((incident) => Date.parse(incident.last_seen) >= start).slice(0, MOST_LANES).map((incident) => [
    h("div.lane", {}, headline(incident, incident.role === "target" ? `${incident.label} against it` : incident.label)),
    h("div.track", {}, bar(`i.${tone(incident)}`, Date.parse(incident.first_seen), Date.parse(incident.last_seen), incident.evidence[0].summary)),
  ]);
  const ticks = Array.from({ length: TICKS }, (_, at) => h("span", {}, when(start + (length * at) / (TICKS - 1))));
  return h("div.card.timeline", {},
    h("div.soft", { title: "Heights follow the square root" }, `Flows an hour, up to ${most.toLocaleString()}`), h("div.track.bars", {}, bars),
    lanes, h("div.ticks.soft", {}, ticks));
}
