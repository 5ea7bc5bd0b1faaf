// The organiser's download buttons.

import { createElement, setText } from "./dom.js";
import { showNotice } from "./notice.js";
import { fetchFile } from "./organiser-api.js";

const OBJECT_URL_LIFETIME_MS = 60_000;

function updateDownloadStatus() {
  const isPending = document.querySelector("[data-file][aria-disabled]");
  setText("download-status", isPending ? "Preparing the download…" : "");
}

/** Uses `aria-disabled`, because a button with `disabled` loses the focus. */
export async function downloadFile(button) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  showNotice("");
  updateDownloadStatus();
  try {
    const file = await fetchFile(button.dataset.file);
    const href = URL.createObjectURL(file);
    createElement("a", { href, download: file.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
  } catch (error) {
    showNotice(error.message);
  }
  button.ariaDisabled = null;
  updateDownloadStatus();
}
