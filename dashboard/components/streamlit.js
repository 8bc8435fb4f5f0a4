// All that the browser's side knows of Streamlit's own workings. After an upgrade, look here first.

const app = document.querySelector("[data-testid=stApp]");
const RETRY_MS = 1000;
const TRY_MS = 10_000;

export const pause = milliseconds => new Promise(resume => setTimeout(resume, milliseconds));
export const isConnected = () => app.dataset.testConnectionState === "CONNECTED";
export const background = () => getComputedStyle(app).backgroundColor;
export const blockOf = element => element.closest("[data-testid=stVerticalBlock]");

export function onConnection(listener) {
  new MutationObserver(() => listener(isConnected())).observe(app, { attributeFilter: ["data-test-connection-state"] });
}

// Streamlit asks these two before it reconnects. If they failed, it would cover the page with a
// question about the internet, and wait up to a minute between tries. So they wait for an answer.
const fetchOnce = window.fetch;
window.fetch = async (address, options) => {
  if (!/\/_stcore\/(health|host-config)$/.test(address)) return fetchOnce(address, options);
  for (;; await pause(RETRY_MS)) {
    const answer = await fetchOnce(address, { signal: AbortSignal.timeout(TRY_MS) }).catch(() => null);
    if (answer?.status < 500) return answer;
  }
};

// A part of Streamlit that failed to load stays broken until the page is loaded again.
addEventListener("vite:preloadError", async () => {
  await fetch("/_stcore/health");
  location.reload();
}, { once: true });

// Streamlit would add a step to the history for every change to the address.
const push = history.pushState.bind(history);
history.pushState = (state, title, url) =>
  new URL(url, location).pathname === location.pathname
    ? history.replaceState(state, title, url)
    : push(state, title, url);

// A double click is one click. Its second half would meet whatever the first put in that place.
document.addEventListener("click", event => {
  if (event.detail > 1 && event.target.closest(".stButton")) event.stopPropagation();
}, true);
