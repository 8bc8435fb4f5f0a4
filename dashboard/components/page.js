// What only the browser can do for a page: save a chart as it is drawn, hear a touch on it, and scroll.

import { background, blockOf } from "./streamlit.js";
import { tell } from "./tab.js";

const SCALE = 2;
// A saved image cannot use the page's font, and the one that takes its place is wider.
const [SIDE_MARGIN, MARGIN] = [48, 12];

const save = (href, download) => Object.assign(document.createElement("a"), { href, download }).click();

async function drawingIn(block) {
  const plot = block.querySelector(".js-plotly-plot");
  const drawn = plot
    ? await Plotly.toImage(plot, { format: "svg", imageDataOnly: true, width: plot.clientWidth, height: plot.clientHeight })
    : new XMLSerializer().serializeToString(block.querySelector("svg.marks"));
  const svg = new DOMParser().parseFromString(drawn, "image/svg+xml").documentElement;
  const [width, height] = [svg.width.baseVal.value + 2 * SIDE_MARGIN, svg.height.baseVal.value + 2 * MARGIN];
  svg.setAttribute("viewBox", `${-SIDE_MARGIN} ${-MARGIN} ${width} ${height}`);
  svg.setAttribute("width", SCALE * width);
  svg.setAttribute("height", SCALE * height);
  svg.style.color = getComputedStyle(block).color;
  svg.style.background = background();
  return `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
}

async function pngOf(block) {
  const image = Object.assign(new Image(), { src: block.querySelector("img")?.src ?? (await drawingIn(block)) });
  await image.decode();
  const canvas = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
  canvas.getContext("2d").drawImage(image, 0, 0);
  return canvas.toDataURL();
}

document.addEventListener("click", async ({ target }) => {
  if (!target.matches?.(".chart-tools button")) return;
  const { name } = target.closest(".chart-tools").dataset;
  if (target.dataset.csv) save(`data:text/csv;charset=utf-8,${target.dataset.csv}`, `${name}.csv`);
  else save(await pngOf(blockOf(target)), `${name}.png`);
});

const CHART = ".st-key-concepts .js-plotly-plot";
const BAR_MARGIN = 4;

export const opening = { id: null }; // A photo in the table that was touched, and is not yet shown.
export const bars = () => [...document.querySelectorAll(`${CHART} .barlayer .point path`)];
export const reveal = (selector, block = "nearest") => document.querySelector(selector)?.scrollIntoView({ block });

export function barAt({ target, clientY }) {
  if (!target.closest?.(CHART)) return -1;
  return bars().findIndex(bar => {
    const { top, bottom } = bar.getBoundingClientRect();
    return clientY >= top - BAR_MARGIN && clientY <= bottom + BAR_MARGIN;
  });
}

// On a touch screen, Plotly's own click would come a tap late.
document.addEventListener("click", event => {
  const concept = event.target.closest?.(`.st-key-touchable ${CHART}`)?.layout.meta.concepts[barAt(event)];
  if (concept !== undefined) {
    tell("touched", { concept });
    reveal(".st-key-photos");
  }
  if (event.target.closest?.(".st-key-next-lesson button")) reveal(".lead");
}, true);
