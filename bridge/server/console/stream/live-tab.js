// A stream's grid, with its controls, and below it the chart and values of the chosen row.

import { chart, seriesOf } from "../chart/chart.js";
import { columnPicker } from "../grid/column-picker.js";
import { fieldsOf, keyOf } from "../shared/definitions.js";
import { element, h, render } from "../shared/dom.js";
import { count, counted } from "../shared/format.js";
import { Grid } from "../grid/grid.js";
import { icon } from "../shared/icons.js";
import { choice, command, empty, notice, state } from "../shared/parts.js";
import { record } from "./record.js";
import { currentRoute, href, remember } from "../shared/routes.js";

const FEW_ROWS = 10;
const STATES = {
  connecting: ["Connecting"],
  live: ["Live", "good"],
  stale: ["Stale", "warn"],
  disconnected: ["Reconnecting", "bad"],
  refused: ["Unavailable", "bad"],
};

export function liveTab(definition, signal) {
  const fields = fieldsOf(definition);
  const { query } = currentRoute();
  const [isTail, isHistory] = [definition.contract === "stream", definition.contract === "history"];
  const node = element(h("div.live", { onkeydown: closeOnEscape }));
  let columns = query.getAll("column");
  let search = definition.key.length ? (query.get("search") ?? "") : "";
  let isEveryPoint = isHistory && query.has("points");
  let [chosen, chosenKey, isUntouched] = [null, null, true];

  const grid = new Grid(definition, { changed: draw, choose, isChosen: (row) => identity(row) === chosen }, signal);
  const picker = columnPicker(fields, () => columns, showColumns, signal);
  const plotted = seriesOf(definition).length > 0 ? chart(definition, signal) : null;
  const values = record(definition, close, signal);

  function identity(row) {
    if (isTail) return JSON.stringify(row);
    return isEveryPoint ? JSON.stringify([keyOf(definition, row), row[definition.time]]) : keyOf(definition, row);
  }

  function choose(row) {
    if (!isTail) chooseKey(keyOf(definition, row));
    if (isTail || isEveryPoint) values.hold(row);
    chosen = identity(row);
    grid.draw();
  }

  function closeOnEscape({ key, target }) {
    if (key === "Escape" && target.closest(".grid, .chosen")) close();
  }

  function close() {
    [chosen, chosenKey, isUntouched] = [null, null, false];
    remember("key", []);
    grid.node.focus();
    grid.draw();
  }

  function chooseKey(key) {
    chosen = chosenKey = key;
    remember("key", [key]);
    plotted?.show(key);
    values.follow(key);
  }

  function showColumns(names) {
    columns = names;
    remember("column", names);
    // A name that the stream lacks is asked for all the same, so that the bridge says what is wrong with it.
    const unknown = names.filter((name) => !fields.some((field) => field.name === name));
    const shown = names.length ? fields.filter((field) => names.includes(field.name)) : fields;
    grid.showColumns(shown, [...(isHistory ? [definition.time] : []), ...unknown]);
  }

  function showRows() {
    remember("search", search ? [search] : []);
    remember("points", isEveryPoint ? ["all"] : []);
    grid.showRows({
      ...(isTail && { reverse: true }),
      ...(isHistory && { latest: !isEveryPoint }),
      ...(search && { prefix: search }),
    });
  }

  function showPoints(isAll) {
    isEveryPoint = isAll;
    if (chosenKey !== null) chooseKey(chosenKey);
    showRows();
  }

  function toolbar() {
    const field = fields.find((one) => one.name === definition.key[0]);
    const isText = ["string", "uuid", "enum"].includes(field?.kind);
    const box = {
      type: "search",
      value: search,
      "aria-label": "Search keys",
      "aria-keyshortcuts": "/",
      placeholder: `${field?.name} ${isText ? "starts with" : "equals"}…`,
      spellcheck: "false",
      oninput: ({ target }) => ((search = target.value), showRows()),
      onkeydown: ({ key }) => ["Enter", "ArrowDown"].includes(key) && (grid.node.focus(), grid.moveTo(0)),
    };
    return h(
      "header",
      field && h("label.search", icon("search"), h("input", box), h("kbd", "/")),
      isHistory &&
        choice(
          "Rows",
          [
            [false, "Latest"],
            [true, "All points"],
          ],
          isEveryPoint,
          showPoints,
        ),
      picker.node,
      h(
        "div.extent",
        h("span.muted", extent()),
        h("span", { role: "status", "aria-label": "State of the grid" }, state(...STATES[grid.view.state])),
      ),
    );
  }

  function extent() {
    const { size, snipped } = grid.view;
    if (size === null) return "";
    const [first, last] = grid.visible;
    const part = last - first + 1 < size ? `${count(first + 1)}–${count(last + 1)} of ` : "";
    return `${part}${counted(size, "row")}${snipped ? " kept" : ""}${isTail ? ", newest first" : ""}`;
  }

  function trouble({ state: now, detail, error }) {
    const showAll = () => (showColumns([]), picker.draw());
    return [
      now === "stale" && notice("warn", "These rows may be out of date.", detail),
      now === "refused" && notice("bad", "These rows cannot be followed now.", detail),
      error &&
        h(
          "div.beside",
          notice("bad", "", error),
          columns.length > 0 && h("button", { onclick: showAll }, "Show all columns"),
        ),
    ];
  }

  function nothing() {
    if (search) return empty("search", "No key matches", h("p", "The search tells capitals from small letters."));
    if (definition.source)
      return empty(
        "history",
        "No rows yet",
        h("p", `They are worked out from ${definition.source} as its rows arrive.`),
      );
    return empty(
      "upload",
      "No rows yet",
      h(
        "p",
        "They show here as they arrive. ",
        h("a", { href: `${href("publish")}?${new URLSearchParams({ stream: definition.name })}` }, "Drop a file"),
        ", or run:",
      ),
      command("publish", "FILE.csv", "--stream", definition.name),
    );
  }

  function draw() {
    const { view } = grid;
    if (isUntouched && view.isCurrent && view.rows.length) {
      isUntouched = false;
      // A long table gets the whole page, unless there is a history to show.
      if (chosen === null && !isTail && (isHistory || view.size <= FEW_ROWS)) grid.chooseFirst();
    }
    const isEmpty = view.size === 0 && view.isCurrent && view.state === "live";
    render(
      node,
      h(
        "section.card.table",
        { key: "table", class: `is-${view.state}` },
        toolbar(),
        trouble(view),
        grid.node,
        isEmpty && nothing(),
      ),
      chosen !== null && h("div.chosen", { class: `is-${view.state}` }, plotted?.node, values.node),
    );
  }

  showColumns(columns);
  showRows();
  if (query.has("key") && !isTail) chooseKey(query.get("key"));
  draw();
  return node;
}
