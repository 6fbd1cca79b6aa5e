// Building elements, asking the API, and wording numbers.

// Children that are strings become text nodes: nothing from the network is ever read as markup.
export function h(shape, attributes, ...children) {
  const [tag, ...classes] = shape.split(".");
  const element = Object.assign(document.createElement(tag), attributes);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

// Signing in ends at "#key=". Unlike a cookie, what is stored here is for this port alone.
if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", "/");
}

async function ask(path, options) {
  const response = await fetch(`/api/${path}`, { ...options, headers: { ...options?.headers, "X-Page-Key": localStorage.getItem("key") } });
  if (response.status === 401) await fetch("/sign-out", { method: "POST" }).then(() => location.reload());
  if (response.ok) return response;
  const { detail } = await response.json();
  throw new Error(typeof detail === "string" ? detail : response.statusText);
}

export async function download(path, name) {
  const href = URL.createObjectURL(await (await ask(path)).blob());
  h("a", { href, download: name }).click();
}

export const api = async (path, options) => (await ask(path, options)).json();

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const when = (time) =>
  new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export function size(bytes) {
  const [unit, length] = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, least]) => bytes >= least) ?? [];
  return unit ? `${(bytes / length).toFixed(1)} ${unit}` : `${bytes} bytes`;
}
