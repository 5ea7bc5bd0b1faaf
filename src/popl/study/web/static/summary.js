// The respondent's predicted favourites and camp probabilities.

import { createElement, createNote, createUserText, getElement, setText } from "./dom.js";
import { formatPercent } from "./format.js";
import { createThumbnail } from "./media.js";

function createRankChange(item, index, previousRanking) {
  const previousIndex = previousRanking?.length ? previousRanking.findIndex(({ row }) => row === item.row) : index;
  if (previousIndex === index) return "";
  if (previousIndex < 0) return createElement("span", { className: "rank-change up" }, "new");
  const [direction, arrow] = previousIndex > index ? ["up", "▲"] : ["down", "▼"];
  const distance = Math.abs(previousIndex - index);
  const properties = { className: `rank-change ${direction}`, role: "img", ariaLabel: `${direction} ${distance}` };
  return createElement("span", properties, `${arrow} ${distance}`);
}

function renderRanking({ ranking, ranking_note: note, answers }, previousRanking) {
  const createEntry = (item, index) => {
    const lines = [createUserText("p", "label", item.label), createUserText("p", "note", item.detail)];
    lines.push(createThumbnail(item));
    if (answers && item.crowd_rank) lines.push(createNote(`The crowd's no. ${item.crowd_rank.toLocaleString("en")}`));
    return createElement("li", {}, createElement("div", {}, ...lines), createRankChange(item, index, previousRanking));
  };
  getElement("favourites").hidden = !ranking.length;
  setText("ranking-title", answers ? "Your predicted favourites" : "The crowd's favourites");
  getElement("ranking").replaceChildren(...ranking.map(createEntry));
  setText("ranking-note", note);
}

function renderCamps({ camps, camps_note: note, answers }) {
  const maxProbability = Math.max(...camps.map(({ chance }) => chance));
  const createEntry = ({ name, chance: probability, crowd_share: fraction, favourite }) =>
    createElement(
      "li",
      { className: answers && probability === maxProbability ? "nearest" : "" },
      createElement("p", { className: "camp" }, createElement("span", {}, name), formatPercent(probability)),
      createElement("progress", { value: probability, ariaLabel: `Chance of ${name}` }),
      createNote(
        `${formatPercent(fraction)} of the crowd.`,
        ...(favourite ? [" Favourite: ", createElement("bdi", {}, favourite)] : []),
      ),
    );
  getElement("camp-summary").hidden = !camps.length;
  getElement("camps").replaceChildren(...camps.map(createEntry));
  setText("camps-note", note);
}

/** `view` is null if no respondent is shown. */
export function renderSummary(view, previousView) {
  getElement("respondent-summary").hidden = !view?.ranking.length && !view?.camps.length;
  if (!view) return;
  renderRanking(view, previousView?.ranking);
  renderCamps(view);
}
