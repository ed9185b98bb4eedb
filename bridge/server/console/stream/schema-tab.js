// A stream's versions: the fields and settings of each, and what changed.

import { asJson, fieldsOf, membersOf } from "../shared/definitions.js";
import { element, h, render } from "../shared/dom.js";
import { card, choice, snippet, table, tag } from "../shared/parts.js";
import { status, watch } from "../shared/status.js";

const SETTINGS = ["id", "contract", "same_time", "zone", "topic", "partitions", "retention", "key_schema_id", "source"];

export function schemaTab(latest, signal) {
  const node = element(h("div.stack"));
  let [chosen, drawn] = [latest.id, null];

  function draw() {
    const versions = status.streams?.get(latest.name)?.versions ?? [latest];
    if (drawn === (drawn = `${chosen} ${versions.length}`)) return;
    const at = Math.max(
      0,
      versions.findIndex((one) => one.id === chosen),
    );
    const [definition, earlier] = [versions[at], versions[at - 1]];
    const { id, source, ...form } = definition;
    const options = versions.map((one) => [one.id, one.version]);
    const settings = SETTINGS.filter((name) => definition[name]).map((name) =>
      h("div", h("dt", name), h("dd", definition[name])),
    );
    render(
      node,
      card(
        "Fields",
        choice("Version", options, id, (one) => ((chosen = one), draw())),
        fieldTable(definition, earlier),
      ),
      h(
        "div.halves",
        card("Settings", null, h("dl.pairs", settings)),
        card("Definition", null, snippet(asJson(form, 2))),
      ),
    );
  }

  watch(draw, signal);
  return node;
}

function fieldTable(definition, earlier) {
  const fields = fieldsOf(definition);
  const before = new Map(earlier && fieldsOf(earlier).map((field) => [field.name, field]));
  const namesOf = (field) => [field.name, ...(field.form.aliases ?? [])];
  const change = (field) => {
    const old = before.get(namesOf(field).find((name) => before.has(name)));
    if (!old) return tag("added");
    const was = old.name !== field.name ? old.name : old.type !== field.type && old.type;
    return (was || asJson(old.form) !== asJson(field.form)) && [tag("changed"), was && h("span.muted", ` was ${was}`)];
  };
  const kept = new Set(fields.flatMap(namesOf));
  const removed = [...before.values()].filter((field) => !kept.has(field.name));
  const rows = (field, note, depth = 0) => [
    h(
      "tr",
      h(
        "th",
        { scope: "row", style: `padding-left: ${16 + 18 * depth}px` },
        field.name,
        " ",
        field.role && tag(field.role),
      ),
      h("td", h("code", field.type), field.form.epoch && h("span.muted", ` in ${field.form.epoch} since 1970`)),
      h("td", "default" in field.form && h("code", asJson(field.form.default))),
      h("td.muted", field.form.description),
      earlier && h("td", note),
    ),
    membersOf(field.form).map((member) => rows(member, null, depth + 1)),
  ];
  return table(
    "Fields",
    ["Field", "Type", "Default", "Description", ...(earlier ? [`Since ${earlier.version}`] : [])],
    [fields.map((field) => rows(field, earlier && change(field))), removed.map((field) => rows(field, tag("removed")))],
  );
}
