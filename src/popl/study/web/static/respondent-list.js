// The organiser's list of respondents.

import { createButton, createElement, createNote, createUserText, getElement } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";
import { fetchPage } from "./organiser-api.js";
import { createPagedList, createRowContent } from "./paged-list.js";

const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Return the function that reloads the list. */
export function createRespondentList(runAction) {
  function createRow({ name, answers, started_at: startTime, seconds_per_answer: seconds, careless, excluded }) {
    const statistics = [
      formatCount(answers, "answer"),
      seconds !== null && `${seconds.toFixed(1)} s an answer`,
      careless !== null && `${formatPercent(careless)} chance of being careless`,
    ];
    const status = [excluded && "Excluded.", startTime !== null && `Started ${DATE_FORMAT.format(1000 * startTime)}`];
    const onclick = () =>
      runAction("exclude", { name, excluded: !excluded }, `${excluded ? "Included" : "Excluded"}: ${name}`);
    return createRowContent(
      [
        createUserText("p", excluded ? "label inactive" : "label", name),
        createElement("p", {}, statistics.filter(Boolean).join(", ")),
        createNote(status.filter(Boolean).join(" ")),
      ],
      [createButton(excluded ? "Include" : "Exclude", name, { name: "exclude", onclick })],
    );
  }

  return createPagedList(getElement("respondents"), {
    label: "respondents",
    createRow,
    getKey: ({ name }) => name,
    formatTotal: (total) => formatCount(total, "respondent"),
    loadPage: (parameters) => fetchPage("respondents", parameters),
  });
}
