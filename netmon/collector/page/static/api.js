// Asks the collector. Addresses are relative, so the console works under a proxy's prefix.

const TIMEOUT_MS = 10000;
const TOKEN = "netmon-token";

// The status is 0 where the collector gave no answer.
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
    this.needsToken = status === 401 || status === 403;
  }
}

export const hasToken = () => Boolean(sessionStorage.getItem(TOKEN));
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);

// Leaves out the parameters that have no value.
export function queryOf(parameters) {
  const text = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== "")));
  return text && `?${text}`;
}

export async function send(method, path, document, token = sessionStorage.getItem(TOKEN)) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  if (document) headers["Content-Type"] = "application/json";
  let reply, text;
  try {
    reply = await fetch(path, { method, headers, body: JSON.stringify(document), cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    text = await reply.text();
  } catch {
    throw new Refusal(0, "The collector does not answer.");
  }
  const answer = reply.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null;
  if (!reply.ok) throw new Refusal(reply.status, answer?.detail ?? `The collector answers with error ${reply.status}.`);
  return answer;
}

export const get = (path, parameters = {}) => send("GET", path + queryOf(parameters));
