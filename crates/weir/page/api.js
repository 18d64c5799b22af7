// Asking the switch, and keeping the token.

const PATIENCE = 10_000;
const SUBJECT = document.body.dataset.subject;

/** The switch has answered, with an error. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem("token") !== null;
export const forgetToken = () => sessionStorage.removeItem("token");

/**
 * What a header cannot carry is in no token. It is replaced, for the switch to refuse.
 * @param {string} token
 */
export const keepToken = (token) => sessionStorage.setItem("token", token.trim().replace(/[^!-~]/g, "?"));

/** Moves `#token=…` out of the address bar. */
export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  keepToken(location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
}

/**
 * @template {keyof Routes} Route
 * @param {Route} route @param {Record<string, string | undefined>} parameters Empty ones are left out.
 * @returns {Promise<Routes[Route]>}
 */
export async function get(route, parameters = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) if (value) query.set(name, value);
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), PATIENCE);
  try {
    const response = await fetch(`v1/${route}?${query}`, { headers, signal: patience.signal });
    if (response.ok) return await response.json();
    const failure = await response.json().catch(() => ({}));
    throw new Refusal(response.status, failure.error ?? `status ${response.status}`);
  } finally {
    clearTimeout(timer);
  }
}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Refusal) return `The ${SUBJECT} says: ${error.message}.`;
  return `The ${SUBJECT} does not answer.`;
}
