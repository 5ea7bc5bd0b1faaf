// The respondent's session as a state machine. It uses no DOM.
//
//   initial -> joining -> loading -> confirming -> loading -> answering <-> saving
//   joining, loading, saving -> failed        any phase with a token -> superseded        any phase -> joining
//
// These invariants keep one person's answers from being stored under another's token:
// 1. Answers and ideas are sent only from the phases `answering` and `saving`.
// 2. A token that has been used enters them only by the event `confirm`, which holds for this page load only.
// 3. The confirmation ends at the idle timeout, and when another page uses the token. To detect that, a page stores
//    its id as the token's owner before it sends anything.
// 4. A page never switches to a token that another tab has stored in place of its own. A panel's link is the exception,
//    because there both tokens identify the same person.
// 5. A reply is dropped unless its request is still the current one.

const IDLE_TIMEOUT_MS = 10 * 60_000;

const INITIAL_STATE = {
  phase: "initial",
  token: null,
  view: null, // the JSON last returned by /api/state, /api/answer or /api/undo
  request: null,
  unacknowledgedActions: [], // sent with `view.ticket` and without a reply, so possibly saved
  outcome: null, // of the latest request
  draft: "",
  ideaRequest: null,
  ideaOutcome: null,
};

export const UNDO = { isUndo: true };

export const isActive = ({ phase }) => phase === "answering" || phase === "saving";

const countResponses = (view) => view.answers + view.skips;

const isTokenUsed = ({ view, draft }, { hasOwner }) => hasOwner || countResponses(view) > 0 || draft !== "";

const startJoin = (state, { respondentId }) => ({
  ...INITIAL_STATE,
  phase: "joining",
  request: { path: "join", requiredField: "token", body: respondentId === null ? {} : { respondent_id: respondentId } },
});

const startLoad = (state, token, flags) => ({
  ...(token === state.token ? state : INITIAL_STATE),
  phase: "loading",
  token,
  request: { path: "state", requiredField: "ticket", ...flags },
  outcome: null,
});

const openSession = (state, event) =>
  event.storedToken ? startLoad(state, event.storedToken) : startJoin(state, event);

const setError = (state, phase, error) => ({ ...state, phase, request: null, outcome: { type: "error", error } });

function setView(state, view, outcome = null) {
  const unacknowledgedActions = view.ticket === state.view?.ticket ? state.unacknowledgedActions : [];
  return { ...state, phase: "answering", request: null, view, unacknowledgedActions, outcome };
}

function finishLoad(state, event) {
  const nextState = setView(state, event.reply);
  return state.request.isConfirmed || !isTokenUsed(nextState, event) ? nextState : { ...nextState, phase: "confirming" };
}

function startSave(state, { action }) {
  const { ticket, question, can_undo: canUndo } = state.view;
  if (action.isUndo ? !canUndo : !question) return state;
  const [path, body] = action.isUndo ? ["undo", { ticket }] : ["answer", { ticket, ...action }];
  return { ...state, phase: "saving", request: { path, requiredField: "ticket", body, action }, outcome: null };
}

/** On a conflict, the ticket was already used or revoked. The change in the response count identifies the cause. */
function finishSave(state, { reply }) {
  const { action } = state.request;
  if (!reply.isConflict) return setView(state, reply, { type: "saved", action });
  const countChange = countResponses(reply) - countResponses(state.view);
  if (countChange === 0) return setView(state, reply, { type: reply.closed ? "closed" : "replaced" });
  const matchesReply = ({ isUndo, choice, worst = null }) =>
    isUndo ? countChange === -1 : countChange === 1 && choice === reply.last_choice && worst === reply.last_worst;
  const savedAction = state.unacknowledgedActions.find(matchesReply);
  if (!savedAction) return { ...setView(state, reply, { type: "conflict" }), phase: "confirming" };
  const type = matchesReply(action) ? "saved" : "savedEarlier";
  return setView(state, reply, { type, action: savedAction, question: state.view.question });
}

function failSave(state, { error }) {
  if (error.status === 401) return setError(state, "failed", error);
  const unacknowledgedActions = [...state.unacknowledgedActions, state.request.action];
  return setError({ ...state, unacknowledgedActions }, "answering", error);
}

const IDEA_TRANSITIONS = {
  editIdea: (state, { draft }) => ({ ...state, draft, ideaOutcome: null }),
  sendIdea: (state) => ({
    ...state,
    ideaRequest: state.ideaRequest ?? { path: "suggest", requiredField: "waiting", body: { text: state.draft } },
    ideaOutcome: null,
  }),
};

