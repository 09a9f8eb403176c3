// The entry point, and what the other scripts share. Dash loads them all.
//
// Dash lays out the pages, runs the controls and saves the files. These scripts replace four things:
// - `dcc.Graph` and a callback. A card knows which settings its figure was drawn from, so it can dim
//   a stale one, skip those out of view, and draw only the traces of a figure with fixed axes.
// - `dcc.Upload`, which sends a file as text inside JSON, and silently ignores one that is too large.
// - A callback for each click. Dash drops an answer when the same callback starts again.
// - Plotly's camera button, whose picture would lose its model's name and its notes.
// `workbench bench dashboard --part plain-dash` times the first two beside Dash's own.

const REQUEST_TIMEOUT_MS = 120_000;
const UNREACHABLE = "The server cannot be reached.";

// Children that are strings become text, so a user's words are never read as markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function alertBox(text, kind = "error") {
  return element("div", { className: `alert ${kind}` }, text);
}

function isSame(first, second) {
  return JSON.stringify(first ?? "") === JSON.stringify(second ?? "");
}

// The server understood, and said no.
class Refusal extends Error {}

function explain(error) {
  return error instanceof Refusal ? error.message : UNREACHABLE;
}

async function post(route, body, headers = {}) {
  const isFile = body instanceof Blob;
  const response = await fetch(`/_workbench/${route}`, {
    method: "POST",
    headers: { "Content-Type": isFile ? "application/octet-stream" : "application/json", ...headers },
    body: isFile ? body : JSON.stringify(body),
    signal: isFile ? null : AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
  const answer = await response.json();
  if (answer.refusal) throw new Refusal(answer.refusal);
  return answer;
}

// Dash calls `update` with a page's description and its controls' values.
window.workbench = {
  page: null,

  // Fetched beside Dash's own start, and not before it.
  plotly: new Promise((resolve, reject) => {
    const src = document.querySelector("meta[name=plotly]").content;
    document.head.append(element("script", { src, onload: resolve, onerror: reject }));
  }),

  update(description, values) {
    const main = document.getElementById(description.tab);
    if (!main) {
      if (location.pathname === description.path) {
        requestAnimationFrame(() => this.update(description, values));
      }
      return;
    }
    const named = Object.fromEntries(description.controls.map(({ key }, i) => [key, values[i]]));
    if (this.page?.main === main) return this.page.controls.moved(named);
    this.page?.close();
    this.page = new Page(description, main, named);
  },
};

addEventListener("online", () => workbench.page?.retry());

// Dash changes the address at once, and leaves the old page under it if the new one never comes.
const lostPage = {
  notice: alertBox(`${UNREACHABLE} This page will open when it is back.`, "error lost"),
  timer: null,

  async check() {
    clearTimeout(this.timer);
    try {
      await post("ping", {});
      if (this.notice.isConnected) location.reload();
    } catch {
      document.body.append(this.notice);
      this.timer = setTimeout(() => this.check(), FIRST_RETRY_MS);
    }
  },
};

addEventListener("popstate", () => lostPage.check());

document.addEventListener(
  "click",
  (event) => {
    const target = event.target.closest("a.tab, .index a, .fold, [data-press], [data-upload]");
    if (!target) return;
    if (target.matches("a")) {
      if (target.pathname !== location.pathname) {
        workbench.page?.address.flush();
        return lostPage.check();
      }
      // The current tab's link has no settings in it, so following it would lose them.
      event.preventDefault();
      event.stopPropagation();
    } else if (target.matches(".fold")) {
      target.ariaExpanded = target.parentElement.classList.toggle("unfolded");
    } else if (target.dataset.press) {
      workbench.page.controls.takeTyped();
      workbench.page.act("press", { name: target.dataset.press });
    } else {
      chooseUpload(workbench.page, target);
    }
  },
  { capture: true },
);
