// Choosing which columns a grid shows.

import { element, h, render } from "../shared/dom.js";
import { count } from "../shared/format.js";
import { icon } from "../shared/icons.js";

const MOST_LISTED = 200;

/** `chosen()` gives the names in force, and `choose` takes the new ones, or an empty list for all. */
export function columnPicker(fields, chosen, choose, signal) {
  let sought = "";
  const node = element(h("details.picker", { ontoggle: draw, onkeydown: closeOnEscape }));
  document.addEventListener("pointerdown", (event) => node.contains(event.target) || (node.open = false), { signal });

  function closeOnEscape({ key }) {
    if (key !== "Escape") return;
    node.open = false;
    node.firstChild.focus();
  }

  function set(names) {
    choose(names.length === fields.length ? [] : names);
    draw();
  }

  function draw() {
    const names = new Set(chosen().length ? chosen() : fields.map((field) => field.name));
    const on = fields.filter((field) => names.has(field.name));
    const toggle = (one) =>
      set(fields.filter((field) => on.includes(field) !== (field === one)).map((field) => field.name));
    const option = (field) => {
      const box = { type: "checkbox", checked: names.has(field.name), disabled: on.length === 1 && on[0] === field };
      return h(
        "label",
        { key: field.name },
        h("input", { ...box, onchange: () => toggle(field) }),
        h("span", field.name),
        h("small", field.type),
      );
    };
    const matching = fields.filter((field) => field.name.toLowerCase().includes(sought.toLowerCase()));
    const seek = ({ target }) => ((sought = target.value), draw());
    const least = fields.filter((field) => field.role === "key").concat(fields)[0].name;
    render(
      node,
      h(
        "summary.button",
        icon("columns"),
        "Columns",
        on.length < fields.length && h("small", `${on.length}/${fields.length}`),
      ),
      node.open &&
        h(
          "div.menu",
          fields.length > 10 &&
            h("input", {
              type: "search",
              "aria-label": "Find a column",
              placeholder: "Find a column",
              oninput: seek,
              value: sought,
            }),
          h("div.options", matching.slice(0, MOST_LISTED).map(option)),
          matching.length > MOST_LISTED &&
            h("p.muted", `${count(matching.length - MOST_LISTED)} more; type to find them`),
          h(
            "footer",
            h("button", { onclick: () => set([]) }, "All"),
            h("button", { onclick: () => set([least]) }, "Fewest"),
          ),
        ),
    );
  }

  draw();
  return { node, draw };
}
