// The bridge's OpenAPI document, with a form to try each route.

import { request, ROOT, send, urlOf } from "../shared/api.js";
import { element, h, render } from "../shared/dom.js";
import { card, heading, notice, table } from "../shared/parts.js";

const MAX_CHARACTERS = 100_000;

export function apiPage(_, signal) {
  const node = element(h("div.page"));
  const title = heading("HTTP API", [
    "Every route of this bridge. Tools can read ",
    h("a", { href: new URL("openapi.json", ROOT) }, "openapi.json"),
    ".",
  ]);
  render(node, title);
  request("openapi.json", { signal }).then(
    (api) => {
      const routes = Object.entries(api.paths).flatMap(([path, methods]) =>
        Object.entries(methods).map(([method, about]) => ({ ...about, path, method: method.toUpperCase() })),
      );
      const groups = Map.groupBy(routes, (route) => route.tags?.[0] ?? "other");
      const section = ([name, some]) =>
        card(
          name[0].toUpperCase() + name.slice(1),
          null,
          some.map((one) => operation(one, api, signal)),
        );
      render(node, title, [...groups].map(section));
    },
    (error) => render(node, title, notice("bad", "", error.message)),
  );
  return node;
}

/** Text in backticks is code. */
const prose = (text = "") => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

function typeOf(schema) {
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
  if (schema.type === "array") return `[${typeOf(schema.items ?? {})}]`;
  return schema.enum?.join(" | ") ?? schema.$ref?.split("/").at(-1) ?? schema.type ?? "any";
}

function operation(route, api, signal) {
  const node = element(h("details.operation", { ontoggle: draw }));
  const parameters = route.parameters ?? [];
  const types = Object.keys(route.requestBody?.content ?? {});
  let [answer, running] = [null, new AbortController()];

  async function onsubmit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    const given = (place) =>
      Object.fromEntries(
        parameters
          .filter((one) => one.in === place)
          .map(({ name }) => [name, form.get(`${place} ${name}`)])
          .filter(([, value]) => value),
      );
    const path = route.path.slice(1).replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(given("path")[name]));
    const headers = { ...given("header"), ...(types.length > 0 && { "Content-Type": form.get("type") }) };
    running.abort();
    running = new AbortController();
    const mine = (answer = { line: `${route.method} ${urlOf(path, given("query"))}`, body: "" });
    try {
      const how = {
        method: route.method,
        query: given("query"),
        headers,
        body: form.get("body"),
        signal: AbortSignal.any([signal, running.signal]),
      };
      const response = await send(path, how);
      mine.line += ` → ${response.status}`;
      // Piece by piece, since a subscription never ends.
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let piece; mine.body.length < MAX_CHARACTERS && !(piece = await reader.read()).done; draw())
        mine.body += piece.value;
      if (mine.body.length >= MAX_CHARACTERS) mine.body = `${mine.body.slice(0, MAX_CHARACTERS)}…`;
      await reader.cancel();
    } catch (error) {
      mine.line += ` → ${error.message}`;
    }
    draw();
  }

  const parameter = ({ name, in: place, required, schema, description }) =>
    h(
      "tr",
      h("th", { scope: "row" }, name),
      h(
        "td",
        h("input", {
          name: `${place} ${name}`,
          "aria-label": name,
          required,
          placeholder: String(schema.default ?? ""),
        }),
      ),
      h("td", h("code", typeOf(schema).replace(" | null", ""))),
      h("td.muted", prose(description)),
    );

  function shape() {
    const schema = route.responses[200]?.content?.["application/json"]?.schema;
    const fields = Object.entries(
      api.components.schemas[(schema?.items ?? schema)?.$ref?.split("/").at(-1)]?.properties ?? {},
    );
    const row = ([name, one]) =>
      h("tr", h("th", { scope: "row" }, name), h("td", h("code", typeOf(one))), h("td.muted", prose(one.description)));
    return (
      fields.length > 0 &&
      table("Answer", [schema.items ? "Each answer has" : "The answer has", "Type", "Meaning"], fields.map(row))
    );
  }

  function draw() {
    const [first, ...more] = (route.description ?? route.summary).split("\n\n");
    render(
      node,
      h(
        "summary",
        h("span.method", { class: route.method.toLowerCase() }, route.method),
        h("code", route.path),
        h("span.muted", prose(first)),
      ),
      node.open &&
        h(
          "form",
          { onsubmit },
          [first, ...more].map((paragraph) => h("p.padded", prose(paragraph))),
          parameters.length > 0 &&
            table("Parameters", ["Parameter", "Value", "Type", "Meaning"], parameters.map(parameter)),
          shape(),
          h(
            "div.padded.stack",
            types.length > 0 &&
              h("textarea", {
                name: "body",
                "aria-label": "Body",
                placeholder: "The body",
                rows: 5,
                spellcheck: "false",
              }),
            h(
              "div.beside",
              h("button.primary", "Send"),
              types.length > 0 &&
                h(
                  "select",
                  { name: "type", "aria-label": "Content type" },
                  types.map((one) => h("option", one)),
                ),
            ),
            answer && h("div", { role: "status" }, h("code", answer.line)),
            answer && h("pre.input", { tabindex: 0 }, answer.body),
          ),
        ),
    );
  }

  draw();
  return node;
}
