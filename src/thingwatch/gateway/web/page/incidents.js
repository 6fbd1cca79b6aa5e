// Incidents: the list, and what can be done with one.

import { ruleWords } from "./allow.js";
import { change, get, getPage, getSeldom, getText, save } from "./api.js";
import {
  Action, Asking, FINDINGS, advice, choice, deviceLink, empty, evidenceList, filters, h, heading, offsetIn, pager, searchBox, verdictChoice,
} from "./parts.js";
import { counted, joined } from "./words.js";

const PAGE = 50;
const STATES = {
  "": ["Any state", {}],
  unreviewed: ["To review", { reviewed: "false", expected: "false" }],
  open: ["Open", { open: "true", expected: "false" }],
  closed: ["Closed", { open: "false" }],
  expected: ["Expected", { expected: "true" }],
};

const isStanding = (incident) => !incident.expected && (incident.open || !incident.reviewed);
export const tone = (incident) => (isStanding(incident) ? incident.verdict : "settled");
export const headline = (incident, words) => [deviceLink(incident.device, incident.name ?? incident.subject), ` ${words}`];

function stateOf({ expected, open, reviewed }) {
  if (expected) return "expected";
  return `${open ? "open" : "closed"}, ${reviewed ? "reviewed" : "to review"}`;
}

async function coverOf(incident) {
  const { rules, others } = await get(`incidents/${incident.id}/expected`);
  return [
    h("p", {}, `This silences only the following${incident.verdict === "suspicious" ? ", unless it turns malicious" : ""}:`),
    h("ul", {}, rules.map((rule) => h("li", {}, ruleWords({ ...rule, device: rule.address, peer: rule.peer_name ?? rule.peer })))),
    h("p", {}, others.length ? `It also covers ${counted(others.length, "other incident")}:` : "It covers no other incident."),
    h("ul", {}, others.map((other) => h("li", {}, headline(other, `${other.label}, incident ${other.id}`)))),
  ];
}

function actions(incident) {
  const path = `incidents/${incident.id}`;
  if (incident.expected) return h(Action, { act: () => change("DELETE", `${path}/expected`) }, "Alert again");
  return [
    h(Action, { act: () => change(incident.reviewed ? "DELETE" : "PUT", `${path}/reviewed`) }, incident.reviewed ? "Undo the review" : "Mark as reviewed"),
    h(Asking, {
      label: "Mark as expected", confirm: "Silence it", preview: () => coverOf(incident),
      field: { placeholder: "Why is it harmless? (optional)", "aria-label": "Note", maxLength: 500 },
      act: (note) => change("PUT", `${path}/expected`, { note }),
    }),
  ];
}

// Under its device's own heading, an incident needs neither the device's name nor the advice.
export function incidentPart(incident, standsAlone = false) {
  const title = standsAlone ? headline(incident, incident.title[0].toLowerCase() + incident.title.slice(1)) : incident.title;
  return h(`article.${standsAlone ? "card.finding" : "part"}.${tone(incident)}`, { key: incident.id },
    h("header.row", {}, h("span.tag", {}, incident.verdict), h("h3", {}, title)),
    evidenceList(incident.evidence),
    standsAlone && isStanding(incident) && advice(incident.advice),
    h("footer.row", {},
      h("span.soft.wide", {}, h("b", {}, stateOf(incident)), " · ", h("bdi", {}, joined(incident.label, `incident ${incident.id}`, incident.note))),
      actions(incident)));
}

export async function incidents({ query }) {
  const { search, verdict, label, state } = query;
  const [{ items, total }, labels] = await Promise.all([
    getPage("incidents", { search, verdict, label, ...STATES[state]?.[1], limit: PAGE, offset: offsetIn(query) }),
    getSeldom("behaviours"),
  ]);
  const waiting = items.filter((each) => !each.reviewed && !each.expected);
  const reviewAll = () => change("PUT", waiting.map(({ id }) => `incidents/${id}/reviewed`));
  return [
    heading(counted(total, "incident"), h("span.wide", {}),
      waiting.length > 1 && h(Action, { act: reviewAll }, `Mark these ${waiting.length} as reviewed`),
      h(Action, { act: async () => save(await getText("labels"), "labels.toml") }, "Export the expected ones as labels")),
    filters(
      searchBox(query, "Device, peer or port"), verdictChoice(query, FINDINGS),
      choice(query, "label", "Behaviour", { "": "Any behaviour", ...Object.fromEntries(Object.keys(labels).map((each) => [each, each])) }),
      choice(query, "state", "State", Object.fromEntries(Object.entries(STATES).map(([key, [text]]) => [key, text])))),
    h("div", {}, items.length ? items.map((each) => incidentPart(each, true)) : empty("No incident to show.")),
    pager(query, PAGE, total),
  ];
}
