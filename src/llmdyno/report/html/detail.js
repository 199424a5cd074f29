// One run in full, and the comparison of where each profiled run's time went.

const SENSOR_AXES = {
  power_w: ["Power", "W"], clock_mhz: ["Clock", "MHz"], temperature_c: ["Temperature", "°C"],
  busy_percent: ["Use", "%"], memory_bytes: ["Memory", "GiB", 2 ** 30],
};
const profiled = runs.filter((run) => run.detail?.profile?.parts?.length).reverse();
const partColors = new Map(["gemm", "attention", "elementwise", "copy"].map((name, at) => [name, color(at)]));

function partColor(name) {
  if (!partColors.has(name)) partColors.set(name, color(partColors.size));
  return partColors.get(name);
}

function timeParts({ parts, timeline, on_gpu: onGpu }) {
  const busy = onGpu && timeline.total_us ? timeline.busy_us / timeline.total_us : 1;
  const named = parts.filter((part) => part.share * busy >= 0.01).map((part) => [part.name, part.share * busy, partColor(part.name)]);
  const rest = busy - named.reduce((sum, [, share]) => sum + share, 0);
  return [...named, ["the rest", rest, "var(--soft)"], ["idle", 1 - busy, "var(--idle)"]].filter(([, share]) => share >= 0.005);
}

function timeBar(profile) {
  const parts = timeParts(profile).map(([name, share, fill]) => [`${name} ${figure(share, "share")}`, fill, share]);
  const pieces = parts.map(([text, fill, share]) => h("i", { style: `flex:${share * 100};background:${fill}`, "data-tip": text }));
  return [h("div.stack", {}, pieces), legend(parts)];
}

function timeSection() {
  const verdict = (run) => run.detail.profile.timeline.verdict;
  const columns = [
    { title: "Run", kind: "name", value: runName, show: (run) => [runLink(run, run.model), soft([run.gpu, run.engine, run.label, run.side].filter(Boolean).join(" · "))] },
    { title: "Share of the traced time", kind: "wide", value: (run) => run.detail.profile.parts[0].name, show: (run) => timeBar(run.detail.profile) },
    { title: "Verdict", value: verdict, show: (run) => [verdict(run) && chip(verdict(run), "plain"), chipsFor(run.detail.profile.warnings)] },
  ];
  const intro = "From a short trace, taken after the timed window; the profiler adds idle time of its own. Choose a run for its kernels and its roofline.";
  return profiled.length > 0 && section("time", "Where the time went", intro, null, card(null, table(columns, profiled, { size: 6 })));
}

function rooflinePlot({ roofline: problems, limits, roofline_is_eager: eager }) {
  if (!problems.length) return null;
  const longest = problems[0].total_us;
  const roofline = problems.filter((row) => row.total_us >= longest / 100);
  const series = unique(roofline.map((row) => row.operator)).map((name, at) => ({
    name, color: color(at), line: [],
    points: roofline.filter((row) => row.operator === name).map((row) => ({
      x: row.intensity, y: row.flops_per_s / 1e12, radius: 3 + 6 * Math.sqrt(row.total_us / longest),
      tip: `${name} ${row.shape} ${row.dtype}\n${figure(row.flops_per_s, "FLOP/s")}, ${micros(row.total_us)} in all` +
        (row.bound ? `\n${figure(row.share_of_limit, "share")} of the ${row.bound} limit` : ""),
    })),
  }));
  const type = roofline[0].dtype;
  const peak = limits.flops[type];
  if (peak && limits.bandwidth) {
    const ridge = peak / limits.bandwidth;
    const intensities = [ridge, ...roofline.map((row) => row.intensity)];
    const line = [Math.min(...intensities) / 2, ridge, Math.max(...intensities) * 3].map((x) => ({ x, y: Math.min(peak, x * limits.bandwidth) / 1e12 }));
    series.unshift({ name: `${limits.source} roof: ${figure(limits.bandwidth, "B/s")}, ${figure(peak, "FLOP/s")} in ${type}`, color: "var(--soft)", line });
  }
  const note = `A larger point took more time.${eager ? " These are the eager launch's operators." : ""}`;
  return plot({ title: "Roofline", series, note, height: 280, x: { label: "FLOP for each byte moved", log: 10, pad: 0.02 }, y: { label: "TFLOP/s", log: 10 } });
}

