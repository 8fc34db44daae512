// Puts query results through Grafana's own transformations, units, thresholds and mappings.
// In: [{panel, results}], with a list of [labels, value] for each query. Out: for each panel, {column: [[text, colour]]}.
globalThis.window = globalThis;
globalThis.navigator ??= { languages: ["en"] };
const grafana = require("@grafana/data");
const { lastValueFrom } = require("rxjs");

const theme = grafana.createTheme();
const COLOURS = ["green", "yellow", "orange", "red", "purple"];
const colourName = (hex) => COLOURS.find((name) => theme.visualization.getColorByName(name) === hex) ?? hex;
const transformers = new Map(Object.values(grafana.standardTransformers).map((one) => [one.id, one]));
grafana.standardTransformersRegistry.setInit(() => [...transformers].map(([id, one]) => ({ id, name: id, transformation: one })));

// As the Prometheus data source shapes an instant query in table format.
function frameOf(rows, refId, alone) {
  const labels = [...new Set(rows.flatMap(([own]) => Object.keys(own).sort()))];
  const fields = [
    { name: "Time", type: "time", values: rows.map(() => 0) },
    ...labels.map((name) => ({ name, type: "string", values: rows.map(([own]) => own[name] ?? "") })),
    { name: alone ? "Value" : `Value #${refId}`, type: "number", values: rows.map(([, value]) => value) },
  ];
  return grafana.toDataFrame({ refId, fields });
}

async function draw({ panel, results }) {
  const frames = results.map((rows, index) => frameOf(rows, panel.targets[index].refId, results.length === 1));
  const data = await lastValueFrom(grafana.transformDataFrame(panel.transformations ?? [], frames));
  if (data.length !== 1) throw new Error(`${panel.title} ends up as ${data.length} tables`);
  for (const field of data[0].fields) {
    const name = grafana.getFieldDisplayName(field, data[0]);
    const own = panel.fieldConfig.overrides.filter((override) => override.matcher.options === name);
    const overrides = Object.fromEntries(own.flatMap((one) => one.properties).map(({ id, value }) => [id, value]));
    field.config = { ...field.config, ...structuredClone(panel.fieldConfig.defaults), ...overrides };
    field.config.thresholds.steps[0].value = -Infinity; // as Grafana reads the base step's null
  }
  const fieldConfig = { defaults: {}, overrides: [] };
  const [frame] = grafana.applyFieldOverrides({ data, fieldConfig, theme, replaceVariables: (text) => text });
  const cell = (shown) => [grafana.formattedValueToString(shown), colourName(shown.color)];
  const column = (field) => [grafana.getFieldDisplayName(field, frame), [...field.values].map((v) => cell(field.display(v)))];
  return Object.fromEntries(frame.fields.map(column));
}

Promise.all(JSON.parse(require("fs").readFileSync(0, "utf8")).map(draw)).then((all) => console.log(JSON.stringify(all)));
