// A lesson's question. It is marked in the browser, so it needs no connection.
const { tell } = await import(`${location.origin}/scripts/tab.js`);

export default function ({ parentElement, data }) {
  const find = selector => parentElement.querySelector(selector);
  const { lesson, question } = data;
  // A rerun may bring an older answer than the one on show.
  if (find("fieldset").name === `${lesson}`) return;
  find("fieldset").name = lesson;

  function mark(choice) {
    const isRight = choice === question.right;
    find("p").className = !choice ? "" : isRight ? "right" : "wrong";
    find("p b").textContent = !choice ? "" : isRight ? "Right." : "Not quite.";
    find("p span").textContent = choice ? question.answer : "";
  }

  find("legend").textContent = question.text;
  find(".choices").replaceChildren(...question.choices.map((words, index) => {
    const [label, choice] = [document.createElement("label"), index + 1];
    const input = Object.assign(document.createElement("input"), { type: "radio", name: "choice", checked: choice === data.choice });
    input.onchange = () => {
      mark(choice);
      tell("answered", { lesson, choice });
    };
    label.append(input, words);
    return label;
  }));
  mark(data.choice);
}
