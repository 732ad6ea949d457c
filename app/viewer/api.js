// The client of the REST API.

// The key is stored per tab and never in the URL, so that a shared link doesn't disclose it.
const API_KEY_STORAGE_KEY = "key";

/** Return the URL of `route`. An array repeats its parameter, and `undefined` omits it. */
export function buildUrl(route, parameters = {}) {
  const entries = Object.entries(parameters).flatMap(([name, value]) => [value ?? []].flat().map((item) => [name, item]));
  return `v1/${route}?${new URLSearchParams(entries)}`;
}

/**
 * Call `fetch` with the API key, and return the response if it is successful.
 * Otherwise throw an error whose `problem` is the RFC 9457 document and whose message is its `detail`.
 */
export async function sendRequest(url, init = {}) {
  const apiKey = sessionStorage.getItem(API_KEY_STORAGE_KEY);
  const headers = { ...init.headers, ...(apiKey && { "X-API-Key": apiKey }) };
  const response = await fetch(url, { ...init, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server is unreachable.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  if (response.status === 401) promptForApiKey();
  throw Object.assign(new Error(problem.detail ?? `The server returned status ${response.status}.`), { problem });
}

export async function getJson(route, parameters, signal) {
  const response = await sendRequest(buildUrl(route, parameters), { signal });
  return response.json();
}

export async function postJson(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const response = await sendRequest(`v1/${route}`, { method: "POST", headers, body: JSON.stringify(body), signal });
  return response.json();
}

/**
 * Return a function that calls `task(input, signal)` whenever its `input` differs from the previous one.
 * It aborts the previous call's signal, so a stale response is never rendered.
 */
export function createLatestOnlyRunner(task, onError) {
  let controller, previousInputJson;
  return (input) => {
    if (JSON.stringify(input) === previousInputJson) return;
    previousInputJson = JSON.stringify(input);
    controller?.abort();
    controller = new AbortController();
    const { signal } = controller;
    task(input, signal).catch((error) => {
      if (signal.aborted) return;
      previousInputJson = undefined; // The next call retries, even with the same input.
      onError(error);
    });
  };
}

function promptForApiKey() {
  const dialog = document.getElementById("api-key-dialog");
  const wasRejected = sessionStorage.getItem(API_KEY_STORAGE_KEY);
  dialog.querySelector(".error").textContent = wasRejected ? "That key was not accepted." : "";
  dialog.onsubmit = () => {
    sessionStorage.setItem(API_KEY_STORAGE_KEY, dialog.querySelector("input").value.trim());
    location.reload();
  };
  dialog.showModal();
}
