// The results on the organiser's page.

import { createElement, createNote, createTable, createUserText, withId } from "./dom.js";
import { formatCount, formatPercent } from "./format.js";
import { createThumbnail } from "./media.js";

const EFFECT_FORMAT = new Intl.NumberFormat("en", {
  maximumFractionDigits: 2,
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
});

const formatScore = (value) => value?.toFixed(2) ?? "?";
const formatInterval = ({ low, high }, value, formatValue) =>
  `${formatValue(value)} (${formatValue(low)} to ${formatValue(high)})`;
const formatVotes = ({ approval, yes, no, passes }) =>
  `${formatPercent(approval)} approval (${yes} yes, ${no} no, ${formatCount(passes, "pass", "passes")})`;

// Each column is a header and a function from an item to its cell.
const COMPARISON_COLUMNS = [
  ["Win rate", (item) => formatPercent(item.win_rate)],
  ["Score (95% interval)", (item) => formatInterval(item, item.score, formatScore)],
  ["Fair score", (item) => formatScore(item.fair)],
];
const VOTE_COLUMNS = [
  ["Approval (95% interval)", (item) => formatInterval(item, item.approval, formatPercent)],
  ["Yes", (item) => item.yes.toLocaleString("en")],
  ["No", (item) => item.no.toLocaleString("en")],
  ["Passes", (item) => item.passes.toLocaleString("en")],
];

const createSection = (heading, ...children) =>
  createElement("section", {}, createElement("h2", {}, heading), ...children);

const createScrollRegion = (ariaLabel, table) =>
  createElement("div", { className: "scroll", tabIndex: 0, role: "region", ariaLabel }, table);

function createFitNote({ answers, converged }, units = "") {
  const caveat = converged ? "" : " Sampling has not converged, so figures may vary between refits.";
  return withId("fit-note", createNote(`From ${formatCount(answers, "answer")}. ${units}`.trim() + caveat));
}

/** `item.detail` says whether the item is machine-written, so it accompanies every `item.label`. */
const describeItem = (item) => [
  createUserText("span", "", item.label),
  createUserText("p", "note", item.detail),
  createThumbnail(item),
];

const createItem = (item, ...children) => createElement("li", {}, ...describeItem(item), ...children);

const createOverflowNotes = (count) => (count ? [createNote(`And ${formatCount(count, "more item")}.`)] : []);

/** List the `items`, each with its votes by group where it has them. */
function createItemList(id, { items, count }, groups = []) {
  const createVotesLine = (votes, index) =>
    createNote(`${groups.length > 1 ? `${groups[index].name}: ` : ""}${formatVotes(votes)}`);
  const entries = items.map((item) => createItem(item, ...(item.groups ?? []).map(createVotesLine)));
  return [createElement("ul", { id }, ...entries), ...createOverflowNotes(count - items.length)];
}

function createPickSection({ fair_pick: pick, unasked }) {
  const headline = pick ? (pick.item?.label ?? "Too early to say") : "No single pick";
  const section = createSection("The fair pick", createElement("p", { id: "pick", dir: "auto" }, headline));
  section.className = "panel";
  if (!pick?.item) {
    const note = pick?.note ?? "These items answer different prompts, so they are not alternatives.";
    section.append(createElement("p", { id: "pick-note" }, note));
    return section;
  }
  const caveat = unasked.count ? ` That allows for ${formatCount(unasked.count, "item")} with no answers yet.` : "";
  const note = `The chance that no other item is clearly fairer is ${formatPercent(pick.probability)}.${caveat}`;
  section.append(
    withId("pick-detail", createUserText("p", "note", pick.item.detail)),
    createThumbnail(pick.item),
    createElement("p", { id: "pick-note" }, note),
  );
  if (pick.ties.count) {
    section.append(createElement("p", {}, "Probably about as fair:"), ...createItemList("ties", pick.ties));
  }
  return section;
}

function createCampsSection({ summary, groups }) {
  const createCard = ({ name, share, favourites }) =>
    createElement(
      "div",
      { className: "card" },
      createElement("p", { className: "camp" }, createElement("b", {}, name), formatPercent(share)),
      createElement("ol", {}, ...favourites.map((item) => createItem(item))),
    );
  return createSection(
    "Camps",
    createElement("p", { id: "summary" }, summary),
    createElement("div", { id: "groups" }, ...(groups.length > 1 ? groups.map(createCard) : [])),
  );
}

function createCommonGroundSection({ groups, common_ground: list, has_votes: hasVotes }) {
  const subject = groups.length > 1 ? "Every group" : "The crowd";
  const predicate = hasVotes ? "accepts these more often than not" : "ranks these in its upper half";
  const definition = `${subject} ${predicate}, and so do nine people in ten.`;
  const note = withId("common-ground-note", createNote(list.count ? definition : "None is established so far."));
  return createSection("Common ground", note, ...createItemList("common-ground", list, groups));
}

function createDividingSection({ groups, dividing: list }) {
  if (!list || groups.length < 2) return "";
  const note = list.count ? "The groups differ on these, the most on the first." : "None is established so far.";
  return createSection("Dividing statements", createNote(note), ...createItemList("dividing", list, groups));
}

function createLeaderboardSection(results) {
  const { ranking, unasked, has_votes: hasVotes } = results;
  const columns = hasVotes ? VOTE_COLUMNS : COMPARISON_COLUMNS;
  const createHeader = (item) => createElement("th", { scope: "row" }, ...describeItem(item));
  const createValueCells = (item) => columns.map(([, formatValue]) => createElement("td", {}, formatValue(item)));
  const createUnaskedCell = ({ passes }) =>
    createElement("td", { colSpan: columns.length }, passes ? "only passes so far" : "not asked yet");
  const rows = [
    ...ranking.items.map((item) => [createHeader(item), ...createValueCells(item)]),
    ...unasked.items.map((item) => [createHeader(item), createUnaskedCell(item)]),
  ];
  const units = hasVotes ? "Approval is the estimated share of the crowd that says yes." : "Scores are in logits.";
  return createSection(
    "Leaderboard",
    createFitNote(results, units),
    createScrollRegion("Leaderboard", createTable("leaderboard", ["Item", ...columns.map(([name]) => name)], rows)),
    ...createOverflowNotes(ranking.count + unasked.count - rows.length),
  );
}

/** The leading text columns of `results.rows` become one row header, so that the numbers fit on a phone. */
function createEffectsSection(results) {
  const { columns, rows, caption } = results;
  const labelCount = 1 + columns.findLastIndex((_, index) => rows.some((row) => typeof row[index] === "string"));
  const joinLabels = (row) => row.slice(0, labelCount).filter(Boolean).join(": ");
  const createCells = (row) => [
    createElement("th", { scope: "row", dir: "auto" }, joinLabels(row)),
    ...row.slice(labelCount).map((value) => createElement("td", {}, value === null ? "?" : EFFECT_FORMAT.format(value))),
  ];
  const table = createTable("effects", [joinLabels(columns), ...columns.slice(labelCount)], rows.map(createCells));
  const notes = [createElement("p", {}, caption), createFitNote(results)];
  return createSection("Effects", ...notes, createScrollRegion("Effects", table));
}

/** Return the sections that present `results`, which is not null. */
export function createResultSections(results, isDesigned) {
  const factories = isDesigned
    ? [createEffectsSection]
    : [createPickSection, createCampsSection, createCommonGroundSection, createDividingSection, createLeaderboardSection];
  return factories.map((factory) => factory(results));
}
