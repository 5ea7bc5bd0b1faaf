// Runs session.js against a simulated server, in several tabs of one browser. Requests are delayed, reordered and lost,
// and storage events may be late. Returns the seeds at which one token received answers of two people.
async ({ seedCount, stepCount }) => {
  const { createSession, isActive, UNDO } = await import("./session.js");
  const IDLE_TIMEOUT_MS = 600_000;
  const phases = new Set();
  let answerCount = 0;

  async function simulate(seed) {
    let randomState = seed;
    const sampleIndex = (count) => {
      randomState = (Math.imul(randomState, 1664525) + 1013904223) >>> 0;
      return Math.floor((randomState / 2 ** 32) * count);
    };
    const sampleElement = (array) => array[sampleIndex(array.length)];
    const createStore = (value = null) => ({ read: () => value, write: (newValue) => (value = newValue) });
    const stores = { tokenStore: createStore(), ownerStore: createStore() };
    const [records, requests, tabs] = [[], [], []];
    let [time, person] = [0, 0];

    function handleRequest({ path, token, body, sender }) {
      if (path === "join") return { token: String(records.push({ choices: [], ticket: 0, senders: new Set() }) - 1) };
      const record = records[token];
      const isConflict = path !== "state" && body.ticket !== record.ticket;
      if (path !== "state" && !isConflict) {
        record.ticket += 1;
        record.senders.add(sender);
        answerCount += 1;
        path === "undo" ? record.choices.pop() : record.choices.push(body.choice);
      }
      const { ticket, choices } = record;
      const counts = { answers: choices.length, skips: 0, can_undo: choices.length > 0 };
      return { ticket, isConflict, question: {}, last_choice: choices.at(-1), last_worst: null, ...counts };
    }

    // A person confirms only a token that nobody else has tried to use.
    const usersByToken = new Map();
    function fetchJson(path, { token, body }) {
      if (path === "answer" || path === "undo") usersByToken.set(token, [...(usersByToken.get(token) ?? []), person]);
      return new Promise((resolve, reject) => requests.push({ path, token, body, sender: person, resolve, reject }));
    }

    function openTab(index) {
      if (tabs[index]) tabs[index].isClosed = true;
      const tab = (tabs[index] = {});
      tab.dispatch = createSession({
        ...stores,
        respondentId: null,
        fetchJson: (...parameters) =>
          new Promise((resolve, reject) =>
            fetchJson(...parameters).then(
              (reply) => tab.isClosed || resolve(reply),
              (error) => tab.isClosed || reject(error),
            ),
          ),
        getTime: () => time,
        onChange: (state) => phases.add((tab.state = state).phase),
      });
      tab.dispatch("open");
      return tab;
    }

    // A person who arrives within the idle timeout cannot be told from their predecessor, so they leave that
    // person's active tabs alone.
    const isInUse = ({ state }) => isActive(state) || state.request?.isConfirmed;
    const isUsable = (tab) => !isInUse(tab) || tab.person === person || time - tab.time >= IDLE_TIMEOUT_MS;

    function useTab() {
      const tab = sampleElement(tabs.filter(isUsable));
      if (!tab) return;
      Object.assign(tab, { person, time });
      const { phase, token } = tab.state;
      const isOwnToken = (usersByToken.get(token) ?? []).every((user) => user === person);
      if (phase === "confirming") tab.dispatch(isOwnToken ? "confirm" : "restart");
      else if (phase === "failed") tab.dispatch("open");
      else if (phase === "superseded") tab.dispatch("restart");
      else tab.dispatch("submit", { action: sampleElement([UNDO, { choice: "left" }, { choice: "left" }]) });
    }

    function deliverRequest() {
      const [request] = requests.splice(sampleIndex(requests.length), 1);
      if (!request) return;
      const outcome = sampleElement(["success", "success", "success", "lostReply", "lostRequest", "lateRequest"]);
      const reply = outcome.endsWith("Request") ? null : handleRequest(request);
      outcome === "success" ? request.resolve(reply) : request.reject(new Error(outcome));
      if (outcome === "lateRequest") requests.push(request);
    }

    const rareSteps = [
      () => Object.assign(openTab(sampleIndex(Math.min(tabs.length + 1, 3))), { person, time }),
      () => Object.assign(sampleElement(tabs), { person, time }).dispatch("restart"),
      () => sampleElement(tabs).dispatch("storageChange"),
      () => (person = sampleIndex(3)),
      () => (time += IDLE_TIMEOUT_MS),
    ];
    const steps = [useTab, useTab, useTab, deliverRequest, deliverRequest, () => sampleElement(rareSteps)()];
    rareSteps[0]();
    for (let step = 0; step < stepCount; step++) {
      sampleElement(steps)();
      for (let microtask = 0; microtask < 5; microtask++) await null;
    }
    return records.some(({ senders }) => senders.size > 1);
  }

  const mixedSeeds = [];
  for (let seed = 1; seed <= seedCount; seed++) if (await simulate(seed)) mixedSeeds.push(seed);
  return { mixedSeeds, answerCount, phases: [...phases] };
};
