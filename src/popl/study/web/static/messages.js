// The texts that describe a session's state to the respondent.

import { formatCount, truncateText } from "./format.js";
import { describeOption, getOptions } from "./options.js";

const MAX_NOTICE_OPTION_LENGTH = 80;

function describeAnswer({ choice, worst }, question) {
  if (question.kind === "vote") return { left: "Yes", right: "No", skip: "Pass" }[choice];
  const options = getOptions(question);
  const describeChoice = (value) => {
    const index = options.findIndex((option) => option.choice === value);
    if (index < 0) return value === "none" ? question.none_label : `a ${value}`;
    const description = options[index].text || describeOption(options[index]);
    return `option ${index + 1} (${truncateText(description, MAX_NOTICE_OPTION_LENGTH)})`;
  };
  return worst ? `${describeChoice(choice)} as best and ${describeChoice(worst)} as worst` : describeChoice(choice);
}

export function getNotice({ phase, outcome, view }) {
  switch (outcome?.type) {
    case "error":
      return phase === "failed" ? "" : outcome.error.message;
    case "closed":
      return "The study has closed, so that was not saved.";
    case "replaced":
      return "That question is no longer open, so that was not saved.";
    case "conflict":
      return "Another tab or device has answered meanwhile, so that was not saved.";
    case "savedEarlier": {
      if (outcome.action.isUndo) return "Your earlier Undo had been saved, so that answer was not.";
      const answer = describeAnswer(outcome.action, outcome.question);
      return `Your first answer had been saved, and it counted: ${answer}.${view.can_undo ? " Undo changes it." : ""}`;
    }
    default:
      return "";
  }
}

export function getIdeaStatus({ ideaRequest, ideaOutcome }) {
  if (ideaRequest) return "Sending…";
  if (ideaOutcome?.type === "saved") return "Thank you. Others will see it if the organiser approves it.";
  return ideaOutcome?.error.message ?? "";
}

/** Return the `title` and `message` of the screen. Without a `title`, the page shows the study's question. */
export function getScreenText({ phase, view, outcome }, isPanel) {
  switch (phase) {
    case "joining":
    case "loading":
      return { message: "Loading…" };
    case "failed":
      if (isPanel && outcome.error.status === 401) {
        return { title: "That was not saved", message: "Your link has been opened in another browser." };
      }
      return { title: "The study could not be loaded", message: outcome.error.message };
    case "superseded":
      return {
        title: "This tab is no longer in use",
        message: "A new person has started in another tab of this browser. If that was you, go on in that tab.",
      };
    case "confirming": {
      const activity = view.answers ? `given ${formatCount(view.answers, "answer")}` : "started";
      const message = isPanel
        ? `Somebody has already ${activity} with this link. If that was not you, open the link that you were sent.`
        : `Somebody has already ${activity} in this browser.`;
      return { title: "Not you?", message };
    }
    default: {
      if (view.question) return { title: view.question.text, message: "" };
      const sentences = [
        view.closed ? "It takes no more answers." : "There are no more questions.",
        view.answers && "Your answers are saved.",
        view.completion_url ? "Follow the link to complete the study." : "You can close this page.",
      ];
      const title = view.closed ? "This study is closed" : "Thank you";
      return { title, message: sentences.filter(Boolean).join(" ") };
    }
  }
}

function describeSavedAction({ isUndo, choice }, previousQuestion) {
  if (isUndo) return "Undone.";
  if (choice !== "skip") return "Answer saved.";
  return previousQuestion.kind === "vote" ? "Passed." : "Skipped.";
}

function describeQuestion({ question, number, length }, title) {
  const options = getOptions(question);
  const formatOption = (option, index) =>
    `${options.length > 1 ? `Option ${index + 1}: ` : ""}${describeOption(option)}.`;
  const descriptions = question.kind === "choice" ? [`${options.length} options.`] : options.map(formatOption);
  return [`Question ${number}${length ? ` of ${length}` : ""}.`, title, ...descriptions].join(" ");
}

/** Return what a screen reader says when a screen appears. */
export function getAnnouncement({ phase, view, outcome }, previousView, { title, message }) {
  const prefix = outcome?.type === "saved" ? `${describeSavedAction(outcome.action, previousView.question)} ` : "";
  if (phase === "answering" && view.question) return prefix + describeQuestion(view, title);
  if (phase === "joining" || phase === "loading") return message;
  return `${prefix}${title}${title.endsWith("?") ? "" : "."} ${message}`;
}
