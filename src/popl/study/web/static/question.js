// The current question, of any kind, and the buttons below it.

import { createBestWorstScreen } from "./best-worst.js";
import { createChoiceScreen, createVoteScreen, updateCardLayout } from "./cards.js";
import { addShortcut, createButton, createElement, createUserText, getElement } from "./dom.js";
import { getOptions } from "./options.js";
import { updateAnswerButtons } from "./question-media.js";
import { UNDO } from "./session.js";

const MAX_SHORTCUT_DIGIT = 9;
const FADE_DURATION_MS = 180;

function createProfileScreen(question, submit) {
  const buttons = getOptions(question).map(({ choice, text }) => {
    const button = createButton(text, "", { dir: "auto", onclick: () => submit({ choice }) });
    return choice <= MAX_SHORTCUT_DIGIT ? addShortcut(button, `${choice}`) : button;
  });
  return [createElement("div", { id: "profile" }, ...buttons)];
}

/** By kind of question: its screen, and `[label, choice, keys]` for each response that chooses no option. */
const SCREENS = {
  pair: { createScreen: createChoiceScreen, abstentions: [["It's a tie", "tie", "T"], ["Skip", "skip", "S"]] },
  vote: { createScreen: createVoteScreen, abstentions: [["Pass", "skip", "P S"]] },
  choice: { createScreen: createChoiceScreen, abstentions: [] },
  best_worst: { createScreen: createBestWorstScreen, abstentions: [] },
  profile: { createScreen: createProfileScreen, abstentions: [["Prefer not to say", "skip", "S"]] },
};

function createPrompt(messages) {
  const children = messages.flatMap(({ role, content }) => [
    createElement("h2", {}, role || "Prompt"),
    createUserText("p", "", content),
  ]);
  return createElement("div", { id: "prompt", role: "region", ariaLabel: "Prompt", tabIndex: 0 }, ...children);
}

export function updateQuestionLayout() {
  if (getElement("cards")) updateCardLayout(getElement("cards"));
}

/** `question` may be null. `submit(action)` is called with a response. */
export function renderQuestion(question, submit) {
  const container = getElement("question");
  container.hidden = !question;
  container.replaceChildren();
  if (!question) return;
  container.dataset.kind = question.kind;
  if (question.prompt?.length) container.append(createPrompt(question.prompt));
  container.append(...SCREENS[question.kind].createScreen(question, submit));
  updateQuestionLayout();
  if (!matchMedia("(prefers-reduced-motion)").matches) container.animate({ opacity: [0.3, 1] }, FADE_DURATION_MS);
}

export function renderActions({ question, can_undo: canUndo }, submit) {
  const createActionButton = (label, action, keys, properties) =>
    addShortcut(createButton(label, "", { onclick: () => submit(action), ...properties }), keys, keys[0]);
  const abstentions = SCREENS[question?.kind]?.abstentions ?? [];
  getElement("actions").replaceChildren(
    ...abstentions.map(([label, choice, keys]) =>
      createActionButton(label, { choice }, keys, { className: choice === "skip" ? "" : "answer" }),
    ),
    createActionButton("Undo", UNDO, "U", { id: "undo", disabled: !canUndo }),
  );
  updateAnswerButtons();
}
