// The best-worst screen: two groups of radio buttons, and a button that submits both selections.

import { addShortcut, createButton, createElement, createTable, createUserText } from "./dom.js";
import { describeOption, getOptions } from "./options.js";

export function createBestWorstScreen(question, submit) {
  const options = getOptions(question);
  const status = createElement("p", { className: "note legend", role: "status" });
  const [bestInputs, worstInputs] = ["Best", "Worst"].map((name) =>
    options.map((option) =>
      createElement("input", { type: "radio", name, ariaLabel: `${name}: ${describeOption(option)}` }),
    ),
  );
  const findChecked = (inputs) => options[inputs.findIndex((input) => input.checked)];

  function submitSelection() {
    const [best, worst] = [bestInputs, worstInputs].map(findChecked);
    if (best && worst) return submit({ choice: best.choice, worst: worst.choice });
    status.textContent = `Select the ${best ? "worst" : worst ? "best" : "best and the worst"} first.`;
  }
  const nextButton = createButton("Next", "", { id: "next", className: "primary", onclick: submitSelection });

  function selectInput(input, index) {
    bestInputs[index].checked = worstInputs[index].checked = false;
    input.checked = true;
    status.textContent = "";
  }

  /** The first digit selects the best, the second the worst, and a third starts again. */
  function selectByDigit(index) {
    const isComplete = findChecked(bestInputs) && findChecked(worstInputs);
    if ((isComplete ? worstInputs : bestInputs)[index].checked) return; // a repeated digit
    if (isComplete) for (const input of [...bestInputs, ...worstInputs]) input.checked = false;
    const input = (findChecked(bestInputs) ? worstInputs : bestInputs)[index];
    selectInput(input, index);
    status.textContent = `${input.ariaLabel}.`;
    (findChecked(worstInputs) ? nextButton : input).focus();
  }

  function createCells(option, index) {
    const [bestCell, worstCell] = [bestInputs[index], worstInputs[index]].map((input) => {
      input.onchange = () => selectInput(input, index);
      return createElement("td", {}, createElement("label", {}, input));
    });
    const header = createElement("th", { scope: "row" }, createUserText("span", "content", option.text));
    addShortcut(header, `${index + 1}`).addEventListener("shortcut", (event) => {
      event.preventDefault();
      selectByDigit(index);
    });
    return [bestCell, header, worstCell];
  }

  const table = createTable("best-worst", ["Best", "Item", "Worst"], options.map(createCells));
  const keyboardHelp = "Or type the number of the best, then that of the worst, then Enter.";
  return [table, createElement("p", { className: "note legend keyboard-help" }, keyboardHelp), nextButton, status];
}
