// Asks in rounds, one at a time, and says so when the panels are not current.

import { Refusal, explain, forgetToken, hasToken, keepToken, takeTokenFromAddress } from "./api.js";
import { byId, field, fill } from "./dom.js";
import { moment } from "./format.js";

const INTERVAL = 2000;
/** What costs the switch more is asked for in one round of so many. */
const SLOWER = 3;
/** After a slow round, the switch is left alone for so many times as long. */
const REST = 4;
const LONGEST_REST = 15_000;

let [rounds, timer, lastHeard] = [0, 0, 0];
let [isPaused, isAsking] = [false, false];
/** @type {(isThorough: boolean) => Promise<void>} */
let ask;

async function round() {
  clearTimeout(timer);
  byId("entrance").hidden = hasToken();
  if (!hasToken()) return byId("token").focus();
  if (isAsking || isPaused || document.hidden) return;
  const start = performance.now();
  isAsking = true;
  try {
    await ask(rounds % SLOWER === 0);
    rounds++;
    lastHeard = Date.now();
    showState("allow", "Live");
  } catch (error) {
    fail(error);
  }
  isAsking = false;
  const rest = Math.min(LONGEST_REST, Math.max(INTERVAL, REST * (performance.now() - start)));
  timer = setTimeout(round, hasToken() ? rest : 0);
}

/** @param {unknown} error */
function fail(error) {
  rounds = 0;
  if (error instanceof Refusal && error.status === 401) {
    forgetToken();
    byId("panels").hidden = byId("pause").hidden = true;
    return showState("deny", "Locked", explain(error));
  }
  console.error(error);
  const age = lastHeard ? ` What you see is from ${moment(lastHeard)}.` : "";
  showState("deny", "Not live", `${explain(error)}${age} Trying again.`);
}

/** @param {string} tone @param {string} state */
function showState(tone, state, trouble = "") {
  byId("state").className = isPaused ? "" : tone;
  fill("state", isPaused ? `Paused at ${moment(lastHeard)}` : state);
  fill("trouble", trouble);
  byId("trouble").hidden = !trouble;
  byId("panels").classList.toggle("stale", Boolean(trouble));
}

function resume() {
  takeTokenFromAddress();
  rounds = 0;
  round();
}

byId("entrance").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(field("token").value);
  field("token").value = "";
  resume();
});
byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  fill("pause", isPaused ? "Resume" : "Pause");
  showState("", "Asking…");
  resume();
});
document.addEventListener("visibilitychange", resume);
addEventListener("hashchange", resume);

export function showPanels() {
  byId("panels").hidden = byId("pause").hidden = false;
}

/** @param {typeof ask} asking */
export function begin(asking) {
  ask = asking;
  resume();
}
