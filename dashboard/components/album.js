// The table of many photos. Users' names only ever reach the page through textContent.
const { tell } = await import(`${location.origin}/scripts/tab.js`);
const { opening, reveal } = await import(`${location.origin}/scripts/page.js`);

const ANSWER = ".st-key-answer";
const inOrder = new Intl.Collator(undefined, { numeric: true }).compare;
let order; // The column that was last touched, and 1 or -1. It outlasts a redrawing.

export default function ({ parentElement, data }) {
  const headings = parentElement.querySelectorAll("th button");

  function rowFor(photo) {
    const row = parentElement.querySelector("template").content.firstElementChild.cloneNode(true);
    for (const part of ["label", "reasons", "name", "percent"]) row.querySelector(`.${part}`).textContent = photo[part];
    row.querySelector("img").src = photo.thumbnail;
    if (photo.id === data.open) row.ariaCurrent = "true";
    row.onclick = () => {
      tell("opened", { id: photo.id });
      opening.id = photo.id;
      reveal(ANSWER, "start");
    };
    return row;
  }

  function draw() {
    const compare = order?.by === "probability" ? (a, b) => a - b : inOrder;
    const photos = order ? data.photos.toSorted((a, b) => order.sign * compare(a[order.by], b[order.by])) : data.photos;
    parentElement.querySelector("tbody").replaceChildren(...photos.map(rowFor));
    for (const { dataset, parentElement: cell } of headings) {
      cell.ariaSort = dataset.by !== order?.by ? null : order.sign > 0 ? "ascending" : "descending";
    }
  }

  for (const heading of headings) {
    heading.onclick = () => {
      order = { by: heading.dataset.by, sign: order?.by === heading.dataset.by ? -order.sign : 1 };
      draw();
    };
  }
  draw();
  // The answer may have moved, or have been too short to reach the top.
  if (opening.id && opening.id === data.open) {
    opening.id = null;
    setTimeout(() => reveal(ANSWER, "start"), 200);
  }
}
