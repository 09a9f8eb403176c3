// One page: it asks the server for each card that is in view and out of date.
//
// Requests go in three lanes, each with one in flight at most, so an answer is never overtaken
// however slow the network is: quick views, slow views to start, and slow views to ask after.

const STATUS_POLL_MS = 1000;
const FIRST_RETRY_MS = 3000;
const LAST_RETRY_MS = 30_000;

class Page {
  #busyLanes = new Set();
  #actions = Promise.resolve();
  #nActions = 0; // that are not answered yet
  #timers = {};
  #retryAfter = FIRST_RETRY_MS;
  #controlsAreDue = true;
  #isHalted = false;
  #statusText = undefined;
  revision = 0; // rises when a view may have changed although no control did
  zoomRevision = 1; // a figure keeps the user's zoom until this rises

  constructor(description, main, values) {
    this.description = description;
    this.main = main;
    this.address = new Address(description);
    this.controls = new Controls(description, values, this.address, (cause) => this.#changed(cause));
    this.status = element("div", { id: `${description.name}-status`, className: "status", hidden: true });
    this.notices = element("div", { className: "notices", role: "status" });
    this.uploadMessage = element("div", { id: `${description.name}-upload-message`, role: "status" });
    this.cards = description.views.map((view) => new Card(view, this));
    const banner = element("div", { className: "banner" }, this.status, this.uploadMessage, this.notices);
    const intro = element("p", { className: "intro" }, description.intro);
    main.replaceChildren(banner, intro, ...this.cards.map((card) => card.section));
    this.notify(description.notices);
    this.#watchWhatIsInView();
    this.controls.assign(this.address.stored(values), "address");
  }

  #watchWhatIsInView() {
    for (const card of this.cards) {
      card.isInView = card.section.getBoundingClientRect().top < innerHeight;
    }
    this.observer = new IntersectionObserver((entries) => {
      for (const { target, isIntersecting } of entries) {
        this.cards.find((card) => card.section === target).isInView = isIntersecting;
      }
      this.pump();
    });
    this.cards.forEach((card) => this.observer.observe(card.section));
  }

