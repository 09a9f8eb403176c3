// One figure or table, with its notes. A card has two, for "Compare with".

const DOUBLE_CLICK_MS = 350;
const DOUBLE_CLICK_PX = 6;
const FIRST_PANEL_PX = 100;
const FURTHER_PANEL_PX = 215;
const FURTHER_COLOUR_BAR_PX = 420; // the gap that holds it is a share of the width
const GRAPH_CONFIG = {
  displayModeBar: "hover",
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
  doubleClickDelay: DOUBLE_CLICK_MS,
};

function panelsAcross(layout) {
  const axes = Object.entries(layout).filter(([name]) => name.startsWith("xaxis"));
  return new Set(axes.map(([, axis]) => axis.domain?.[0] ?? 0)).size;
}

function tableOf({ head, rows }) {
  const row = (cells, tag) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const table = element("table", {}, row(head, "th"), ...rows.map((cells) => row(cells, "td")));
  return element("div", { className: "scrolling", hidden: !rows.length }, table);
}

function wordsOf({ notes = [], warnings = [], table }) {
  return [
    ...(table ? notes.map((note) => element("p", {}, note)) : [notes.join(" ")]),
    ...warnings.map((warning) => alertBox(warning, "warning")),
    ...(table ? [tableOf(table)] : []),
  ];
}

class Slot {
  shown = null;
  #outline = null;
  #numbers = [];
  #width = 0;
  #frameWidth = 0; // remembered, since asking for it makes the browser lay the page out
  #lastPress = null;
  #isSecondPress = false;
  #pendingClick = null;

  constructor(card, index) {
    this.card = card;
    this.name = element("h3", { hidden: true });
    this.graph = element("div", { id: `${card.view.id}-graph${index}` });
    this.note = element("div", { id: `${card.view.id}-note${index}`, className: "note" });
    this.frame = element("div", { className: "scrolling" }, this.graph);
    this.box = element("div", { className: "slot", hidden: index > 0 }, this.name, this.frame, this.note);
    this.graph.addEventListener("pointerdown", (event) => this.#pressed(event), { capture: true });
    this.observer = new ResizeObserver(([{ contentRect }]) => this.#fit(Math.floor(contentRect.width)));
    this.observer.observe(this.frame);
  }

  async draw(shown, isCompared) {
    const hadFigure = this.shown?.figure;
    this.shown = shown;
    this.name.hidden = !isCompared;
    this.name.textContent = shown?.name ?? "";
    this.note.replaceChildren(...wordsOf(shown ?? {}));
    if (!shown?.figure) return hadFigure && Plotly.purge(this.graph);
    const { data, layout } = shown.figure;
    this.#frameWidth ||= this.frame.clientWidth;
    this.#width = this.#fittingWidth();
    const outline = outlineOf({ data, layout: { ...layout, width: this.#width } });
    const isSameFrame = hadFigure && outline === this.#outline;
    const numbers = data.map((trace) => JSON.stringify(trace));
    const isUnchanged = numbers.map((own, index) => own === this.#numbers[index]);
    [this.#outline, this.#numbers] = [outline, numbers];
    if (isSameFrame && !isUnchanged.includes(false)) return;
    if (isSameFrame && hasFixedScales(shown.figure)) return redrawTraces(this.graph, data, isUnchanged);
    const sized = { ...layout, width: this.#width, uirevision: this.card.page.zoomRevision };
    Plotly.react(this.graph, data, sized, GRAPH_CONFIG);
    if (!hadFigure && this.card.view.isClickable) {
      this.graph.on("plotly_click", ({ points }) => this.#clicked(points[0]));
    }
  }

  // Panels that would be too narrow to read scroll sideways instead.
  #fittingWidth() {
    const { data, layout } = this.shown.figure;
    const bars = data.filter((trace) => trace.type === "heatmap" && trace.showscale !== false);
    const forPanels = FIRST_PANEL_PX + FURTHER_PANEL_PX * (panelsAcross(layout) - 1);
    return Math.max(this.#frameWidth, forPanels + FURTHER_COLOUR_BAR_PX * Math.max(bars.length - 1, 0));
  }

  #fit(frameWidth) {
    this.#frameWidth = frameWidth;
    if (!this.shown?.figure || !frameWidth || this.#fittingWidth() === this.#width) return;
    this.#width = this.#fittingWidth();
    requestAnimationFrame(() => this.shown?.figure && Plotly.relayout(this.graph, { width: this.#width }));
  }

  // Plotly reports both halves of a double click, which zooms out, as clicks.
  #pressed(event) {
    const last = this.#lastPress;
    this.#lastPress = event;
    this.#isSecondPress =
      last !== null &&
      event.timeStamp - last.timeStamp < DOUBLE_CLICK_MS &&
      Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) < DOUBLE_CLICK_PX;
    if (!this.#isSecondPress) return;
    clearTimeout(this.#pendingClick?.timer);
    this.#pendingClick = null;
  }

  #clicked({ x, y, customdata, data }) {
    if (this.#isSecondPress) return;
    const click = { x, y, customdata, trace: data.name };
    if (isSame(click, this.#pendingClick?.click)) return; // the same mark again
    const send = this.card.page.click(this.card, click);
    const timer = setTimeout(() => {
      if (this.#pendingClick?.timer === timer) this.#pendingClick = null;
      send();
    }, DOUBLE_CLICK_MS);
    this.#pendingClick = { click, timer };
  }

  close() {
    this.observer.disconnect();
    if (this.shown?.figure) Plotly.purge(this.graph);
    this.shown = null;
  }
}

// Drawing a figure whose axes, legend and colour bars stay as they are. Plotly's `react` would draw
// all of those again, which takes most of the time of a slider's move.

const NUMBERS = ["x", "y", "z", "customdata"];
const AT_ONCE = { mode: "immediate", transition: { duration: 0 }, frame: { duration: 0, redraw: false } };

// All of a figure but the numbers of its traces, as text. Take it before Plotly adds to the figure.
function outlineOf({ data, layout }) {
  const traces = data.map((trace) => Object.entries(trace).filter(([key]) => !NUMBERS.includes(key)));
  const isSizeOfEach = (key, value) => key === "size" && typeof value === "object";
  return JSON.stringify([traces, layout], (key, value) => (isSizeOfEach(key, value) ? null : value));
}

function hasFixedScales({ data, layout }) {
  const isFixed = (trace) => {
    const axes = [trace.xaxis ?? "x", trace.yaxis ?? "y"].map((id) => layout[`${id[0]}axis${id.slice(1)}`]);
    const hasFixedColours = trace.type === "scatter" || (trace.type === "heatmap" && "zmin" in trace && "zmax" in trace);
    return hasFixedColours && axes.every((axis) => axis?.range && !axis.autorange);
  };
  return data.every(isFixed);
}

// `animate` takes in every trace's new numbers, but draws only those that it is given, and no heat
// map. Setting a range draws every trace.
async function redrawTraces(graph, data, isUnchanged) {
  const map = data.findIndex((trace) => trace.type === "heatmap");
  if (map < 0) {
    // A line may bound another's fill, so only dots are left as they are.
    const traces = [...data.keys()].filter((index) => !(isUnchanged[index] && data[index].mode === "markers"));
    return Plotly.animate(graph, { data: traces.map((index) => data[index]), traces }, AT_ONCE);
  }
  data.forEach((trace, index) => NUMBERS.forEach((key) => key in trace && (graph.data[index][key] = trace[key])));
  await Plotly.animate(graph, { data: [{}], traces: [map] }, AT_ONCE);
  await Plotly.relayout(graph, { "yaxis.range": [...graph.layout.yaxis.range] });
}
