// Round places for a chart's labels. Times are milliseconds since 1970, and labelled in UTC, as values are.

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const MONTH = 30.44 * DAY;
const times = (unit, ...counts) => counts.map((count) => count * unit);
const STEPS = [
  ...times(1, 1, 2, 5, 10, 20, 50, 100, 200, 500),
  ...[SECOND, MINUTE].flatMap((unit) => times(unit, 1, 2, 5, 10, 15, 30)),
  ...times(HOUR, 1, 2, 3, 6, 12),
  ...times(DAY, 1, 2, 7, 14),
];
const MONTHS = [1, 2, 3, 6, ...times(12, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 5000)];

export const SPANS = [
  ["1m", MINUTE],
  ["5m", 5 * MINUTE],
  ["1h", HOUR],
  ["1d", DAY],
  ["1M", 31 * DAY],
  ["1Y", 366 * DAY],
];

function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.min(50, Math.floor(high / step) - first + 1) }, (_, at) => (first + at) * step);
}

/** About `most` pairs of place and label. */
export function numberTicks(low, high, most) {
  const rough = (high - low) / most;
  const step = times(10 ** Math.floor(Math.log10(rough)), 1, 2, 5, 10).find((one) => one >= rough);
  const decimals = Math.max(0, -Math.floor(Math.log10(step)));
  const isExtreme = decimals > 8 || Math.max(-low, high) >= 1e12;
  const digits = Math.min(16, Math.max(0, Math.ceil(Math.log10(Math.max(-low, high) / step))));
  const label = (value) =>
    isExtreme
      ? value.toExponential(digits)
      : (value + 0).toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
  return multiples(low, high, step).map((value) => [value, label(value)]);
}

export function timeTicks(low, high, most, isDates) {
  const rough = Math.max((high - low) / most, isDates ? DAY : 0);
  const iso = (time) => new Date(time).toISOString();
  const step = STEPS.find((one) => one >= rough);
  if (step) {
    const clock = (time) => iso(time).slice(11, step < SECOND ? 23 : step < MINUTE ? 19 : 16);
    return multiples(low, high, step).map((time) => [
      time,
      time % DAY ? clock(time) : iso(time).slice(0, 10),
    ]);
  }
  const months = MONTHS.find((one) => one * MONTH >= rough) ?? MONTHS.at(-1);
  const monthOf = (time) => new Date(time).getUTCFullYear() * 12 + new Date(time).getUTCMonth();
  return multiples(monthOf(low), monthOf(high), months)
    .map((month) => new Date(0).setUTCFullYear(Math.floor(month / 12), month % 12))
    .filter((time) => time >= low)
    .map((time) => [time, iso(time).slice(0, months < 12 ? 7 : 4)]);
}
