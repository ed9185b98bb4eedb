// A live table of any size. It asks for, and draws, only the rows and columns on screen.

import { direction, shown } from "../shared/cells.js";
import { Columns } from "./columns.js";
import { element, h, oncePerFrame, onResize, render } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { Scroller } from "./scroller.js";
import { View } from "../shared/view.js";

const [ROW, HEADER] = [30, 34];
const FLASH_MS = 700;
const SIDE_STEP = 120;
// Requests move in steps of these, so that a small scroll finds its cells already here.
const [ROW_STEP, WIDTH_STEP] = [20, 1000];

export class Grid {
  /** The position of the row that the keyboard is on. */
  cursor = 0;
  #definition;
  #owner;
  #scroller;
  #columns = new Columns();
  #fields = [];
  #also = [];
  #filter = {};
  #choosesOnArrival = false;
  #height = 0;

  /** `owner` has `changed()`, `choose(row)` and `isChosen(row)`. A row is an object of the values held. */
  constructor(definition, owner, signal) {
    [this.#definition, this.#owner] = [definition, owner];
    this.draw = oncePerFrame(() => signal.aborted || this.#draw());
    this.view = new View(definition.name, this.draw, signal);
    this.#scroller = new Scroller(this.draw);
    const behaviour = { tabindex: 0, onkeydown: (event) => this.#press(event), onfocus: this.draw };
    const meaning = { role: "grid", "aria-label": `Rows of ${definition.name}`, "aria-readonly": true };
    this.node = element(h("div.grid", { ...meaning, ...behaviour }, this.#scroller.node));
    onResize(this.#scroller.node, this.draw, signal);
  }

  /** `also` names columns to ask for though they are not drawn. */
  showColumns(fields, also) {
    [this.#fields, this.#also] = [fields, also];
    this.draw();
  }

  /** `filter` is the part of a request that says which table: `latest`, `prefix`, `reverse`. */
  showRows(filter) {
    [this.#filter, this.cursor] = [filter, 0];
    this.#scroller.scrollTo(0);
  }

  /** The positions of the first and last rows on screen. */
  get visible() {
    const { top, visibleHeight } = this.#scroller;
    const last = Math.ceil((top + visibleHeight - HEADER) / ROW) - 1;
    return [Math.floor(top / ROW), Math.min(last, (this.view.size ?? 0) - 1)];
  }

  chooseFirst() {
    const row = this.#rowAt(this.visible[0]);
    if (row) this.#owner.choose(this.#valuesOf(row));
  }

  moveTo(position) {
    this.cursor = Math.max(0, Math.min(position, this.view.size - 1));
    this.#choosesOnArrival = true;
    this.#revealCursor();
  }

  #revealCursor() {
    const { top, visibleHeight } = this.#scroller;
    this.#scroller.scrollTo(
      Math.min(this.cursor * ROW, Math.max(top, (this.cursor + 1) * ROW + HEADER - visibleHeight)),
    );
  }

  /** Choosing a row opens a panel, which takes room from the grid. */
  #keepCursorInView() {
    const { top, visibleHeight } = this.#scroller;
    const below = this.cursor * ROW - top;
    if (visibleHeight < this.#height && below >= 0 && below < this.#height - HEADER) this.#revealCursor();
    this.#height = visibleHeight;
  }

  #press(event) {
    const { top, left, visibleHeight } = this.#scroller;
    const page = Math.max(1, Math.floor((visibleHeight - HEADER) / ROW));
    const [first, last] = this.visible;
    const from = Math.max(first, Math.min(this.cursor, last));
    const down = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
      Enter: 0,
      " ": 0,
    };
    const right = { ArrowRight: SIDE_STEP, ArrowLeft: -SIDE_STEP };
    if (event.altKey || !(event.key in down || event.key in right)) return;
    event.preventDefault();
    if (event.key in right) this.#scroller.scrollTo(top, left + right[event.key]);
    else this.moveTo(from + down[event.key]);
  }

  #rowAt(position) {
    const { rows, first, size } = this.view;
    return rows[(this.#filter.reverse ? size - 1 - position : position) - first];
  }

  #valuesOf(row) {
    return Object.fromEntries(this.view.columns.map((name, at) => [name, row.values[at]]));
  }

  #draw() {
    const [view, scroller, columns] = [this.view, this.#scroller, this.#columns];
    const size = view.size ?? 0;
    const gutter = 26 + 7 * count(size).length;
    for (const row of view.rows) view.columns.forEach((name, at) => columns.fit(name, row.values[at]));
    columns.place(this.#fields, gutter, scroller.visibleWidth);
    this.node.style.setProperty("--rows", size);
    this.node.style.setProperty("--bar", `${scroller.node.offsetHeight - scroller.visibleHeight}px`);
    scroller.resize(columns.width, HEADER + size * ROW);
    this.#keepCursorInView();
    this.#ask();

    const [first, last] = this.visible;
    const drawn = this.#drawnColumns(gutter);
    const rows = Array.from({ length: Math.max(0, last - first + 1) }, (_, at) => this.#row(first + at, drawn, gutter));
    render(scroller.pane, this.#header(drawn, gutter), rows);
    this.node.setAttribute("aria-rowcount", size + 1);
    this.node.setAttribute("aria-colcount", columns.placed.length);
    this.node.setAttribute(
      "aria-activedescendant",
      first <= this.cursor && this.cursor <= last ? `row-${this.cursor}` : "",
    );

    const arrived = this.#choosesOnArrival && view.isCurrent && this.#rowAt(this.cursor);
    if (arrived) {
      this.#choosesOnArrival = false;
      this.#owner.choose(this.#valuesOf(arrived));
    }
    this.#owner.changed();
  }

  #ask() {
    const { top, left, visibleWidth } = this.#scroller;
    const from = (Math.floor(left / WIDTH_STEP) - 1) * WIDTH_STEP;
    const near = this.#columns.between(from, from + visibleWidth + 3 * WIDTH_STEP).map((column) => column.name);
    this.view.want({
      first: Math.max(0, Math.floor(top / ROW / ROW_STEP) - 1) * ROW_STEP,
      count: (Math.ceil(innerHeight / ROW / ROW_STEP) + 3) * ROW_STEP,
      columns: [...new Set([...this.#definition.key, ...this.#also, ...near])],
      ...this.#filter,
    });
  }

  /** A key in the first column stays in view, if it leaves room for others. */
  #drawnColumns(gutter) {
    const { left, visibleWidth } = this.#scroller;
    const [first] = this.#columns.placed;
    const pinned = left > 0 && first?.role === "key" && first.width < visibleWidth / 3 ? [first] : [];
    const moving = this.#columns.between(left, left + visibleWidth).filter((column) => !pinned.includes(column));
    return [
      ...pinned.map((one) => ({ ...one, x: gutter, isPinned: true })),
      ...moving.map((one) => ({ ...one, x: one.left - left })),
    ];
  }

  #header(drawn, gutter) {
    const titles = drawn.map((column) =>
      cell(
        column,
        { role: "columnheader", title: `${column.name}: ${column.type}` },
        column.name,
        column.role && h("small", column.role),
      ),
    );
    return h("div.row.titles", { key: "titles", role: "row", "aria-rowindex": 1 }, position("", gutter), titles);
  }

  #row(at, drawn, gutter) {
    const row = this.#rowAt(at);
    const values = row && this.#valuesOf(row);
    const now = performance.now();
    const cells = drawn.map((column) => {
      const index = this.view.columns.indexOf(column.name);
      const [value, change] = [row?.values[index], row?.changed[index]];
      // Two names for one animation, since only a change of name starts it again.
      const flash =
        now - change?.at < FLASH_MS && `flash-${change.times % 2} ${direction(change.before, value, column)}`;
      const content = h("span.value", { class: flash }, shown(value, column));
      return cell(column, { role: "gridcell", class: value === undefined && "waiting" }, content);
    });
    const props = {
      key: row ? row.id : `missing ${at}`,
      id: `row-${at}`,
      role: "row",
      "aria-rowindex": at + 2,
      "aria-selected": Boolean(row) && this.#owner.isChosen(values),
      class: [at === this.cursor && "cursor", row?.addedAt && now - row.addedAt < FLASH_MS && "added"]
        .filter(Boolean)
        .join(" "),
      style: `top: ${HEADER + at * ROW - this.#scroller.top}px`,
      // A live row may move on before the button is let go.
      onmousedown: () => {
        this.cursor = at;
        if (row) this.#owner.choose(values);
        this.draw();
      },
      onclick: () => this.node.focus({ preventScroll: true }),
    };
    return h("div.row", props, position(count(at + 1), gutter), cells);
  }
}

const position = (label, width) =>
  h("div.cell.position", { key: "", "aria-hidden": true, style: `width: ${width}px` }, label);

function cell(column, props, ...content) {
  const classes = [
    props.class,
    column.isNumber && "number",
    column.role === "key" && "key",
    column.isPinned && "pinned",
  ];
  const style = `left: ${column.x}px; width: ${column.width}px`;
  const own = { key: column.name, class: classes.filter(Boolean).join(" "), style, "aria-colindex": column.index + 1 };
  return h("div.cell", { ...props, ...own }, content);
}
