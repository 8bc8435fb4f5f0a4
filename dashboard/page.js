// What only the browser can do for a page: save a chart as it is drawn, scroll, and keep Back useful.
if (!window.fvlcPage) {
  window.fvlcPage = true;

  // Streamlit would add a step to the history for every change to the address.
  const push = history.pushState.bind(history);
  history.pushState = (state, title, url) =>
    new URL(url, location).pathname === location.pathname
      ? history.replaceState(state, title, url)
      : push(state, title, url);

  // A double click is one click. Its second half would meet whatever the first put in that place.
  document.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest(".stButton")) event.stopPropagation();
  }, true);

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
    svg.style.background = getComputedStyle(document.querySelector(".stApp")).backgroundColor;
    return `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(svg))}`;
  }

  async function pngOf(block) {
    const image = Object.assign(new Image(), { src: block.querySelector("img")?.src ?? (await drawingIn(block)) });
    await image.decode();
    const canvas = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
    canvas.getContext("2d").drawImage(image, 0, 0);
    return canvas.toDataURL();
  }

  // The next lesson starts above its button, as does a concept's map on a phone.
  const REVEALS = { ".st-key-next-lesson button": ".lead", ".st-key-concepts .js-plotly-plot": ".st-key-photos" };
  document.addEventListener("click", ({ target }) => {
    for (const [clicked, shown] of Object.entries(REVEALS)) {
      if (target.closest?.(clicked)) document.querySelector(shown).scrollIntoView({ block: "nearest" });
    }
  }, true);

  document.addEventListener("click", async ({ target }) => {
    if (!target.matches?.(".chart-tools button")) return;
    const { name } = target.closest(".chart-tools").dataset;
    if (target.dataset.csv) save(`data:text/csv;charset=utf-8,${target.dataset.csv}`, `${name}.csv`);
    else save(await pngOf(target.closest("[data-testid=stVerticalBlock]")), `${name}.png`);
  });
}
