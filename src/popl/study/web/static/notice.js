// The alert at the top of a page, and the live region that only screen readers present.

import { getElement, setText } from "./dom.js";

const SLOW_REQUEST_MS = 1500;

let slowRequestTimer = null;

/** An open dialog shows the message in its own alert, because the rest of the page is inert. */
export function showNotice(message) {
  clearTimeout(slowRequestTimer);
  const { id } = document.querySelector("dialog[open] [role=alert]") ?? getElement("notice");
  if (id !== "notice") setText("notice", "");
  setText(id, message);
}

/** Clear the notice, and show `message` after SLOW_REQUEST_MS unless another notice comes first. */
export function scheduleSlowNotice(message) {
  showNotice("");
  slowRequestTimer = setTimeout(showNotice, SLOW_REQUEST_MS, message);
}

export function announceMessage(message) {
  getElement("announcement").replaceChildren(message);
}
