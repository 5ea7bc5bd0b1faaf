"use strict";
// Draws the map and the selected cell. Users' texts enter the page only through textContent.
const dataElement = document.getElementById("data");
const { axes, seeds, texts } = JSON.parse(dataElement.textContent);
const mappedTexts = Object.values(texts).filter((text) => text.cell);
mappedTexts.sort((a, b) => b.quality - a.quality || b.isElite - a.isElite);
const elites = mappedTexts.filter((text) => text.isElite);
const visibleAxes = axes.length > 1 ? [0, 1] : [0];
const BATCH_SIZE = 5;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

function appendElement(parent, tag, className = "", content) {
  const element = parent.appendChild(document.createElement(tag));
  element.className = className;
  if (content !== undefined) {
    element.textContent = content;
    element.dir = "auto";
  }
  return element;
}

const getSquareKey = (text) => visibleAxes.map((axis) => text.cell[axis]).join();
const describeCell = (text, axisIndices = [...axes.keys()]) =>
  axisIndices.map((axis) => `${axes[axis].name}: ${axes[axis].bins[text.cell[axis]]}`).join(", ");

function appendText(parent, id) {
  const card = appendElement(parent, "li");
  const text = id < 0 ? { text: seeds[-1 - id], parents: [] } : texts[id];
  const details = [id < 0 ? `Seed ${-id}` : `Text ${id}`];
  if (text.cell) details.push(`${dataElement.dataset.quality} ${text.quality.toFixed(2)}`, describeCell(text));
  if (text.isElite) details.push("best of its cell");
  const body = appendElement(card, "div", "name", text.text);
  if (body.scrollHeight > body.clientHeight) body.tabIndex = 0;
  appendElement(card, "div", "detail", details.join(" · "));
  if (text.feedback) appendElement(card, "div", "detail", `Feedback: ${text.feedback}`);
  const parentCount = text.parents.length;
  if (!parentCount) return card;
  const ancestry = appendElement(card, "details", "ancestry");
  appendElement(ancestry, "summary", "", `Written from ${parentCount} earlier text${parentCount > 1 ? "s" : ""}`);
  const list = appendElement(ancestry, "ol", "texts");
  ancestry.addEventListener("toggle", () => text.parents.forEach((id) => appendText(list, id)), { once: true });
  return card;
}

function selectSquare(button, elite) {
  // A roving tabindex makes the map one stop for the Tab key.
  for (const square of button.parentNode.children) {
    square.setAttribute("aria-pressed", square === button);
    square.tabIndex = square === button ? 0 : -1;
  }
  const panel = document.getElementById("cell");
  const queue = mappedTexts.filter((text) => getSquareKey(text) === getSquareKey(elite));
  panel.replaceChildren();
  appendElement(panel, "h2", "", describeCell(elite, visibleAxes)).tabIndex = -1;
  const cellCount = new Set(queue.map((text) => text.cell.join())).size;
  const hiddenNames = axes.filter((_, axis) => !visibleAxes.includes(axis)).map((axis) => axis.name);
  const countNote = queue.length > 1 ? `${queue.length} texts, the best first.` : "1 text.";
  const mergeNote = ` This square merges ${cellCount} cells, which differ in ${hiddenNames.join(" or ")}.`;
  appendElement(panel, "p", "note", cellCount > 1 ? countNote + mergeNote : countNote);
  const list = appendElement(panel, "ol", "texts");
  const moreButton = appendElement(panel, "button", "more", "Show more");
  const appendBatch = () => {
    const cards = queue.splice(0, BATCH_SIZE).map((text) => appendText(list, text.id));
    moreButton.hidden = !queue.length;
    return cards;
  };
  // The first new text takes the focus, which would otherwise be lost when the button is hidden.
  moreButton.onclick = () => Object.assign(appendBatch()[0], { tabIndex: -1 }).focus();
  appendBatch();
  return panel;
}

