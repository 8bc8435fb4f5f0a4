// Users' names only ever reach the page through textContent.

const { bars, barAt } = await import(`${location.origin}/scripts/page.js`);
const { tell } = await import(`${location.origin}/scripts/tab.js`);

const GAP = 2;

function shapeOf(place) {
  const group = document.createElementNS("http://www.w3.org/2000/svg", "g");
  for (const kind of ["halo", "line"]) {
    const path = group.appendChild(document.createElementNS(group.namespaceURI, "path"));
    path.setAttribute("d", place.outlines.map(line => `M${line.join("L")}Z`).join(""));
    path.classList.add(kind);
  }
  return group;
}

// Each label goes just above its place's peak, or to the nearest row that is still free.
function arrange(figure, labels, places) {
  const { width, height } = figure.getBoundingClientRect();
  const taken = [];
  labels.forEach((label, i) => {
    const [w, h] = [label.offsetWidth, label.offsetHeight + GAP];
    const [x, y] = places[i].peak;
    const left = Math.max(0, Math.min(width - w, x * width - w / 2));
    const rows = [-1.6, 0.6, -2.6, 1.6, -3.6, 2.6, -4.6, 3.6].map(step => y * height + step * h);
    const inside = rows.filter(top => top >= 0 && top + h <= height);
    const isFree = top =>
      taken.every(other => Math.abs(other.top - top) >= h - 1 || left >= other.right || left + w <= other.left);
    const top = inside.find(isFree) ?? inside[0] ?? 0;
    if (w) taken.push({ top, left, right: left + w });
    Object.assign(label.style, { left: `${left}px`, top: `${top}px` });
  });
}

export default function ({ parentElement, data }) {
  const figure = parentElement.querySelector("figure");
  const { places } = data;
  const shapes = places.map(shapeOf);
  const labels = places.map(({ name }) => Object.assign(document.createElement("button"), { textContent: name }));
  const chosen = places.findIndex(({ name }) => name === data.chosen);

  function light(index) {
    const lit = index >= 0 && index < places.length ? index : chosen;
    figure.classList.toggle("one-lit", lit >= 0);
    for (const parts of [shapes, labels]) parts.forEach((part, i) => part.classList.toggle("lit", i === lit));
    bars().forEach((bar, i) => {
      bar.style.opacity = lit < 0 || i === lit ? 1 : 0.3;
    });
    arrange(figure, labels, places);
  }

  places.forEach((place, i) => {
    for (const part of [shapes[i], labels[i]]) {
      part.style.setProperty("--colour", place.colour);
      part.classList.toggle("extra", !place.always);
      part.onpointerenter = part.onfocus = () => light(i);
      part.onpointerleave = part.onblur = () => light(-1);
      part.onclick = () => data.touchable && tell("touched", { concept: place.name });
    }
  });
  figure.querySelector("img").src = data.photo;
  figure.querySelector("svg").replaceChildren(...shapes.toReversed());
  figure.querySelector(".labels").replaceChildren(...labels);

  // Streamlit calls this again on every rerun, so the last call's watchers have to go.
  figure.stopWatching?.();
  const watching = new AbortController();
  const sizes = new ResizeObserver(() => arrange(figure, labels, places));
  let last = -1;
  const follow = event => {
    const index = barAt(event);
    if (index !== last) light(index);
    last = index;
  };
  for (const type of ["pointermove", "pointerdown"]) {
    document.addEventListener(type, follow, { capture: true, signal: watching.signal });
  }
  sizes.observe(figure);
  light(-1);
  figure.stopWatching = () => {
    watching.abort();
    sizes.disconnect();
  };
  return figure.stopWatching;
}
