// The organiser's list of items.

import { createButton, createElement, createNote, createUserText, getElement } from "./dom.js";
import { formatCount } from "./format.js";
import { createMergeDialog, createWordingDialog } from "./item-dialogs.js";
import { createThumbnail } from "./media.js";
import { fetchPage } from "./organiser-api.js";
import { createPagedList, createRowContent } from "./paged-list.js";

const createLabelledNote = (prefix, text) => createNote(prefix, createElement("bdi", {}, text));

function describeItem(item) {
  const isReworded = item.wording !== null && item.original_wording && item.original_wording !== item.wording;
  return [
    createThumbnail(item),
    createUserText("p", item.withdrawn || item.merged_into ? "label inactive" : "label", item.label),
    createUserText("p", "note", item.detail),
    createLabelledNote(item.withdrawn ? "Withdrawn. " : "", formatCount(item.answers, "answer")),
    item.merged_into && createLabelledNote("Merged into: ", item.merged_into.label),
    isReworded && createLabelledNote("Originally: ", item.original_wording),
  ];
}

/** Return the function that reloads the list. */
export function createItemList(runAction) {
  const listOptions = {
    getKey: ({ id }) => id,
    formatTotal: (total) => formatCount(total, "item"),
    loadPage: (parameters) => fetchPage("items", parameters),
  };
  const openWordingDialog = createWordingDialog(runAction);
  const openMergeDialog = createMergeDialog(runAction, listOptions, describeItem);

  function createRow(item) {
    const { id, label, withdrawn: isWithdrawn } = item;
    const createRowButton = (name, text, onclick) => createButton(text, label, { name, onclick });
    const separateItem = () => runAction("merge", { id, into: null }, `Separated: ${label}`);
    const toggleWithdrawal = () =>
      runAction("withdraw", { id, withdrawn: !isWithdrawn }, `${isWithdrawn ? "Restored" : "Withdrawn"}: ${label}`);
    return createRowContent(describeItem(item), [
      item.wording !== null && createRowButton("reword", "Edit", () => openWordingDialog(item)),
      item.merged_into
        ? createRowButton("merge", "Separate", separateItem)
        : createRowButton("merge", "Merge", () => openMergeDialog(item)),
      (isWithdrawn || !item.merged_into) &&
        createRowButton("withdraw", isWithdrawn ? "Restore" : "Withdraw", toggleWithdrawal),
    ]);
  }

  return createPagedList(getElement("items"), { ...listOptions, label: "items", createRow });
}
