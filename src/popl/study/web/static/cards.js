// Screens that show each option as a card: pairs, votes and choice tasks.

import { addShortcut, createButton, createElement, createUserText } from "./dom.js";
import { describeOption, getOptions } from "./options.js";
import { createQuestionMedia } from "./question-media.js";

const LONG_TEXT_LENGTH = 120;
const LONG_VALUE_PATTERN = /.{30}|\S{14}/;
const MIN_COLUMN_WIDTH_EM = { shortValues: 8, longValues: 11 };

function createCard(option, heading, button) {
  const createRow = ({ name, value, differs }) => {
    const cells = [createUserText("dt", "", name), createUserText("dd", "", value)];
    return createElement("div", { className: differs ? "differs" : "" }, ...cells);
  };
  const body = createElement("div", {}, heading);
  if (option.media) body.append(createQuestionMedia(option.media));
  body.append(createUserText("div", "content", option.text));
  if (option.isMachineWritten) body.append(createElement("p", { className: "note machine-written" }, "Machine-written"));
  const attributeList = option.attributes.length ? createElement("dl", {}, ...option.attributes.map(createRow)) : "";
  const card = createElement("div", { className: "card" }, body, attributeList, button);
  if (button) {
    card.onclick = ({ target }) => {
      if (!target.closest("button") && card.matches(".clickable > *") && getSelection().isCollapsed) button.click();
    };
  }
  return card;
}

function createCardGrid(options, cards) {
  const attributeCount = options[0].attributes.length;
  const hasLongText = options.some(({ text }) => text.length > LONG_TEXT_LENGTH);
  const className = attributeCount ? "with-attributes" : hasLongText ? "long-texts" : "short-texts";
  const grid = createElement("div", { id: "cards", className }, ...cards);
  grid.classList.toggle("with-media", Boolean(options[0].media));
  grid.style.setProperty("--row-count", attributeCount + 2);
  grid.style.setProperty("--column-count", options.length);
  return grid;
}

/** Stack the cards if their columns would be too narrow. A card is clickable unless it scrolls or has a player. */
export function updateCardLayout(grid) {
  const hasLongValues = [...grid.querySelectorAll("dt, dd")].some((cell) => LONG_VALUE_PATTERN.test(cell.textContent));
  const columnWidthEm = grid.clientWidth / grid.children.length / parseFloat(getComputedStyle(grid).fontSize);
  const isStacked = columnWidthEm < MIN_COLUMN_WIDTH_EM[hasLongValues ? "longValues" : "shortValues"];
  grid.classList.toggle("stacked", isStacked && grid.matches(".with-attributes"));
  const overflowingTexts = [...grid.querySelectorAll(".content")].filter(
    (text) => text.scrollHeight > text.clientHeight,
  );
  for (const text of overflowingTexts) text.tabIndex = 0;
  const hasPlayer = grid.querySelector("audio, video") !== null;
  grid.classList.toggle("clickable", grid.children.length > 1 && !overflowingTexts.length && !hasPlayer);
}

export function createChoiceScreen(question, submit) {
  const options = getOptions(question);
  const cards = options.map((option, index) => {
    const number = index + 1;
    const onclick = () => submit({ choice: option.choice });
    const button = createButton(`Choose ${number}`, describeOption(option), { className: "primary answer", onclick });
    const [arrowKey, hint] = options.length > 2 ? [] : index ? ["ArrowRight", "→"] : ["ArrowLeft", "←"];
    addShortcut(button, arrowKey ? `${number} ${arrowKey}` : `${number}`, hint);
    return createCard(option, createElement("h2", {}, `Option ${number} of ${options.length}`), button);
  });
  const elements = [createCardGrid(options, cards)];
  if (options[0].attributes.some(({ differs }) => differs)) {
    elements.push(createElement("p", { className: "note legend" }, "Shaded rows differ."));
  }
  if (question.none_label) {
    const properties = { id: "none", dir: "auto", onclick: () => submit({ choice: "none" }) };
    elements.push(addShortcut(createButton(question.none_label, "", properties), "0"));
  }
  return elements;
}

export function createVoteScreen(question, submit) {
  const [option] = getOptions(question);
  const createVoteButton = (label, choice) =>
    addShortcut(
      createButton(label, describeOption(option), { className: "primary answer", onclick: () => submit({ choice }) }),
      label[0],
    );
  return [
    createCardGrid([option], [createCard(option, "", "")]),
    createElement("div", { id: "vote" }, createVoteButton("Yes", "left"), createVoteButton("No", "right")),
  ];
}
