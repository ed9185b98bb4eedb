// The console's addresses. They lie in the fragment, so they work behind any path prefix and can be shared.

/** `#/streams/quotes/schema?key=ELM` gives `{path: ["streams", "quotes", "schema"], query}`. */
export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const parts = path.split("/").filter(Boolean).map(decoded);
  const isDocs = !location.hash && location.pathname.endsWith("/docs");
  return { path: isDocs ? ["api"] : parts, query: new URLSearchParams(query) };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const href = (...path) => `#/${path.map(encodeURIComponent).join("/")}`;

const remembered = new Map();
let timer;

/** Keeps a choice in the address, without a step in the history. Browsers allow only so many of these a second. */
export function remember(name, values) {
  remembered.set(name, values);
  timer ??= setTimeout(writeAddress, 350, location.hash);
}

function writeAddress(hash) {
  const { path, query } = currentRoute();
  for (const [name, values] of remembered) {
    query.delete(name);
    for (const value of values) query.append(name, value);
  }
  if (hash === location.hash) history.replaceState(null, "", `${href(...path)}${String(query) && "?"}${query}`);
  forget();
}

function forget() {
  clearTimeout(timer);
  timer = null;
  remembered.clear();
}

addEventListener("hashchange", forget);
