// One figure with its note, or one summary. A card has two, for "Compare with".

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

function summaryParts({ sentences, head, rows, warnings }) {
  const row = (cells, tag) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const table = element("table", {}, row(head, "th"), ...rows.map((cells) => row(cells, "td")));
  return [
    ...sentences.map((sentence) => element("p", {}, sentence)),
    ...warnings.map((warning) => alertBox(warning, "warning")),
    ...(rows.length ? [element("div", { className: "scrolling" }, table)] : []),
  ];
}

class Slot {
  shown = null;
  #outline = null;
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
    this.note.replaceChildren(...(shown?.summary ? summaryParts(shown.summary) : [shown?.note ?? ""]));
    if (!shown?.figure) return hadFigure && Plotly.purge(this.graph);
    const { data, layout } = shown.figure;
    this.#frameWidth ||= this.frame.clientWidth;
    this.#width = this.#fittingWidth();
    const outline = outlineOf({ data, layout: { ...layout, width: this.#width } });
    const isSameFrame = hadFigure && outline === this.#outline && hasFixedScales(shown.figure);
    this.#outline = outline;
    if (isSameFrame && tracePlotter(this.graph)) return redrawTraces(this.graph, data);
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
    if (this.#isSecondPress) clearTimeout(this.#pendingClick);
  }

  #clicked({ x, y, customdata, data }) {
    if (this.#isSecondPress) return;
    const request = { view: this.card.view.key, click: { x, y, customdata, trace: data.name } };
    this.#pendingClick = setTimeout(() => this.card.page.act("click", request), DOUBLE_CLICK_MS);
  }

  close() {
    this.observer.disconnect();
    if (this.shown?.figure) Plotly.purge(this.graph);
    this.shown = null;
  }
}
