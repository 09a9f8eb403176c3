// Pictures that leave the page, and files that enter it.

const PNG_SCALE = 3;
const NOTE_LINE_PX = 16;
const NOTE_LETTER_PX = 6.6;
const NOTE_MARGIN_PX = 8;
const NOTE_FONT = "font: 12px system-ui, Helvetica, Arial, sans-serif; fill: #212529";

function wrapped(text, lettersPerLine) {
  const lines = [];
  for (const word of text.split(" ").filter(Boolean)) {
    const fits = lines.length && lines.at(-1).length + 1 + word.length <= lettersPerLine;
    if (fits) lines[lines.length - 1] += ` ${word}`;
    else lines.push(word);
  }
  return lines;
}

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

// The figure as it is on the screen, with its model's name, its notes and its settings beneath.
async function pictureOf({ graph, shown }) {
  const { width, height } = graph.layout;
  const markup = await Plotly.toImage(graph, { format: "svg", width, height, imageDataOnly: true });
  const figure = new DOMParser().parseFromString(markup, "image/svg+xml").documentElement;
  const text = [shown.name, [...shown.notes, ...shown.warnings].join(" ")].filter(Boolean).join(": ");
  const lettersPerLine = (width - 2 * NOTE_MARGIN_PX) / NOTE_LETTER_PX;
  const lines = [text, shown.settings].flatMap((own) => wrapped(own, lettersPerLine)).map((line, index) =>
    svgElement("text", { x: NOTE_MARGIN_PX, y: height + NOTE_LINE_PX * (index + 1), style: NOTE_FONT }, line),
  );
  const size = { width, height: height + NOTE_LINE_PX * lines.length + NOTE_MARGIN_PX };
  const svg = svgElement("svg", size, svgElement("rect", { ...size, fill: "white" }), figure, ...lines);
  const href = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
  return { stem: shown.stem, href };
}

async function asPng(src) {
  const image = element("img", { src });
  await image.decode();
  const canvas = element("canvas", { width: PNG_SCALE * image.width, height: PNG_SCALE * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL();
}

async function saveImages(slots, format) {
  // All are copied at once, since a control may move while the first is being saved.
  const pictures = await Promise.all(slots.filter((slot) => slot.shown?.figure).map(pictureOf));
  for (const { stem, href } of pictures) {
    const download = `${stem}.${format}`;
    element("a", { href: format === "png" ? await asPng(href) : href, download }).click();
  }
}

// The keys of this tab's uploads, which every page lists for as long as the server has them.
function sentUploads() {
  return JSON.parse(sessionStorage.getItem("uploads")) ?? [];
}

function chooseUpload(page, button) {
  const input = element("input", { type: "file", onchange: () => upload(page, button, input.files[0]) });
  input.click();
}

async function upload(page, button, file) {
  const say = (text, kind) => page.uploadMessage.replaceChildren(alertBox(text, kind));
  const { maxBytes, tooLarge } = page.description.upload;
  const target = button.dataset.upload;
  if (file.size > maxBytes) return say(tooLarge.replace("{name}", () => file.name), "error");
  say(`Reading ${file.name}…`, "plain");
  button.disabled = true;
  try {
    const open = page.controls.values[target];
    const { key, message } = await post(`upload?name=${encodeURIComponent(file.name)}`, file, { "X-Open": open });
    sessionStorage.setItem("uploads", JSON.stringify([...new Set([...sentUploads(), key])]));
    if (!page.main.isConnected) return;
    if (key !== open) page.controls.assign(page.controls.withResets({ [target]: key }), "widget");
    say(message, "success");
  } catch (error) {
    say(explain(error), "error");
  } finally {
    button.disabled = false;
  }
}

document.addEventListener("dragover", (event) => {
  if (document.querySelector("[data-upload]")) event.preventDefault();
});

document.addEventListener("drop", (event) => {
  const button = document.querySelector("[data-upload]");
  const [file] = event.dataTransfer.files;
  if (!button || !file) return;
  event.preventDefault();
  upload(workbench.page, button, file);
});
