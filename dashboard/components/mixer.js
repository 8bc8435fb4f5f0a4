// Users' names only ever reach the page through textContent.

const { tell } = await import(`${location.origin}/scripts/tab.js`);

const CLASSES_SHOWN = 5;
const REASONS_SHOWN = 5;
const MATCHES_SHOWN = 12;
const UNDO_STEPS = 50;

function evaluate(model, values) {
  const activations = model.concepts.map((name, i) =>
    Object.hasOwn(values, name) ? values[name] : model.activations[i]);
  const logits = model.weights.map((row, label) =>
    row.reduce((sum, [i, weight]) => sum + weight * activations[i], model.bias[label]));
  const ranking = logits.map((_, label) => label).sort((a, b) => logits[b] - logits[a]);
  const odds = logits.map(logit => Math.exp(logit - logits[ranking[0]]));
  const total = odds.reduce((a, b) => a + b);
  const contributions = new Map(model.weights[ranking[0]].map(([i, weight]) => [i, weight * activations[i]]));
  return { activations, ranking, contributions, probabilities: odds.map(odd => odd / total) };
}

const percent = share => (share > 0.995 ? ">99%" : share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
const signed = value => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(2);

// The same sentences as the report's, which intervene.summary writes.
function headline(model, values, before, after) {
  const [was, now] = [before, after].map(({ ranking: [best], probabilities }) =>
    `“${model.classes[best]}” (${percent(probabilities[best])})`);
  const look = after.activations[model.look] ?? 1;
  const count = Object.keys(values).filter(name => name !== model.concepts[model.look]).length;
  const made = [
    ...(count ? [`${count} concept${count > 1 ? "s" : ""} changed`] : []),
    ...(look < 1 ? [`the overall look ${look ? `at ${Math.round(100 * look)}%` : "off"}`] : []),
  ];
  if (!made.length) return [`The model says ${was}.`, "Drag a slider to correct a concept."];
  const verb = after.ranking[0] === before.ranking[0] ? "still" : "now";
  return [`With ${made.join(" and ")}, the model ${verb} says ${now}.`, `Before, it said ${was}.`];
}

// A lesson lists the model's plain mistakes in its photo. Any other move is no correction.
function feedback({ lesson, concepts, classes, activations }, values, after) {
  const isLowered = name => values[name] < activations[concepts.indexOf(name)];
  const changed = Object.keys(values);
  const wrong = changed.find(name => !(isLowered(name) ? lesson.untrue : lesson.missed).includes(name));
  if (wrong) return `Not quite: “${wrong}” is not its mistake. Press Reset, and look at the photo again.`;
  if (!changed.length) return "";
  const right = `Right: it was wrong about ${changed.map(name => `“${name}”`).join(" and ")}.`;
  const isMended = classes[after.ranking[0]] === lesson.label;
  return isMended ? `${right} Now the model says “${lesson.label}”.` : `${right} That is not enough yet.`;
}

function mount(root, model) {
  const find = selector => root.querySelector(selector);
  const before = evaluate(model, {});
  const sliders = new Map();
  let { rows, history } = model.sliders;
  let values = history.at(-1);

  function fromTemplate(id, name) {
    const element = find(`#${id}`).content.firstElementChild.cloneNode(true);
    element.querySelector(".name").textContent = name;
    return element;
  }

  function classRow(label, after) {
    const [was, now] = [before.probabilities[label], after.probabilities[label]];
    const row = fromTemplate("class", model.classes[label]);
    row.dataset.probability = now;
    row.querySelector(".was").style.width = `${100 * was}%`;
    row.querySelector(".now").style.width = `${100 * now}%`;
    row.querySelector(".figure").textContent = was === now ? percent(now) : `${percent(was)} → ${percent(now)}`;
    return row;
  }

  function reasonRow(name, contribution, largest) {
    const row = fromTemplate("reason", name);
    row.querySelector(".now").style.width = `${contribution > 0 ? (100 * contribution) / largest : 0}%`;
    row.querySelector(".figure").textContent = signed(contribution);
    row.dataset.contribution = contribution;
    row.onclick = () => reveal(name);
    return row;
  }

  function lookRow(contribution, largest) {
    const row = reasonRow(model.concepts[model.look], contribution, largest);
    row.style.setProperty("--variant", model.residual.colour);
    row.classList.add("look");
    return row;
  }

  // The square of the photo in which a concept was read. The overall look reads all of it.
  function showCrop(element, i) {
    const [left, top, side] = i === model.look ? [0, 0, 1] : model.crops[i] ?? [];
    element.ariaLabel = side ? `Where ${model.concepts[i]} was read` : "It has no place in the photo";
    if (!side) return;
    const at = corner => `${side < 1 ? (100 * corner) / (1 - side) : 0}%`;
    element.style.background = `url(${model.photo}) ${at(left)} ${at(top)} / ${100 / side}%`;
  }

  const worded = value => (model.grounded && !value ? "not visible" : value.toFixed(model.digits));

  function residualRow(residual, largest) {
    const row = reasonRow(model.residual.name, residual, largest);
    row.style.setProperty("--variant", model.residual.colour);
    return Object.assign(row, { className: "reason residual", title: "No slider reaches this", onclick: null });
  }

  function sliderRow(name) {
    const i = model.concepts.indexOf(name);
    const row = fromTemplate("slider", name);
    const input = row.querySelector("input");
    const [low, high] = [model.low[i], model.high[i]];
    const place = (selector, value) => row.querySelector(selector).style.setProperty("--at", (value - low) / (high - low));
    const set = value => {
      values = { ...values, [name]: value };
      draw();
    };
    Object.assign(input, { min: low, max: high, ariaLabel: name, onchange: commit });
    input.oninput = () => set(input.valueAsNumber);
    place(".original", model.activations[i]);
    row.classList.toggle("look", i === model.look);
    if (model.grounded) showCrop(row.querySelector(".crop"), i);
    for (const mark of ["absent", "present"]) {
      place(`.${mark}`, model[mark][i]);
      const button = row.querySelector(`.${mark}`);
      if (i === model.look) button.textContent = mark === "absent" ? "off" : "on";
      button.ariaLabel = `Set ${name} to ${button.textContent}`;
      button.onclick = () => {
        set(model[mark][i]);
        commit();
      };
    }
    const weights = model.weights.map(used => used.find(([other]) => other === i)?.[1]);
    sliders.set(name, { i, row, input, weights });
    return row;
  }

  function draw() {
    const after = evaluate(model, values);
    const [best, first] = [after.ranking[0], before.ranking[0]];
    const label = model.classes[best];
    find(".verdict").textContent = best === first ? label : `${model.classes[first]} → ${label}`;
    // The first answer stays second at worst, so that its fall can be watched.
    const shown = [...new Set([best, first, ...after.ranking])].slice(0, CLASSES_SHOWN);
    find(".classes").replaceChildren(...shown.map(other => classRow(other, after)));

    const counted = [...after.contributions].filter(([i]) => i !== model.look && (!model.grounded || after.activations[i]));
    const reasons = counted.sort((a, b) => b[1] - a[1]).slice(0, REASONS_SHOWN);
    const looks = after.contributions.has(model.look) ? [after.contributions.get(model.look)] : [];
    const residuals = model.residuals ? [model.residuals[best]] : [];
    const largest = Math.max(...before.contributions.values(), ...after.contributions.values(), ...residuals);
    find(".why h3").textContent = `Largest contributions to “${label}”`;
    find(".reasons").replaceChildren(
      ...reasons.map(([i, contribution]) => reasonRow(model.concepts[i], contribution, largest)),
      ...looks.map(look => lookRow(look, largest)),
      ...residuals.map(residual => residualRow(residual, largest)));

    for (const [name, { i, row, input, weights }] of sliders) {
      const changed = Object.hasOwn(values, name);
      // Told for the likeliest class that uses this concept.
      const user = after.ranking.find(other => weights[other]);
      const contribution = (weights[user] ?? 0) * after.activations[i];
      input.value = after.activations[i];
      input.ariaValueText = after.activations[i].toFixed(2);
      row.classList.toggle("changed", changed);
      const shown = i === model.look ? value => `${Math.round(100 * value)}%` : worded;
      row.querySelector(".value").textContent =
        (changed ? `${shown(model.activations[i])} → ` : "") + shown(after.activations[i]);
      row.querySelector(".effect").textContent =
        user === undefined ? "no class uses it" : `${signed(contribution)} to ${model.classes[user]}`;
    }
    find(".undo").disabled = history.length < 2;
    find(".reset").disabled = Object.keys(values).length === 0;
  }

  // It is written here, so that it agrees with the sliders even when the server cannot be reached.
  function announce() {
    const after = evaluate(model, values);
    find(".feedback").textContent = model.lesson ? feedback(model, values, after) : "";
    if (model.lesson) return;
    const lines = headline(model, values, before, after);
    document.querySelectorAll(".lead > *").forEach((line, n) => (line.textContent = lines[n]));
  }

  function save() {
    draw();
    announce();
    tell("moved", { field: model.field, sliders: { ...model.sliders, rows, history } });
  }

  function commit() {
    history = [...history.slice(-UNDO_STEPS), values];
    save();
  }

  function reveal(name) {
    if (!sliders.has(name)) {
      rows = [name, ...rows];
      find(".sliders").prepend(sliderRow(name));
      save();
    }
    find("[type=search]").value = "";
    find(".matches").replaceChildren();
    sliders.get(name).input.focus();
  }

  function search(query) {
    const wanted = query.trim().toLowerCase();
    const matches = wanted ? model.concepts.filter(name => name.toLowerCase().includes(wanted)) : [];
    const buttons = matches.sort((a, b) => a.length - b.length).slice(0, MATCHES_SHOWN).map(name =>
      Object.assign(document.createElement("button"), { textContent: name, onclick: () => reveal(name) }));
    find(".matches").replaceChildren(...(wanted && !buttons.length ? ["This model has no such concept."] : buttons));
  }

  find("[type=search]").oninput = event => search(event.target.value);
  find("[type=search]").onkeydown = event => {
    if (event.key === "Enter") find(".matches button")?.click();
  };
  find(".undo").onclick = () => {
    history = history.slice(0, -1);
    values = history.at(-1);
    save();
  };
  find(".reset").onclick = () => {
    values = {};
    commit();
  };
  find("[type=search]").value = "";
  find(".matches").replaceChildren();
  find("img").src = model.photo;
  find(".mixer").classList.toggle("grounded", model.grounded);
  find(".mixer").style.setProperty("--variant", model.colour);
  find(".sliders").replaceChildren(...rows.map(sliderRow));
  draw();
  announce();
}

// Streamlit calls this again on every rerun, which must not disturb a drag.
export default function ({ parentElement, data }) {
  const mixer = parentElement.querySelector(".mixer");
  if (mixer.dataset.mounted !== data.id) {
    mixer.dataset.mounted = data.id;
    mount(parentElement, data);
  }
}
