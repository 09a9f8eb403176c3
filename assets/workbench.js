// What the dashboard does in the browser alone.
window.workbench = {
  urlTimer: null,

  // Writes the controls that differ from their defaults into the address bar.
  keepInUrl(path, defaults, values) {
    const query = new URLSearchParams();
    const isUpload = values.some((value) => String(value).startsWith("upload-"));
    defaults.forEach(([key, usual], index) => {
      const value = values[index] ?? "";
      if (isUpload || JSON.stringify(value) === JSON.stringify(usual ?? "")) return;
      const items = Array.isArray(value) ? value : [value];
      // The server drops a blank value, so an emptied list is written as a dash.
      (items.length ? items : ["-"]).forEach((item) => query.append(key, item));
    });
    clearTimeout(this.urlTimer);
    this.urlTimer = setTimeout(() => {
      if (location.pathname !== path) return;
      history.replaceState(null, "", query.size ? `${path}?${query}` : path);
    }, 100);
  },

  async saveImages(id, format) {
    const plots = [...document.querySelectorAll(`#${id} .js-plotly-plot`)].filter((p) => p.offsetParent);
    for (const [index, plot] of plots.entries()) {
      const filename = id.replace(/-view$/, "") + (index ? "-compared" : "");
      const size = { width: plot.clientWidth, height: plot.clientHeight, scale: format === "png" ? 3 : 1 };
      await Plotly.downloadImage(plot, { format, filename, ...size });
    }
  },

  takeUpload(contents, name, mostBytes) {
    if (contents == null) throw window.dash_clientside.PreventUpdate;
    const fits = contents.length * 0.75 <= mostBytes + 200;
    return [{ name, contents: fits ? contents : null, at: Date.now() }, null];
  },
};
