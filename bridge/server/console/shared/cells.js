// How a value is shown. Its digits and letters are the bridge's own, never reformatted.

import { h } from "./dom.js";
import { text } from "./format.js";

const MAX_CHARACTERS = 200;

export function shown(value, field, limit = MAX_CHARACTERS) {
  if (value === undefined) return null;
  if (value === null) return h("span.null", "null");
  const whole = text(value);
  const parts = field.kind.includes("timestamp") && whole.match(/^(.*)(T)([\d:]*)(.*)$/);
  if (parts) return [parts[1], h("span.faint.between", parts[2]), parts[3], h("span.faint", parts[4])];
  return whole.length > limit ? `${whole.slice(0, limit)}…` : whole;
}

/** Which way a number has moved. Anything else has only changed, and a row's time does so with every event. */
export function direction(before, after, field) {
  if (field.role === "time") return "later";
  const step = field.isNumber && before !== null && after !== null ? Number(after) - Number(before) : 0;
  return step > 0 ? "up" : step < 0 ? "down" : "changed";
}
