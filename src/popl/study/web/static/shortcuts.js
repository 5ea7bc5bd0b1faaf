// Single-key shortcuts, which elements declare with `aria-keyshortcuts`.

import { isInputBlocked } from "./input-guard.js";

/** The matching visible element gets a "shortcut" event, and is clicked unless it cancels that event. */
export function handleShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("form")) return;
  if (event.key.startsWith("Arrow") && event.target.matches("audio, video")) return;
  const element = [...document.querySelectorAll("[aria-keyshortcuts]")].find(
    (candidate) =>
      candidate.ariaKeyShortcuts.toLowerCase().split(" ").includes(event.key.toLowerCase()) &&
      !candidate.closest("[hidden]"),
  );
  if (!element) return;
  event.preventDefault();
  if (event.repeat || isInputBlocked(element)) return;
  if (element.dispatchEvent(new Event("shortcut", { cancelable: true }))) element.click();
}
