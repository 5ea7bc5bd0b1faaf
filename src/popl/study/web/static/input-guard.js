// Makes a double click, a double tap or a repeated key act once, on every control of a page.
//
// The second activation may reach another control than the first, and a touch screen does not mark it as a repeat. So
// every click is discarded while a request is pending, and for DEBOUNCE_MS after a button's activation or a change of
// screen. Keyboard shortcuts call `click()` and are covered too. Controls inside `[data-nonblocking]` stay active while
// a request is pending. A click that the browser counts as a repeat is discarded too, since a user may have set a
// longer double-click interval. The body's `data-busy` attribute reflects the state.

const DEBOUNCE_MS = 500;

let debounceTimer = null;
let isPending = false;

function updateBusyAttribute() {
  document.body.dataset.busy = isPending || debounceTimer !== null;
}

export function debounceInput() {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(() => {
    debounceTimer = null;
    updateBusyAttribute();
  }, DEBOUNCE_MS);
  updateBusyAttribute();
}

export function setRequestPending(value) {
  if (isPending && !value) debounceInput();
  isPending = value;
  updateBusyAttribute();
}

export const isInputBlocked = (target) => debounceTimer !== null || (isPending && !target.closest("[data-nonblocking]"));

function filterClick(event) {
  if (event.detail > 1 || isInputBlocked(event.target)) {
    event.preventDefault();
    event.stopPropagation();
  } else if (event.target.closest("button, a")) {
    debounceInput();
  }
}

/** A discarded click must not move the focus either, except into a field. */
function filterMouseDown(event) {
  const isField = event.target.matches("input:not([type=radio]), select, textarea");
  if (!isField && isInputBlocked(event.target)) event.preventDefault();
}

addEventListener("click", filterClick, { capture: true });
addEventListener("mousedown", filterMouseDown, { capture: true });
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
