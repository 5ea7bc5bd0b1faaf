// The organiser's requests. The secret stays in the link's fragment, and is sent only in a header.

import { CONNECTION_ERROR, fetchJson, fetchResponse } from "./api.js";

const DOWNLOAD_TIMEOUT_MS = 30 * 60_000; // a report needs a new fit

const getSecret = () => encodeURIComponent(location.hash.slice(1)) || "none";

/** Return the organiser's state, after the action at `path` if `body` is given. */
export const fetchState = (path, body) =>
  fetchJson(`organiser/${path}`, { token: getSecret(), requiredField: "revision", body });

/** Return `{rows, total, page_size}`. */
export const fetchPage = (path, parameters) =>
  fetchJson(`organiser/${path}?${new URLSearchParams(parameters)}`, { token: getSecret(), requiredField: "rows" });

export async function fetchFile(name) {
  let detail;
  try {
    const options = { token: getSecret(), timeoutMs: DOWNLOAD_TIMEOUT_MS };
    const response = await fetchResponse(`organiser/download/${name}`, options);
    const fileName = response.headers.get("Content-Disposition")?.split('"')[1];
    if (fileName) return new File([await response.blob()], fileName);
    ({ detail } = await response.json());
  } catch {
    throw new Error(CONNECTION_ERROR);
  }
  throw new Error(detail ?? CONNECTION_ERROR);
}
