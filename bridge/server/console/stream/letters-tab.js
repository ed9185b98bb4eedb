// A stream's dead letters, a page at a time, and their replay.

import { request, streamPath } from "../shared/api.js";
import { element, h, render } from "../shared/dom.js";
import { count, counted } from "../shared/format.js";
import { icon } from "../shared/icons.js";
import { card, command, empty, notice, table } from "../shared/parts.js";

const PAGE = 50;
const MAX_BYTES = 2000;

export function lettersTab({ name }, signal) {
  const node = element(h("div.stack"));
  const path = streamPath(name, "dead-letters");
  let [cursors, page, outcome, isBusy] = [[null], null, null, false];

  async function act(action) {
    if (isBusy) return;
    [isBusy, outcome] = [true, null];
    draw();
    try {
      await action();
      page = await request(path, { query: { limit: PAGE, cursor: cursors.at(-1) }, signal });
    } catch (error) {
      outcome = [outcome, notice("bad", "", error.message)];
    }
    isBusy = false;
    draw();
  }

  async function replay() {
    let [replayed, remaining, cursor] = [0, 0, null];
    cursors = [null];
    do {
      const done = await request(`${path}/replay`, { method: "POST", query: { cursor }, timeout: 0 });
      [replayed, remaining, cursor] = [replayed + done.replayed, remaining + done.remaining, done.next];
      const rest = remaining ? `${count(remaining)} ${remaining === 1 ? "stays" : "stay"}, for the reasons below` : "";
      outcome = notice(remaining ? "warn" : "good", `Replayed ${counted(replayed, "letter")}.`, rest);
      draw();
    } while (cursor);
  }

  async function discard(which) {
    let [discarded, cursor] = [0, null];
    if (which.all) cursors = [null];
    do {
      const done = await request(path, { method: "DELETE", query: { ...which, cursor }, timeout: 0 });
      [discarded, cursor] = [discarded + done.discarded, done.next];
      outcome = notice("good", `Discarded ${counted(discarded, "letter")}.`);
    } while (cursor);
  }

  function discarder(label, what, which) {
    const onclick = () => isBusy || (confirm(`Discard ${what}? This cannot be undone.`) && act(() => discard(which)));
    return h("button", { key: label, "aria-disabled": isBusy, onclick }, label);
  }

  function draw() {
    const button = (label, action, props) =>
      h("button", { key: label, "aria-disabled": isBusy, onclick: () => act(action), ...props }, label);
    const hasLetters = page?.letters.length > 0 || cursors.length > 1 || Boolean(page?.next);
    const actions = [
      cursors.length > 1 && button("Previous", () => cursors.pop()),
      page?.next && button("Next", () => cursors.push(page.next)),
      button("Refresh", () => {}),
      hasLetters && discarder("Discard all", `all dead letters of ${name}`, { all: true }),
      hasLetters &&
        h("button.primary", { "aria-disabled": isBusy, onclick: () => act(replay) }, icon("replay"), "Replay all"),
    ];
    const advice =
      "Mend the cause, such as with a new version of the stream, then replay. A row that passes lands exactly once.";
    const rows = page?.letters.map((one) =>
      row(one, discarder("Discard", `the letter from ${one.origin}`, { id: one.id })),
    );
    const body = hasLetters
      ? [
          h("p.muted.padded", advice),
          table("Dead letters", ["Set aside", "Origin", "Reason", "Input", "Controls"], rows),
        ]
      : page &&
        empty(
          "check",
          "No dead letters",
          h("p", "Input that cannot be stored is kept here with the reason. To list it in a terminal:"),
          command("dead-letters", name),
        );
    render(node, outcome, card("Dead letters", actions, body));
  }

  act(() => {});
  return node;
}

function row(letter, control) {
  const raw = atob(letter.original);
  const start = new TextDecoder().decode(Uint8Array.from(raw.slice(0, MAX_BYTES), (one) => one.charCodeAt(0)));
  const why = letter.emitter ? `From the emitter ${letter.emitter}` : letter.as_json === null && "Not a row";
  return h(
    "tr",
    { key: letter.id },
    h("td.muted.whole", `${letter.time.slice(0, 19).replace("T", " ")} UTC`),
    h("td", letter.origin),
    h("td", letter.reason, why && h("div.muted", `${why}, so a replay leaves it alone.`)),
    h("td", h("pre.input", start, (raw.length > MAX_BYTES || letter.truncated) && "…")),
    h("td.actions", control),
  );
}
