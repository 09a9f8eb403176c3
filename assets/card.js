// One view's card. It is at full strength, and can be saved, only while what it shows was drawn
// from the controls as they are now. Its class is one of:
//   ready; failed or lacking (the answer is a message); loading; deferred (out of view);
//   cancelled; offline.

class Card {
  isInView = false;
  // Each of these is a signature: the values of the controls that the view reads.
  #wanted = null;
  #asked = null;
  #answered = null;
  #working = null;
  #cancelled = null;
  #answer = null;
  #drawn = null; // the answer that is on the screen
  #drawing = Promise.resolve();
  #progress = null;
  #outage = null;
  #said = "";
  #lastGood = null; // the controls' values when it last showed a figure
  #whenReady = null;

  constructor(view, page) {
    this.view = view;
    this.page = page;
    const { id } = view;
    this.slots = [0, 1].map((index) => new Slot(this, index));
    this.code = element("pre", { id: `${id}-code`, tabIndex: 0 });
    const copy = this.#button("Copy", "copy", () => navigator.clipboard?.writeText(this.code.textContent));
    this.snippet = element("div", { className: "snippet", hidden: true }, copy, this.code);
    this.doing = element("span", { id: `${id}-doing` });
    this.bar = element("progress", { ariaLabel: "progress" });
    this.cancel = this.#button("Cancel", "cancel", () => this.page.cancel());
    this.busy = element("div", { className: "busy", hidden: true }, this.doing, this.bar, this.cancel);
    this.message = element("div", { id: `${id}-message`, role: "status" });
    this.link = element("a", { id: `${id}-link`, className: "onward", hidden: true }, view.link ?? "");
    this.body = element("div", { className: "slots" }, ...this.slots.map((slot) => slot.box));
    this.exports = this.#exports();
    const python = this.#button("Python", "python", () => (this.snippet.hidden = !this.snippet.hidden));
    const tools = element("div", { className: "tools" }, ...this.exports, python);
    this.section = element(
      "section",
      { id },
      element("div", { className: "top" }, element("h2", {}, view.title), tools),
      element("p", { className: "caption" }, view.caption),
      this.busy,
      this.message,
      this.body,
      this.link,
      this.snippet,
    );
    this.#classify("loading");
  }

