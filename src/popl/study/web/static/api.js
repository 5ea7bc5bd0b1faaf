// Requests to the study's HTTP API.

export const CONNECTION_ERROR = "The connection failed: the server is not answering. Try again in a moment.";
const DEFAULT_TIMEOUT_MS = 12_000;

/** Send a POST if `body` is given, and otherwise a GET. */
export function fetchResponse(path, { token, body, timeoutMs = DEFAULT_TIMEOUT_MS }) {
  return fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(timeoutMs),
  });
}

/**
 * Return the JSON reply, with `isConflict` set for status 409. A reply without `requiredField` is a connection error,
 * because a proxy or a login page can return anything. An error has a `status` only if the API rejected the request.
 */
export async function fetchJson(path, { requiredField, ...options }) {
  let response, reply;
  try {
    response = await fetchResponse(path, options);
    reply = await response.json();
  } catch {
    throw new Error(CONNECTION_ERROR);
  }
  const isConflict = response.status === 409;
  if (reply?.[requiredField] !== undefined && (response.ok || isConflict)) return { ...reply, isConflict };
  if (response.ok || typeof reply?.detail !== "string") throw new Error(CONNECTION_ERROR);
  throw Object.assign(new Error(reply.detail), { status: response.status });
}