  close() {
    this.observer.disconnect();
    Object.values(this.#timers).forEach(clearTimeout);
    this.cards.forEach((card) => card.close());
  }

  notify(texts, kind = "warning") {
    this.notices.replaceChildren(...texts.map((text) => alertBox(text, kind)));
  }

  request(route, more) {
    const { name, tab } = this.description;
    return post(`${name}/${route}`, { tab, values: this.#values, ...more });
  }

  get #values() {
    return { ...this.controls.values, uploads: sentUploads() };
  }

  // Cards share their work, so one cannot be stopped without the others.
  cancel() {
    const views = this.cards.filter((card) => card.stop()).map((card) => card.view.key);
    // If this is lost, the jobs stop all the same once nobody asks after them.
    this.request("cancel", { views }).catch(() => {});
    this.pump();
  }

  resume() {
    this.cards.forEach((card) => card.resume());
    this.retry();
  }

  // A click means what the figure showed, so it counts only if that is what the controls say.
  // It is checked as it is made, and this gives the function that sends it.
  click(card, click) {
    const refuse = () => this.notify(["That click was not used, since the figure was out of date."]);
    if (!card.isReady || this.#nActions) return refuse;
    const { zoomRevision } = this;
    return () => (zoomRevision === this.zoomRevision ? this.act("click", { view: card.view.key, click }) : refuse());
  }

  // Dash makes and saves the file. It says nothing if the server is down, so the page asks too.
  save(view, name) {
    const request = { page: this.description.name, view, name, values: this.#values };
    dash_clientside.set_props("file-request", { data: { ...request, at: Date.now() } });
    this.#controlsAreDue = true;
    this.retry();
  }

  // A click or a button. They go in order, each on the values that the last one left.
  act(route, more) {
    this.#nActions += 1;
    this.#actions = this.#actions.then(async () => {
      try {
        const changes = await this.request(route, more);
        if (!this.main.isConnected) return;
        this.controls.assign(this.controls.withResets(changes), "action");
      } catch (error) {
        this.notify([`${explain(error)} Nothing was changed.`], "error");
      } finally {
        this.#nActions -= 1;
      }
    });
  }

  #changed(cause) {
    if (cause === "widget" || cause === "action") {
      this.notify([]);
      this.uploadMessage.querySelector(".success, .error")?.remove();
    }
    if (cause !== "action") this.zoomRevision += 1;
    this.#controlsAreDue = true;
    this.#isHalted = false;
    this.address.write(this.controls.values);
    this.pump();
  }

  retry() {
    this.#isHalted = false;
    this.pump();
  }

  pump() {
    if (!this.main.isConnected) return;
    this.cards.forEach((card) => card.refresh());
    if (this.#isHalted) return;
    const due = this.cards.filter((card) => card.isDue);
    const slow = due.filter((card) => card.view.isSlow);
    this.#ask("quick", due.filter((card) => !card.view.isSlow), this.#controlsAreDue);
    this.#ask("start", slow.filter((card) => !card.isWorking));
    this.#ask("poll", slow.filter((card) => card.isWorking));
  }

  async #ask(lane, cards, withControls = false) {
    if (this.#busyLanes.has(lane) || !(cards.length || withControls)) return;
    this.#busyLanes.add(lane);
    if (withControls) this.#controlsAreDue = false;
    const sent = this.controls.values;
    const views = cards.map((card) => card.view.key);
    cards.forEach((card) => card.ask());
    let answer;
    try {
      [answer] = await Promise.all([this.request("update", { views, controls: withControls }), workbench.plotly]);
    } catch (error) {
      this.#controlsAreDue ||= withControls;
      cards.forEach((card) => card.lose(explain(error)));
      this.#halt(cards.length ? null : explain(error));
    }
    this.#busyLanes.delete(lane);
    if (!this.main.isConnected) return;
    if (answer) {
      const wasLost = this.#retryAfter > FIRST_RETRY_MS;
      if (wasLost) this.#stopSaving();
      this.#retryAfter = FIRST_RETRY_MS;
      cards.forEach((card) => card.receive(answer.views[card.view.key]));
      if (withControls) this.#settle(answer.controls, sent);
    }
    this.pump(); // before drawing, so that the server works on the next answer meanwhile
    cards.forEach((card) => card.draw());
  }

  // Dash leaves its notice up when its request is lost, and the notice blocks the buttons.
  #stopSaving() {
    dash_clientside.set_props("saving", { hidden: true });
  }

  #halt(message) {
    this.#isHalted = true;
    this.#stopSaving();
    if (message) this.notify([message], "error unreachable");
    this.#later("retry", this.#retryAfter, () => this.retry());
    this.#retryAfter = Math.min(2 * this.#retryAfter, LAST_RETRY_MS);
  }

  #later(name, delay, action) {
    clearTimeout(this.#timers[name]);
    this.#timers[name] = setTimeout(action, delay);
  }

  #settle({ states, corrections, notices, status }, sent) {
    this.notices.querySelector(".unreachable")?.remove();
    if (sent !== this.controls.values) return; // they have moved on, and are asked about again
    this.controls.offer(states);
    this.#showStatus(status);
    if (notices.length) {
      this.notify(notices);
      this.controls.assign(corrections, "server");
    }
  }

  #showStatus(status) {
    const text = status?.text ?? null;
    if (text !== this.#statusText) {
      if (this.#statusText) this.revision += 1;
      this.#statusText = text;
      this.status.hidden = !status;
      if (status) this.status.replaceChildren(...this.#statusParts(status));
    }
    if (!status?.isRunning) return;
    this.#later("status", STATUS_POLL_MS, () => {
      this.#controlsAreDue = true;
      this.pump();
    });
  }

  #statusParts({ text, share, button }) {
    const parts = [element("span", { role: "status" }, text), element("progress", { value: share })];
    if (!button) return parts;
    const id = `${this.description.name}-${button.key}`;
    const made = element("button", { id, className: "light" }, button.label);
    made.dataset.press = button.key;
    return [...parts, made];
  }
}
