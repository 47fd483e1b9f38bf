// The controls that move through versions, by pointer and by keyboard.

import { number } from "./format.js";
import { currentPlace, goToVersion } from "./place.js";

export class Stepper {
  #root;
  #slider;
  #first = 1;
  #newest = 1;

  constructor(root, signal) {
    this.#root = root;
    this.#slider = root.querySelector("input");
    this.#slider.oninput = () => this.#label(this.#slider.valueAsNumber);
    this.#slider.onchange = () => goToVersion(this.#slider.valueAsNumber);
    root.querySelector(".previous").onclick = () => this.#step(-1);
    root.querySelector(".next").onclick = () => this.#step(1);
    root.querySelector(".live").onclick = () => this.#toggleLive();
    document.addEventListener("keydown", (event) => this.#onKey(event), { signal });
  }

  /** Return the existing version that is nearest to the one in the URL. */
  get version() {
    return this.#nearest(currentPlace().version ?? this.#newest);
  }

  show(oldest, newest, isConnected) {
    this.#first = Math.max(oldest, 1);
    this.#newest = newest;
    Object.assign(this.#slider, { min: this.#first, max: newest });
    if (!this.#slider.matches(":active")) {
      // a commit must not take it from under the pointer
      this.#slider.value = this.version;
      this.#label(this.version);
    }
    this.#root.querySelector(".previous").setAttribute("aria-disabled", this.version === this.#first);
    this.#root.querySelector(".next").setAttribute("aria-disabled", this.version === newest);
    const isLive = currentPlace().version === null;
    const live = this.#root.querySelector(".live");
    live.setAttribute("aria-pressed", isLive);
    live.classList.toggle("broken", !isConnected);
    live.textContent = !isLive ? "Go live" : isConnected ? "Live" : "Connecting…";
  }

  #label(version) {
    this.#root.querySelector("output").value = `Version ${number(version)} of ${number(this.#newest)}`;
  }

  #nearest(version) {
    return Math.min(Math.max(version, this.#first), this.#newest);
  }

  #step(by) {
    const version = this.#nearest(this.version + by);
    if (version !== this.version) goToVersion(version);
  }

  #toggleLive() {
    goToVersion(currentPlace().version === null ? this.#newest : null);
  }

  #onKey(event) {
    const isTaken = event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input, select");
    if (isTaken || this.#root.closest("[hidden]")) return;
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by) this.#step(event.shiftKey ? 10 * by : by);
    else if (event.key.toLowerCase() === "l") this.#toggleLive();
    else return;
    event.preventDefault();
  }
}
