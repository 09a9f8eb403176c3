// The values of a page's controls, what the server says each may offer, and the page's address.

class Controls {
  constructor(description, values, address, onChange) {
    this.address = address;
    this.listed = Object.fromEntries(description.controls.map((own) => [own.key, own]));
    this.values = values;
    this.states = description.states;
    this.onChange = onChange;
    this.#label();
  }

  // The user moved a widget, or Dash echoes what `assign` set.
  moved(values) {
    const changes = Object.entries(values).filter(([key, own]) => !isSame(own, this.values[key]));
    if (!changes.length) return;
    this.values = values;
    this.assign(this.withResets(Object.fromEntries(changes)), "widget");
  }

  // A text box tells Dash only when it is left, which is too late for the click that leaves it.
  takeTyped() {
    const boxes = Object.values(this.listed).filter((own) => own.isTyped);
    const typed = boxes.map(({ key, id }) => [key, document.getElementById(id).value]);
    this.moved({ ...this.values, ...Object.fromEntries(typed) });
  }

  get defaults() {
    return Object.fromEntries(Object.values(this.listed).map((own) => [own.key, own.default ?? this.#blank(own.key)]));
  }

  // A new subject starts from the defaults, and an upload that was open before from its own settings.
  withResets(changes) {
    const reset = Object.entries(changes).flatMap(([key, value]) => {
      const values = { ...this.defaults, ...(isUpload(value) && this.address.settingsOf(value)) };
      return (this.listed[key]?.resets ?? []).map((own) => [own, values[own]]);
    });
    return { ...Object.fromEntries(reset), ...changes };
  }

  // A text box takes no null.
  #blank(key) {
    return "data" in this.states[key].props ? null : "";
  }

  assign(changes, cause) {
    const before = this.values;
    this.values = { ...before };
    for (const [key, value] of Object.entries(changes)) {
      if (!(key in this.listed) || isSame(value, before[key])) continue;
      const { id, prop } = this.listed[key];
      this.values[key] = value ?? this.#blank(key);
      dash_clientside.set_props(id, { [prop]: this.values[key] });
    }
    this.#label();
    this.onChange(cause);
  }

  offer(states) {
    for (const [key, { props }] of Object.entries(states)) {
      if (!isSame(props, this.states[key].props)) dash_clientside.set_props(this.listed[key].id, props);
    }
    this.states = states;
    this.#label();
  }

  #label() {
    for (const { key, id, isSlider } of Object.values(this.listed)) {
      const box = document.getElementById(`${id}-box`);
      const reason = this.states[key].reason ?? "";
      if (box && box.dataset.reason !== reason) box.dataset.reason = reason;
      if (box && isSlider) document.getElementById(`${id}-shown`).dataset.value = this.values[key];
    }
  }
}

const ADDRESS_DELAY_MS = 100; // browsers limit how often the address may change
const UPLOAD = "upload-";
const ALIAS_LENGTH = UPLOAD.length + 6;

function isUpload(value) {
  return String(value).startsWith(UPLOAD);
}

// An upload's key opens it, and its columns' names are private too. So the address holds only the
// start of the key, under which this tab stores the settings for Reload and Back.
class Address {
  #timer = null;
  #pending = null;

  constructor(description) {
    this.path = description.path;
    this.controls = description.controls.filter((control) => control.isInAddress);
  }

  #upload(values) {
    const control = this.controls.find(({ key }) => isUpload(values[key]));
    return control && { key: control.key, alias: values[control.key].slice(0, ALIAS_LENGTH) };
  }

  stored(values) {
    const upload = this.#upload(values);
    if (!upload || values[upload.key] !== upload.alias) return {};
    return this.settingsOf(upload.alias);
  }

  settingsOf(upload) {
    this.flush();
    return JSON.parse(sessionStorage.getItem(this.path + upload.slice(0, ALIAS_LENGTH))) ?? {};
  }

  #query(values) {
    const upload = this.#upload(values);
    if (upload) {
      sessionStorage.setItem(this.path + upload.alias, JSON.stringify(values));
      return new URLSearchParams({ [upload.key]: upload.alias });
    }
    const query = new URLSearchParams();
    for (const { key } of this.controls.filter((own) => !isSame(values[own.key], own.default))) {
      const items = [values[key] ?? ""].flat();
      // The server drops a blank value, so an emptied list is written as a dash.
      (items.length ? items : ["-"]).forEach((item) => query.append(key, item));
    }
    return query;
  }

  write(values) {
    this.#pending = values;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.flush(), ADDRESS_DELAY_MS);
  }

  flush() {
    if (!this.#pending || location.pathname !== this.path) return;
    const query = this.#query(this.#pending);
    this.#pending = null;
    history.replaceState(null, "", query.size ? `${this.path}?${query}` : this.path);
  }
}
