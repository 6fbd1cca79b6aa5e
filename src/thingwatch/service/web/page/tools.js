// Building elements, asking the API, and wording numbers.

// Children that are strings become text nodes: nothing from the network is ever read as markup.
export function h(shape, attributes, ...children) {
  const [tag, ...classes] = shape.split(".");
  const element = Object.assign(document.createElement(tag), attributes);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export async function api(path, options) {
  const response = await fetch(`/api/${path}`, options);
  if (response.status === 401) location.reload();
  const body = await response.json();
  if (!response.ok) throw new Error(typeof body.detail === "string" ? body.detail : response.statusText);
  return body;
}

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const when = (time) =>
  new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export function size(bytes) {
  const [unit, length] = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, least]) => bytes >= least) ?? [];
  return unit ? `${(bytes / length).toFixed(1)} ${unit}` : `${bytes} bytes`;
}
