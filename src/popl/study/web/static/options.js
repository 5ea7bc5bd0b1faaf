// One representation of the options of every kind of question.

import { truncateText } from "./format.js";

const MAX_DESCRIPTION_TEXT_LENGTH = 200;

/** Return `{choice, text, media, isMachineWritten, attributes}` for each option. `choice` is the value to submit. */
export function getOptions({ kind, options, attributes, ...question }) {
  if (kind === "pair" || kind === "vote") {
    return (kind === "vote" ? ["left"] : ["left", "right"]).map((side) => ({
      choice: side,
      text: question[side],
      media: question.media[side],
      isMachineWritten: question.machine_written.includes(side),
      attributes: attributes.map(({ name, differs, [side]: value }) => ({ name, value, differs })),
    }));
  }
  return options.map((text, index) => ({
    choice: index + 1,
    text,
    isMachineWritten: false,
    attributes: (attributes ?? []).map(({ name, values }) => ({ name, value: values[index], differs: false })),
  }));
}

/** Return one line that identifies `option`, for accessible names and messages. */
export function describeOption({ text, media, isMachineWritten, attributes }) {
  const parts = [
    media && truncateText(media.alt, MAX_DESCRIPTION_TEXT_LENGTH),
    truncateText(text, MAX_DESCRIPTION_TEXT_LENGTH),
    isMachineWritten && "machine-written",
    ...attributes.map(({ name, value }) => `${name} ${value}`),
  ];
  return parts.filter(Boolean).join(", ");
}
