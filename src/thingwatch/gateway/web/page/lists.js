// The blocklist that thingwatch writes, and the indicator lists that it reads.

import { getSeldom } from "./api.js";
import { empty, h, heading, section, table } from "./parts.js";
import { age, sum, when } from "./words.js";

const OLD_MILLISECONDS = 7 * 86400e3;

function listRow({ name, path, indicators, left_out, updated }) {
  const isOld = !updated || Date.now() - Date.parse(updated) > OLD_MILLISECONDS;
  return [
    path, h("bdi", {}, name),
    [h(isOld ? "span.tag.suspicious" : "span", {}, updated ? age(updated) : "never fetched"), updated && h("div.soft", {}, when(updated))],
    [sum(indicators).toLocaleString(), h("div.soft", {}, Object.entries(indicators).map(([kind, count]) => `${kind} ${count.toLocaleString()}`).join(", "))],
    left_out.map((why) => h("div.soft", {}, h("bdi", {}, why))),
  ];
}

export async function lists() {
  const intel = await getSeldom("intel");
  return [
    heading("Lists"),
    section("Indicator lists and feeds",
      intel.length ? table(["List", "Updated", "Indicators", "Left out"], intel.map(listRow)) : empty("The settings that serve was given name no list or feed."),
      h("p.soft", {}, "Feeds are fetched only by ", h("code", {}, "thingwatch intel update"), ".")),
  ];
}
