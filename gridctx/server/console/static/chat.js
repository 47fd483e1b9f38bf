// The conversation, a page at a time.

import { button, el, empty, fill } from "./dom.js";
import { count, number } from "./format.js";
import { showMessage } from "./messages.js";

const PAGE = 60;
const NEAR_END = 60; // pixels
const MARGIN = 16;

export class Chat {
  #pane;
  #messages = [];
  #added = 0;
  #marked = null;
  #start = null; // of the page; null keeps to the newest
  #drawn = new Map(); // index -> {json, node}, so that what the reader has unfolded outlives a new version

  constructor(pane) {
    this.#pane = pane;
  }

  /** Show messages, marking the last `added`. When `isLive`, a reader who has scrolled up is left there. */
  show(messages, added, isLive) {
    const pane = this.#pane;
    const isAtEnd = this.#start === null && pane.scrollHeight - pane.scrollTop - pane.clientHeight < NEAR_END;
    const stays = isLive && !isAtEnd && this.#first() < messages.length;
    this.#start = stays && this.#first() + PAGE < messages.length ? this.#first() : null;
    this.#messages = messages;
    this.#added = added;
    this.#draw(stays ? pane.scrollTop : null);
  }

  /** Mark the message at `index`, or none if that is null, and bring it into view. */
  mark(index) {
    this.#marked = index;
    const first = this.#first();
    const isOnAnotherPage = index !== null && index < this.#messages.length && (index < first || index >= first + PAGE);
    if (isOnAnotherPage) this.#begin(index - PAGE / 2);
    const pane = this.#pane;
    this.#draw(pane.scrollTop);
    const box = this.#drawn.get(index)?.node.getBoundingClientRect();
    if (!box) return;
    const above = Math.max((pane.clientHeight - box.height) / 2, MARGIN);
    pane.scrollTop += box.top - pane.getBoundingClientRect().top - above;
  }

  forget() {
    this.#messages = [];
    this.#start = this.#marked = null;
    this.#drawn.clear();
    fill(this.#pane);
  }

  #first() {
    return this.#start ?? Math.max(this.#messages.length - PAGE, 0);
  }

  #begin(start) {
    this.#start = start + PAGE >= this.#messages.length ? null : Math.max(start, 0);
  }

  #turnTo(start, scrollTop) {
    this.#begin(start);
    this.#draw(scrollTop);
    this.#pane.focus({ preventScroll: true }); // the button that had it is gone
  }

  /** A null `scrollTop` is the end. */
  #draw(scrollTop) {
    const total = this.#messages.length;
    const first = this.#first();
    const page = this.#messages.slice(first, first + PAGE).map((message, offset) => {
      const index = first + offset;
      const json = JSON.stringify(message);
      const old = this.#drawn.get(index);
      const node = old?.json === json ? old.node : showMessage(message, index);
      node.classList.toggle("added", index >= total - this.#added);
      node.ariaCurrent = index === this.#marked ? "true" : null;
      return [index, { json, node }];
    });
    this.#drawn = new Map(page);
    const later = total - first - page.length;
    fill(
      this.#pane,
      total === 0 && empty("No messages", el("p", "This version has none.")),
      first > 0 &&
        el(
          "div.pager",
          button("First", () => this.#turnTo(0, 0)),
          button("Earlier", () => this.#turnTo(first - PAGE, null)),
          `${number(first)} earlier of ${count(total, "message")}`,
        ),
      page.map(([, { node }]) => node),
      later > 0 &&
        el(
          "div.pager",
          button("Later", () => this.#turnTo(first + PAGE, 0)),
          button("Last", () => this.#turnTo(total, null)),
          `${number(later)} later of ${count(total, "message")}`,
        ),
    );
    this.#pane.scrollTop = scrollTop ?? this.#pane.scrollHeight;
  }
}