/** The handler of each event type, by phase. An event without a handler is ignored. */
const TRANSITIONS = {
  initial: {},
  joining: {
    requestSuccess: (state, { reply }) => startLoad(state, reply.token, { isNewToken: true }),
    requestFailure: (state, { error }) => setError(state, "failed", error),
  },
  loading: {
    requestSuccess: finishLoad,
    requestFailure: (state, event) =>
      event.error.status === 401 && !state.request.isNewToken
        ? startJoin(state, event)
        : setError(state, "failed", event.error),
  },
  failed: {},
  confirming: { confirm: (state) => startLoad(state, state.token, { isConfirmed: true }) },
  answering: {
    ...IDEA_TRANSITIONS,
    submit: startSave,
    idleTimeout: (state, { draft = state.draft }) => ({ ...state, phase: "confirming", draft, outcome: null }),
  },
  saving: { ...IDEA_TRANSITIONS, requestSuccess: finishSave, requestFailure: failSave },
  superseded: { open: (state) => state },
};

/** The handlers that apply in every phase that does not override them. */
const DEFAULT_TRANSITIONS = {
  open: openSession,
  restart: startJoin,
  ownerChange: openSession,
  tokenChange: (state, event) =>
    event.respondentId === null ? { ...INITIAL_STATE, phase: "superseded" } : openSession(state, event),
  ideaRequestSuccess: (state) => ({
    ...state,
    draft: state.draft === state.ideaRequest.body.text ? "" : state.draft,
    ideaRequest: null,
    ideaOutcome: { type: "saved" },
  }),
  ideaRequestFailure: (state, { error }) => ({ ...state, ideaRequest: null, ideaOutcome: { type: "error", error } }),
};

const USER_EVENT_TYPES = ["open", "restart", "confirm", "submit", "editIdea", "sendIdea"];

/**
 * Return `dispatch(type, fields)`, which takes the types in USER_EVENT_TYPES and "storageChange".
 * `respondentId` is a panel's id, or null. `tokenStore` and `ownerStore` come from `createStoredValue`.
 * `onChange(state, previousState)` is called after each transition.
 */
export function createSession({ respondentId, tokenStore, ownerStore, fetchJson, getTime, onChange }) {
  const pageId = String(Math.random());
  let state = INITIAL_STATE;
  let lastActivityTime = getTime();

  /** Return the type of the event that preempts one of `type`, or else `type`. */
  function resolveEventType(type, event) {
    if (type === "restart") return type;
    if (state.token && state.token !== event.storedToken) return "tokenChange";
    if (isActive(state) && event.hasOtherOwner) return "ownerChange";
    const isIdle = state.phase === "answering" && getTime() - lastActivityTime >= IDLE_TIMEOUT_MS;
    return isIdle && USER_EVENT_TYPES.includes(type) && isTokenUsed(state, event) ? "idleTimeout" : type;
  }

  async function runRequest(key) {
    const request = state[key];
    const { path, requiredField, body } = request;
    const [type, fields] = await fetchJson(path, { token: state.token, requiredField, body }).then(
      (reply) => [`${key}Success`, { reply }],
      (error) => [`${key}Failure`, { error }],
    );
    if (state[key] === request) dispatch(type, fields);
  }

  function dispatch(originalType, fields) {
    const previousState = state;
    const owner = ownerStore.read();
    const ownership = { hasOwner: owner !== null, hasOtherOwner: owner !== null && owner !== pageId };
    const event = { ...fields, ...ownership, respondentId, storedToken: tokenStore.read() };
    const type = resolveEventType(originalType, event);
    const handleEvent = TRANSITIONS[state.phase][type] ?? DEFAULT_TRANSITIONS[type];
    if (!handleEvent) return;
    state = handleEvent(state, event);
    if (USER_EVENT_TYPES.includes(type)) lastActivityTime = getTime();
    // A restart removes the token before any request is sent, so that a failure cannot restore the previous person.
    if (type === "restart" || (previousState.phase === "joining" && type === "requestSuccess")) {
      tokenStore.write(state.token);
      ownerStore.write(null);
    }
    if (["confirm", "submit", "sendIdea"].includes(type)) ownerStore.write(pageId);
    for (const key of ["request", "ideaRequest"]) {
      if (state[key] && state[key] !== previousState[key]) runRequest(key);
    }
    onChange(state, previousState);
  }

  return dispatch;
}