  #button(label, name, onclick) {
    return element("button", { id: `${this.view.id}-${name}`, onclick }, label);
  }

  #exports() {
    const images = (this.view.isTable ? [] : ["SVG", "PNG"]).map((label) =>
      this.#export(label, () => saveImages(this.slots, label.toLowerCase())),
    );
    const files = this.view.downloads.map((label) => this.#export(label, () => this.page.save(this.view.key, label)));
    return [...images, ...files];
  }

  // What has just been typed counts, so the file may have to wait until the card is drawn again.
  #export(label, save) {
    const button = this.#button(label, label.toLowerCase().split(" ")[0], () => {
      this.page.controls.takeTyped();
      this.#whenReady = { save, wanted: this.#wanted };
      this.refresh();
    });
    // Leaving a text box would dim the card, and disable this button before its click ends.
    button.onmousedown = (event) => event.preventDefault();
    return button;
  }

  get isReady() {
    return this.#state === "ready";
  }

  get #isCurrent() {
    return this.#answered === this.#wanted;
  }

  get isWorking() {
    return this.#working === this.#wanted;
  }

  // A card that lacks a part has moved to the end of the page, and must learn when to come back.
  get #isNeeded() {
    return this.isInView || this.isWorking || this.#answer?.state === "lacking";
  }

  get isDue() {
    return !this.#isCurrent && !this.#asked && this.#cancelled !== this.#wanted && this.#isNeeded;
  }

  get #state() {
    if (this.#isCurrent) return this.#drawn === this.#answer ? this.#answer.state : "loading";
    if (this.#cancelled === this.#wanted) return "cancelled";
    if (this.#outage) return "offline";
    return this.#isNeeded ? "loading" : "deferred";
  }

  ask() {
    this.#asked = this.#wanted;
  }

  lose(reason) {
    this.#asked = null;
    this.#outage = reason;
  }

  receive(answer) {
    const signature = this.#asked;
    this.#asked = this.#outage = this.#working = null;
    if (signature === this.#cancelled) return; // it was on its way when the user cancelled
    if (answer.state === "working") {
      this.#progress = answer;
      this.#working = signature;
      return;
    }
    this.#answered = signature;
    this.#answer = answer;
  }

  // Whether there was anything to stop.
  stop() {
    if (this.#isCurrent || !this.view.isSlow) return false;
    this.#cancelled = this.#wanted;
    this.#working = null;
    return true;
  }

  resume() {
    this.#cancelled = null;
    if (this.#answer?.state === "failed") this.#answered = null;
  }

  refresh() {
    const { controls, revision } = this.page;
    const wanted = JSON.stringify([revision, ...this.view.needs.map((key) => controls.values[key] ?? "")]);
    if (wanted !== this.#wanted) this.#cancelled = null;
    this.#wanted = wanted;
    const state = this.#state;
    this.#classify(state);
    this.exports.forEach((button) => (button.disabled = state !== "ready"));
    this.busy.hidden = !(state === "loading" && this.isWorking);
    if (!this.busy.hidden) {
      this.doing.textContent = `${this.#progress.doing}…`;
      if (this.#progress.share) this.bar.value = this.#progress.share;
      else this.bar.removeAttribute("value");
    }
    if (state === "ready") this.#lastGood = controls.values;
    this.#say(state);
    if (this.#whenReady && (state !== "loading" || this.#whenReady.wanted !== wanted)) this.#saveOrSayWhyNot();
  }

  #saveOrSayWhyNot() {
    const { save, wanted } = this.#whenReady;
    this.#whenReady = null;
    if (this.isReady && wanted === this.#wanted) save();
    else this.page.notify(["Nothing was saved, since the card does not show what was asked for."]);
  }

  #classify(state) {
    const isPair = this.#answer?.slots?.length > 1;
    const classes = {
      [`card ${state}`]: true,
      wide: this.view.isWide || isPair,
      pair: isPair && !this.view.isWide,
      table: this.view.isTable,
      blank: !this.#answer,
      last: this.#answer?.state === "lacking",
    };
    const className = Object.keys(classes).filter((name) => classes[name]).join(" ");
    if (this.section.className !== className) this.section.className = className;
  }

  // What the message advises, and then the way back to settings that work.
  #waysOut() {
    const { controls } = this.page;
    const setting = (changes) => () => controls.assign(changes, "widget");
    const advised = (this.#answer.advice ?? []).map(({ label, changes }) => [
      label,
      "advice",
      setting(controls.withResets(changes)),
    ]);
    if (this.#answer.state === "lacking") return advised;
    const [label, values, keys] = this.#lastGood
      ? ["Undo the last change", this.#lastGood, this.page.address.controls.map(({ key }) => key)]
      : ["Reset its controls", controls.defaults, this.view.needs.filter((key) => !isUpload(controls.values[key]))];
    const changed = keys.filter((key) => !isSame(values[key], controls.values[key]));
    const back = [label, "undo", setting(Object.fromEntries(changed.map((key) => [key, values[key]])))];
    return [...advised, ...(changed.length ? [back] : []), this.#again("Retry")];
  }

  #again(label) {
    return [label, "retry", () => this.page.resume()];
  }

  #say(state) {
    const old = this.#answer?.slots ? " What is shown is from earlier settings." : "";
    const [text, kind, buttons] = {
      offline: () => [this.#outage + old, "error", [this.#again("Retry")]],
      cancelled: () => [`Cancelled.${old}`, "warning", [this.#again("Run again")]],
      failed: () => [this.#answer.message, "error", this.#waysOut()],
      lacking: () => [this.#answer.message, "plain", this.#waysOut()],
    }[state]?.() ?? [""];
    if (text === this.#said) return;
    this.#said = text;
    this.message.replaceChildren(...(text ? [alertBox(text, kind)] : []));
    if (text) this.message.firstChild.append(...buttons.map((button) => this.#button(...button)));
  }

  // One at a time, since a figure may take until the next frame.
  draw() {
    this.#drawing = this.#drawing.then(() => this.#drawLatest()).catch(reportError);
  }

  async #drawLatest() {
    const answer = this.#answer;
    if (answer === this.#drawn || !this.section.isConnected) return;
    const { slots = [], code = "", link } = answer;
    this.slots.forEach((slot, index) => (slot.box.hidden = index >= slots.length));
    await Promise.all(this.slots.map((slot, index) => slot.draw(slots[index], slots.length > 1)));
    this.code.textContent = code;
    this.link.hidden = !link;
    if (link) this.link.href = link;
    this.#drawn = answer;
    // While a slider is dragged, each new figure puts the dimming off again.
    if (!this.#isCurrent) this.body.getAnimations().forEach((animation) => (animation.currentTime = 0));
    this.refresh();
  }

  close() {
    this.slots.forEach((slot) => slot.close());
  }
}
