// It draws nothing. It is the tab's line to the server.

// A browser never tries again a module that it failed to load.
function reloadWhenReachable() {
  setInterval(() => fetch("/scripts/tab.js").then(({ ok }) => ok && location.reload(), () => {}), 2000);
  return new Promise(() => {});
}

const load = name => import(`${location.origin}/scripts/${name}.js`);
const [tab] = await Promise.all(["tab", "page"].map(load)).catch(reloadWhenReachable);

export default function ({ data, setStateValue }) {
  tab.connect(data, report => setStateValue("report", report));
}
