// The dialogs that reword an item and merge it into another. Each factory returns `openDialog(item)`.

import { createButton, getElement, setText } from "./dom.js";
import { showNotice } from "./notice.js";
import { createPagedList, createRowContent } from "./paged-list.js";

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector("[name=cancel]").onclick = () => dialog.close();
  // While a dialog is open, it shows the notices.
  dialog.onclose = () => dialog.querySelector("[role=alert]").replaceChildren();
}

export function createWordingDialog(runAction) {
  return ({ id, wording, original_wording: originalWording }) => {
    const input = getElement("wording");
    input.value = wording;
    setText("original-wording", originalWording ?? "");
    getElement("reworded").hidden = !originalWording || originalWording === wording;
    getElement("restore-wording").onclick = () => runAction("reword", { id, text: null }, "Restored the wording.");
    input.form.onsubmit = (event) => {
      event.preventDefault();
      runAction("reword", { id, text: input.value }, "Saved the wording.");
    };
    getElement("wording-dialog").showModal();
  };
}

export function createMergeDialog(runAction, listOptions, describeItem) {
  let duplicate;

  function createRow(item) {
    const onclick = () => runAction("merge", { id: duplicate.id, into: item.id }, `Merged into: ${item.label}`);
    const isCandidate = !item.isDuplicate && !item.withdrawn && !item.merged_into;
    const button = isCandidate && createButton("Merge into this", item.label, { name: "merge", onclick });
    return createRowContent(describeItem(item), [button]);
  }

  async function loadPage(parameters) {
    const page = await listOptions.loadPage(parameters);
    return { ...page, rows: page.rows.map((item) => ({ ...item, isDuplicate: item.id === duplicate.id })) };
  }

  const container = getElement("merge-targets");
  const reloadList = createPagedList(container, { ...listOptions, label: "items to merge into", createRow, loadPage });
  return (item) => {
    duplicate = item;
    setText("duplicate", item.label);
    container.querySelector("input").value = "";
    container.querySelector("ul").replaceChildren();
    getElement("merge-dialog").showModal();
    reloadList({ resetPage: true }).catch((error) => showNotice(error.message));
  };
}
