// Where a grid's columns lie. A column grows to fit what it has shown, and never shrinks, so that rows hold still.

import { text } from "../shared/format.js";

const PADDING = 30;
const [NARROWEST, WIDEST, MOST_SPARE] = [84, 420, 120];
const ruler = document.createElement("canvas").getContext("2d");

export class Columns {
  /** Each is a field with `left`, `width` and its `index`. */
  placed = [];
  width = 0;
  #needs = new Map();

  fit(name, value) {
    const whole = text(value).slice(0, 80);
    const need = this.#needs.get(name) ?? { length: 0, width: NARROWEST };
    if (whole.length <= need.length) return;
    ruler.font = `600 13px ${getComputedStyle(document.body).fontFamily}`;
    // In the grid all digits are as wide as a zero.
    const width = Math.ceil(ruler.measureText(whole.replace(/\d/g, "0")).width * 1.02) + PADDING;
    this.#needs.set(name, { length: whole.length, width: Math.min(WIDEST, Math.max(need.width, width)) });
  }

  place(fields, start, visibleWidth) {
    for (const field of fields) this.fit(field.name, field.role ? `${field.name} ${field.role}_` : field.name);
    const widths = fields.map((field) => this.#needs.get(field.name).width);
    const spare = Math.max(0, visibleWidth - start - widths.reduce((sum, one) => sum + one, 0));
    this.width = start;
    this.placed = fields.map((field, index) => {
      const width = widths[index] + Math.min(MOST_SPARE, Math.floor(spare / fields.length));
      return { ...field, index, width, left: (this.width += width) - width };
    });
  }

  between(left, right) {
    return this.placed.filter((column) => column.left + column.width > left && column.left < right);
  }
}
