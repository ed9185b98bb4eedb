// Requests to the bridge that served this page.

import { authorization } from "./credentials.js";

export const ROOT = new URL("../..", import.meta.url);
const PATIENCE_MS = 60_000;

/** `status` is 0 if no answer came. */
export class Problem extends Error {
  constructor(detail, status = 0) {
    super(detail);
    this.status = status;
  }
}

export const streamPath = (name, rest) => `v1/streams/${encodeURIComponent(name)}/${rest}`;

/** A list repeats its parameter, and an empty value leaves it out. */
export function urlOf(path, query = {}) {
  const url = new URL(path, ROOT);
  for (const [name, given] of Object.entries(query)) {
    for (const value of [given].flat()) if ((value ?? "") !== "") url.searchParams.append(name, value);
  }
  return url;
}

export function send(path, { query, headers, ...options } = {}) {
  // X-Requested-With keeps the browser's own password dialog away.
  const own = { "X-Requested-With": "kbridge", ...(authorization() && { Authorization: authorization() }) };
  return fetch(urlOf(path, query), { cache: "no-store", headers: { ...own, ...headers }, ...options });
}

/** The answer's JSON. Throws a Problem. */
export async function request(path, { signal, timeout = PATIENCE_MS, parse = JSON.parse, ...options } = {}) {
  const limit = AbortSignal.any([signal, timeout && AbortSignal.timeout(timeout)].filter(Boolean));
  let response, body;
  try {
    response = await send(path, { ...options, signal: limit });
    body = await response.text();
  } catch {
    throw new Problem("the bridge does not answer");
  }
  if (response.ok) return parse(body);
  const isOurs = response.headers.get("content-type")?.includes("problem+json");
  if (response.status === 413 && !isOurs)
    throw new Problem("a proxy refuses a request of this size; raise its limit, or use `kbridge publish`", 413);
  throw new Problem(isOurs ? JSON.parse(body).detail : `the answer was HTTP ${response.status}`, response.status);
}
