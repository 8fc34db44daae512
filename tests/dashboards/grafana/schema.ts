// Grafana's published schema, as types that a dashboard's JSON can be checked against.
import type * as schema from "@grafana/schema";
import type * as raw from "@grafana/schema/dist/esm/raw/dashboard/x/dashboard_types.gen";
import type * as barchart from "@grafana/schema/dist/esm/raw/composable/barchart/panelcfg/x/BarChartPanelCfg_types.gen";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON holds an enum's value, not its member.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

type Property<Config, Prefix extends string> = {
  [K in keyof Config & string]: { id: `${Prefix}${K}`; value: Config[K] };
}[keyof Config & string];

// The schema leaves a panel's options open, and publishes them for each kind of panel apart.
type Panel<Kind, Options, Custom> = Omit<raw.Panel, "type" | "options" | "fieldConfig"> & {
  type: Kind;
  options?: Partial<Options>;
  fieldConfig: {
    defaults: Omit<raw.FieldConfig, "custom"> & { custom?: Partial<Custom> };
    overrides: { matcher: raw.MatcherConfig; properties: (Property<raw.FieldConfig, ""> | Property<Custom, "custom.">)[] }[];
  };
};

type PrometheusAnnotation = { expr: string; step: string; titleFormat: string; useValueForTime: boolean };

export type Dashboard = Json<
  Omit<raw.Dashboard, "panels" | "annotations"> & {
    annotations: { list: (raw.AnnotationQuery & PrometheusAnnotation)[] };
    panels: (
      | Panel<"barchart", barchart.Options, barchart.FieldConfig>
      | Panel<"stat", stat.Options, {}>
      | Panel<"table", table.Options, schema.TableFieldOptions>
      | Panel<"timeseries", timeseries.Options, timeseries.FieldConfig>
    )[];
  }
>;
