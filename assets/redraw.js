// Drawing a figure whose axes, legend and colour bars stay as they are. Plotly's `react` would draw
// all of those again, which takes most of the time of a slider's move.

const NUMBERS = ["x", "y", "z"];
const AT_ONCE = { mode: "immediate", transition: { duration: 0 }, frame: { duration: 0, redraw: false } };

// All of a figure but the numbers of its traces, as text. Take it before Plotly adds to the figure.
function outlineOf({ data, layout }) {
  const traces = data.map((trace) => Object.entries(trace).filter(([key]) => !NUMBERS.includes(key)));
  return JSON.stringify([traces, layout]);
}

function hasFixedScales({ data, layout }) {
  const isFixed = (trace) => {
    const axes = [trace.xaxis ?? "x", trace.yaxis ?? "y"].map((id) => layout[`${id[0]}axis${id.slice(1)}`]);
    const hasFixedColours = trace.type === "scatter" || (trace.type === "heatmap" && "zmin" in trace && "zmax" in trace);
    return hasFixedColours && axes.every((axis) => axis?.range && !axis.autorange);
  };
  return data.every(isFixed);
}

// `animate` takes in the new numbers but draws no heat map, and no public call draws traces alone.
function tracePlotter(graph) {
  return graph._fullLayout?._basePlotModules?.find((module) => module.name === "cartesian");
}

async function redrawTraces(graph, data) {
  await Plotly.animate(graph, { data }, AT_ONCE);
  if (data.some((trace) => trace.type === "heatmap")) tracePlotter(graph)?.plot(graph);
}