function profileCards(profile) {
  if (profile.error) return card("Where the time went", soft(`No analysis: ${profile.error}`));
  const time = (key, title) => ({ title, kind: "number", value: (row) => row[key], show: (row) => row[key] && micros(row[key]) });
  const kernels = table([
    { title: profile.on_gpu ? "Kernel" : "Operator", kind: "name", value: (row) => row.name, show: (row) => h("code.clip", { "data-tip": row.name }, row.name) },
    ...(profile.on_gpu ? [{ title: "Kind", value: (row) => row.category }, { title: "Calls", kind: "number", value: (row) => row.count }] : []),
    time("total_us", "Time"),
    { title: "Share", kind: "number", value: (row) => row.share, show: (row) => figure(row.share, "share") },
  ], profile.kernels, { size: 8 });
  const phases = profile.phases.map((phase) => [
    `${count(phase.steps, `${phase.name} step`)}`,
    phase.step_us ? `${micros(phase.step_us)} each, ${micros(phase.busy_us)} busy` : `${micros(phase.cpu_us)} each`,
  ]);
  const findings = profile.findings.slice(0, 3).map((finding) => h("p", {},
    finding.gain_share != null && chip(`up to ${figure(finding.gain_share, "share")}`, "good"), " ", finding.message, soft(finding.next_step)));
  return [
    h("div.grid", {}, card("Where the time went", profile.parts.length > 0 && timeBar(profile), pairs(phases), findings, notes(profile.warnings)), rooflinePlot(profile)),
    profile.kernels.length > 0 && card(profile.on_gpu ? "Kernels" : "Operators", kernels),
  ];
}

function telemetryPlots({ sensors, seconds }) {
  return h("div.grid.narrow", {}, Object.entries(sensors).map(([name, lines]) => {
    const [title, unit, per = 1] = SENSOR_AXES[name];
    const series = lines.map((line, at) => ({ name: lines.length > 1 && `GPU ${at}`, color: color(at), line: line.map(([x, y]) => ({ x, y: y / per })) }));
    return plot({ title, series, height: 150, bands: seconds ? [[0, seconds]] : [], x: { label: seconds ? "s (timed window shaded)" : "s", pad: 0 }, y: { label: unit, zero: true } });
  }));
}

function flattened(value, path = "") {
  if (Array.isArray(value) && value.every((item) => typeof item !== "object")) return [[path, value.join(" ")]];
  if (value && typeof value === "object") return Object.entries(value).flatMap(([key, item]) => flattened(item, path ? `${path}.${key}` : key));
  return [[path, value == null ? null : String(value)]];
}

const fold = (title, entries) => entries.length > 0 && h("details", {}, h("summary", {}, title), pairs(entries));

function repeatCard(run) {
  const copy = h("button", { onclick: () => navigator.clipboard?.writeText(run.command).then(() => (copy.textContent = "Copied")) }, "Copy");
  const figures = run.names.map((name) => [name, valueOf(run, name) == null ? h("span.soft", {}, `not measured: ${run.unmeasured?.[name] ?? "no reason was kept"}`) : shown(run, name)]);
  const stages = Object.entries(run.startup).map(([stage, seconds]) => [stage, figure(+seconds, "s")]);
  const outputs = (run.detail?.outputs ?? []).map((output) => [output.prompt, output.text]);
  const versions = Object.entries(run.setup.versions ?? {}).map((pair) => pair.join(" ")).join(", ");
  return card("How to repeat it",
    run.command ? [h("pre", {}, run.command), copy] : soft("No command was recorded."),
    pairs([
      ["Run", `${run.folder}/${run.id}`], ["Image", run.setup.image], ["Image digest", run.setup.image_digest],
      ["Model revision", run.setup.revision], ["Versions", versions],
      ["Each launch", run.figures.map((value) => figure(value, metricUnit(run.metric))).join(", ")],
    ]),
    fold("All figures", figures), fold("Start-up", stages), fold("Sample outputs", outputs),
    fold("Set-up and hardware", flattened({ workload: run.point, ...run.setup, ...run.hardware }).filter(([, text]) => text)));
}

function runDetail(run) {
  const measured = unique([run.metric, ...run.own, ...data.keyMetrics]).filter((name) => valueOf(run, name) != null);
  const tile = (name) => card(null, soft(metricLabel(name)), h("div.big", {}, shown(run, name)), run.intervals[name] && soft(spread(run, name).split(", ")[0]));
  const doubts = doubting(run, measured);
  const { profile, telemetry } = run.detail ?? {};
  return [
    h("p", {}, stateChip(run.status), " ", h("b", {}, runName(run)), " ", h("span.soft", {}, when(run.created))),
    run.leftOut && h("p", {}, `${run.leftOut}.`),
    run.verdicts.map((verdict) => h("p", {}, stateChip(verdict.verdict), " ", verdict.leftOut && h("b", {}, `${verdict.leftOut} `), verdict.message)),
    notes(doubts),
    notes(run.warnings.filter((warning) => !doubts.includes(warning)), "plain"),
    run.failure && card(run.failure.cause, h("pre", {}, run.failure.evidence), h("p", {}, run.failure.advice)),
    h("div.tiles", {}, measured.map(tile)),
    profile && profileCards(profile),
    telemetry && telemetryPlots(telemetry),
    !run.detail && h("p.soft", {}, "Only the newest runs carry their telemetry and profile here. For this one's: ", h("code", {}, `llmdyno report ${run.id}`)),
    repeatCard(run),
  ];
}
