// The organiser's lists of waiting and decided suggestions.

import { createButton, createNote, createUserText, getElement } from "./dom.js";
import { formatCount } from "./format.js";
import { fetchPage } from "./organiser-api.js";
import { createPagedList, createRowContent } from "./paged-list.js";

const WAITING_PAGE_SIZE = 10;
const APPROVE = { label: "Approve", approved: true, message: "Approved" };
const DECLINE = { label: "Decline", approved: false, message: "Declined" };
const REOPEN = { label: "Back to waiting", approved: null, message: "Waiting again" };
const STATUSES = {
  waiting: { prefix: "", decisions: [APPROVE, DECLINE] },
  approved: { prefix: "Approved. ", decisions: [DECLINE, REOPEN] },
  declined: { prefix: "Declined. ", decisions: [APPROVE, REOPEN] },
};

/** Return the functions that reload each list. */
export function createSuggestionLists(runAction, getWaitingSuggestions) {
  function createRow({ id, text, machine_written: isMachineWritten, status = "waiting" }) {
    const { prefix, decisions } = STATUSES[status];
    const source = isMachineWritten ? "Machine-written" : "From a respondent";
    const createDecisionButton = ({ label, approved, message }) =>
      createButton(label, text, {
        name: label,
        onclick: () => runAction("decide", { id, approved }, `${message}: ${text}`),
      });
    const lines = [createUserText("p", "label", text), createNote(prefix + source)];
    return createRowContent(lines, decisions.map(createDecisionButton));
  }

  const rowOptions = { createRow, getKey: ({ id }) => id };
  return {
    reloadWaiting: createPagedList(getElement("waiting"), {
      ...rowOptions,
      label: "waiting suggestions",
      formatTotal: (total) => (total ? formatCount(total, "suggestion") : "Nothing is waiting."),
      loadPage: ({ offset }) => ({
        rows: getWaitingSuggestions().slice(offset, offset + WAITING_PAGE_SIZE),
        total: getWaitingSuggestions().length,
        page_size: WAITING_PAGE_SIZE,
      }),
    }),
    reloadDecided: createPagedList(getElement("decided"), {
      ...rowOptions,
      label: "decided suggestions",
      formatTotal: (total) => (total ? formatCount(total, "suggestion") : "None yet."),
      loadPage: (parameters) => fetchPage("decided", parameters),
    }),
  };
}
