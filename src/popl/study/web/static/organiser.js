// The organiser's page: polls the study's state, runs actions, and switches between views.

import { getElement, renderInPlace, setText } from "./dom.js";
import { downloadFile } from "./downloads.js";
import { formatCount } from "./format.js";
import { setRequestPending } from "./input-guard.js";
import { createItemList } from "./item-list.js";
import { announceMessage, scheduleSlowNotice, showNotice } from "./notice.js";
import { fetchState } from "./organiser-api.js";
import { createRespondentList } from "./respondent-list.js";
import { createResultSections } from "./results.js";
import { createSuggestionLists } from "./suggestion-lists.js";

const POLL_INTERVAL_MS = 2000;

let state = null;
let activeView = "results";
let renderedResultsJson = null;
let listRevision = null; // the revision at which the active view's list was loaded
let actionCount = 0;
let isActionPending = false;
let hasPollFailed = false;

const suggestionLists = createSuggestionLists(runAction, () => state.waiting);
// Polling does not reload these lists, because rows could shift and a click would then act on the wrong row.
const RELOAD_BY_VIEW = {
  suggestions: suggestionLists.reloadDecided,
  items: createItemList(runAction),
  respondents: createRespondentList(runAction),
};

function formatCounts({ closed, answers, people, items, excluded_people: excludedCount }) {
  return (
    `${closed ? "Closed" : "Open"}: ${formatCount(answers, "answer")} from ${formatCount(people, "person", "people")}` +
    (items === null ? "" : `, on ${formatCount(items, "item")}`) +
    (excludedCount ? `. ${formatCount(excludedCount, "person", "people")} excluded` : "")
  );
}

function renderResultsView(isDesigned) {
  const container = getElement("results");
  const { results } = state;
  const placeholder = state.updating ? "Updating after your change…" : "Results appear here as answers come.";
  getElement("results-placeholder").hidden = Boolean(results);
  setText("results-placeholder", placeholder);
  setText("fit-error", state.fit_error ? `The crowd could not be fitted. ${state.fit_error}` : "");
  if (renderedResultsJson === JSON.stringify(results)) return;
  renderedResultsJson = JSON.stringify(results);
  const sections = results ? createResultSections(results, isDesigned) : [];
  renderInPlace(container, () => container.replaceChildren(...sections));
}

async function reloadActiveList() {
  const { revision } = state;
  await RELOAD_BY_VIEW[activeView]?.();
  listRevision = revision;
}

async function renderState(nextState) {
  state = nextState;
  const isDesigned = state.kind === "choice" || state.kind === "best_worst";
  getElement("views").hidden = getElement("controls").hidden = false;
  getElement("items-tab").hidden = getElement("suggestions-tab").hidden = isDesigned;
  getElement("start-drafts").hidden = !state.can_draft;
  getElement("start-drafts").ariaDisabled = state.drafting || !state.answers;
  setText("title", state.title);
  setText("link-query", state.respondent_parameter ? `?${state.respondent_parameter}=ID` : "");
  setText("answer-count", formatCounts(state));
  setText("suggestions-tab", state.waiting.length ? `Suggestions (${state.waiting.length})` : "Suggestions");
  setText("download-items", isDesigned ? "Design" : "Items");
  setText("toggle-closed", state.closed ? "Open it again" : "Close the study");
  setText("drafts-note", state.drafting ? "Drafting. This takes a few minutes." : state.drafts_note);
  renderResultsView(isDesigned);
  await suggestionLists.reloadWaiting();
  if (listRevision !== state.revision) await reloadActiveList();
}

/** POST `body` to `path`. On success, close an open dialog and announce `message`. */
async function runAction(path, body, message) {
  actionCount += 1;
  setRequestPending((isActionPending = true));
  scheduleSlowNotice("Still saving… The connection is slow.");
  try {
    const nextState = await fetchState(path, body);
    showNotice("");
    document.querySelector("dialog[open]")?.close();
    announceMessage(message);
    await renderState(nextState);
  } catch (error) {
    showNotice(error.message);
  }
  setRequestPending((isActionPending = false));
}

async function pollState() {
  const previousActionCount = actionCount;
  try {
    const nextState = isActionPending ? null : await fetchState("state");
    // A reply that overlaps an action may predate it.
    if (nextState && actionCount === previousActionCount) {
      await renderState(nextState);
      if (hasPollFailed) showNotice("");
      hasPollFailed = false;
    }
  } catch (error) {
    hasPollFailed = true;
    showNotice(error.message);
  }
  setTimeout(pollState, POLL_INTERVAL_MS);
}

function showView(view) {
  activeView = view;
  listRevision = null;
  showNotice("");
  for (const tab of document.querySelectorAll("[data-view]")) {
    tab.ariaCurrent = tab.dataset.view === view;
    getElement(`${tab.dataset.view}-view`).hidden = tab.dataset.view !== view;
  }
  reloadActiveList().catch((error) => {
    hasPollFailed = true; // the next poll loads the list again
    showNotice(error.message);
  });
}

setText("respondent-link", getElement("respondent-link").href);
getElement("toggle-closed").onclick = () =>
  runAction("close", { closed: !state.closed }, state.closed ? "The study is open." : "The study is closed.");
getElement("start-drafts").onclick = ({ target }) => target.ariaDisabled !== "true" && runAction("draft", {}, "");
getElement("refresh-respondents").onclick = () => showView("respondents");
for (const tab of document.querySelectorAll("[data-view]")) tab.onclick = () => showView(tab.dataset.view);
for (const button of document.querySelectorAll("[data-file]")) button.onclick = () => downloadFile(button);

pollState();