// The nearest filled square in a direction, with a penalty for leaving the row or column.
function findNeighbour(button, [stepX, stepY]) {
  const getCoordinates = (square) => [...square.dataset.cell.split(",").map(Number), 0];
  const [x, y] = getCoordinates(button);
  const computeCost = (square) => {
    const [dx, dy] = [getCoordinates(square)[0] - x, getCoordinates(square)[1] - y];
    const distance = dx * stepX + dy * stepY;
    return distance > 0 ? distance + 100 * Math.abs(dx * stepY + dy * stepX) : Infinity;
  };
  const squares = [...button.parentNode.children];
  return squares.reduce((best, square) => (computeCost(square) < computeCost(best) ? square : best), button);
}

function appendAxis(frame, axis, orientation) {
  const labels = appendElement(frame, "div", `labels ${orientation} ${axis.ends ? "scale" : "categories"}`);
  for (const label of axis.ends ?? axis.bins) appendElement(labels, "span", "", label).title = label;
  appendElement(frame, "div", `axis ${orientation}`, axis.name);
}

function drawMap() {
  const map = document.getElementById("map");
  map.replaceChildren();
  const [xAxis, yAxis] = visibleAxes.map((axis) => axes[axis]);
  const frame = appendElement(map, "div", yAxis ? "frame" : "frame one-axis");
  const grid = appendElement(appendElement(frame, "div", "cells"), "div", "grid");
  const rowCount = yAxis ? yAxis.bins.length : 1;
  grid.style.setProperty("--columns", xAxis.bins.length);
  grid.style.setProperty("--rows", rowCount);
  appendAxis(frame, xAxis, "horizontal");
  if (yAxis) appendAxis(frame, yAxis, "vertical");
  const [maxQuality, minQuality] = [elites[0].quality, elites.at(-1).quality];
  const drawnKeys = new Set();
  for (const elite of elites) {
    // With more than two axes, a square merges several cells and shows the best.
    if (drawnKeys.has(getSquareKey(elite))) continue;
    drawnKeys.add(getSquareKey(elite));
    const button = appendElement(grid, "button");
    const level = maxQuality > minQuality ? (elite.quality - minQuality) / (maxQuality - minQuality) : 1;
    button.style.gridArea = `${yAxis ? rowCount - elite.cell[visibleAxes[1]] : 1} / ${elite.cell[visibleAxes[0]] + 1}`;
    button.style.setProperty("--level", level);
    button.dataset.cell = getSquareKey(elite);
    button.title = button.ariaLabel = `${describeCell(elite, visibleAxes)}: ${elite.quality.toFixed(2)}`;
    button.onclick = ({ detail: clickCount }) => {
      const heading = selectSquare(button, elite).firstChild;
      if (clickCount) heading.scrollIntoView({ block: "nearest" });
      else heading.focus(); // activated by Enter or the space bar
    };
    button.onfocus = () => button.getAttribute("aria-pressed") === "true" || selectSquare(button, elite);
    button.onkeydown = (event) => {
      if (!DIRECTIONS[event.key]) return;
      event.preventDefault();
      findNeighbour(button, DIRECTIONS[event.key]).focus();
    };
  }
  selectSquare(grid.firstChild, elites[0]);
}

function appendAxisSelectors() {
  const selects = ["Across", "Up"].map((name, dimension) => {
    const label = appendElement(document.getElementById("axis-selectors"), "label", "", name);
    const select = appendElement(label, "select");
    axes.forEach((axis) => appendElement(select, "option", "", axis.name));
    select.selectedIndex = dimension;
    select.onchange = () => {
      const other = 1 - dimension;
      if (select.selectedIndex === visibleAxes[other]) selects[other].selectedIndex = visibleAxes[dimension];
      selects.forEach(({ selectedIndex }, index) => (visibleAxes[index] = selectedIndex));
      drawMap();
    };
    return select;
  });
}

document.getElementById("cell")?.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") document.querySelector("#map [aria-pressed=true]").focus();
});

if (elites.length) {
  if (axes.length > 2) appendAxisSelectors();
  drawMap();
}
