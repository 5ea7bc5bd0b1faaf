// The respondent's page: connects the session's state machine to the DOM.

import { fetchJson } from "./api.js";
import { getElement, setText } from "./dom.js";
import { formatCount } from "./format.js";
import { debounceInput, setRequestPending } from "./input-guard.js";
import { getAnnouncement, getIdeaStatus, getNotice, getScreenText } from "./messages.js";
import { announceMessage, scheduleSlowNotice, showNotice } from "./notice.js";
import { renderActions, renderQuestion, updateQuestionLayout } from "./question.js";
import { createSession, isActive } from "./session.js";
import { handleShortcut } from "./shortcuts.js";
import { createStoredValue } from "./storage.js";
import { renderSummary } from "./summary.js";

const { study: studyId, question: defaultTitle, respondentParameter } = document.documentElement.dataset;
const isPanel = respondentParameter !== "";
const respondentId = isPanel ? (new URLSearchParams(location.search).get(respondentParameter) ?? "") : null;
const storageScope = isPanel ? `${studyId}-${respondentId}` : studyId;

const dispatch = createSession({
  respondentId,
  tokenStore: createStoredValue(`popl-${storageScope}`),
  ownerStore: createStoredValue(`popl-owner-${storageScope}`),
  fetchJson,
  getTime: () => Date.now(),
  onChange: renderState,
});

const submitAction = (action) => dispatch("submit", { action });
const getVisibleView = (state) => (isActive(state) ? state.view : null);

function renderScreen(state, previousState) {
  const [view, previousView] = [state, previousState].map(getVisibleView);
  const { title: screenTitle, message } = getScreenText(state, isPanel);
  const title = screenTitle || defaultTitle;
  const visibilityById = {
    panel: message,
    retry: state.phase === "failed" && state.outcome.error.status !== 422,
    "confirm-session": state.phase === "confirming",
    "reject-session": state.phase === "confirming" && !isPanel,
    restart: state.phase === "superseded",
    completion: view?.completion_url,
    actions: view && !view.closed,
    "suggestion-form": view?.suggestions,
    identity: view && !isPanel,
  };
  for (const [id, isVisible] of Object.entries(visibilityById)) getElement(id).hidden = !isVisible;
  setText("title", title);
  setText("message", message);
  setText("progress", view?.question && view.length ? `${view.number} of ${view.length}` : "");
  setText("answer-count", !view ? "" : view.answers ? `${formatCount(view.answers, "answer")} saved` : "No answers yet");
  setText("respondent-name", view?.name ?? "");
  getElement("completion").href = view?.completion_url ?? "";
  renderSummary(view, previousView);
  renderQuestion(view?.question, submitAction);
  if (view) renderActions(view, submitAction);
  announceMessage(getAnnouncement(state, previousView, { title, message }));
  if (!(view?.suggestions && document.activeElement === getElement("idea"))) {
    getElement("title").focus({ preventScroll: true });
    if (getElement("title").getBoundingClientRect().top < 0) scrollTo(0, 0);
  }
  debounceInput();
}

function renderState(state, previousState) {
  const view = getVisibleView(state);
  if (view ? view !== getVisibleView(previousState) : state.phase !== previousState.phase) {
    renderScreen(state, previousState);
  }
  setRequestPending(state.request !== null);
  if (!state.request) showNotice(getNotice(state));
  else if (state.request !== previousState.request) {
    scheduleSlowNotice(state.phase === "saving" ? "Still saving… The connection is slow." : "Still connecting…");
  }
  const draft = view ? state.draft : "";
  if (getElement("idea").value !== draft) getElement("idea").value = draft;
  setText("idea-status", getIdeaStatus(state));
}

getElement("retry").onclick = () => dispatch("open");
getElement("confirm-session").onclick = () => dispatch("confirm");
getElement("reject-session").onclick = getElement("restart").onclick = () => dispatch("restart");
getElement("end-session").onclick = () => {
  if (confirm("The answers so far stay saved, but you cannot come back to them. Start as a new person?")) {
    dispatch("restart");
  }
};
getElement("idea").oninput = ({ target }) => dispatch("editIdea", { draft: target.value });
getElement("suggestion-form").onsubmit = (event) => {
  event.preventDefault();
  dispatch("sendIdea");
};
addEventListener("keydown", handleShortcut);
addEventListener("resize", updateQuestionLayout);
addEventListener("storage", () => dispatch("storageChange"));
// A page from the back/forward cache is treated as a new visit.
addEventListener("pageshow", ({ persisted }) => persisted && dispatch("open"));

dispatch("open");
