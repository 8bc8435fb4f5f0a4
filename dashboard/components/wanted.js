// It draws nothing. It asks the tab for photos that the server no longer holds.
const tab = await import(`${location.origin}/scripts/tab.js`);

export default function ({ data }) {
  tab.sendAgain(data.wanted);
}
