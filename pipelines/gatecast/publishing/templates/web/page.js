// An example of how to use model.js. Names and labels are shown as text, never as markup.

import { load } from "./model.js";

const [heading, label, input, status, preview, table] =
  ["h1", "label", "input", "p", "img", "table"].map((tag) => document.querySelector(tag));

await reporting(async () => {
  const model = await load();
  document.title = heading.textContent = model.about.name;
  if (!model.about.picture) return show(model, model.zeros(), "It ran on zeros");
  status.textContent = "Choose a picture. It stays on this device.";
  label.hidden = false;
  input.onchange = () => reporting(async () => {
    const [file] = input.files;
    if (!file) return;
    URL.revokeObjectURL(preview.src);
    Object.assign(preview, { src: URL.createObjectURL(file), hidden: false });
    await show(model, await model.prepare(file), "It ran");
  });
});

async function show(model, inputs, what) {
  const start = performance.now();
  const outputs = await model.run(inputs);
  status.textContent = `${what} in ${(performance.now() - start).toFixed(1)} ms.`;
  const best = model.best(outputs).map(({ label, score }) => [label, score.toFixed(4)]);
  const raw = Object.entries(outputs).map(([name, y]) => [`${name} [${y.shape}]`, firstFew(y)]);
  for (const [key, value] of best.length ? best : raw) {
    const row = table.insertRow();
    row.appendChild(document.createElement("th")).textContent = key;
    row.insertCell().textContent = value;
  }
}

function firstFew({ data }) {
  return Array.from(data.subarray(0, 5), (value) => +Number(value).toPrecision(5)).join(", ");
}

async function reporting(work) {
  table.replaceChildren();
  try {
    await work();
  } catch (error) {
    status.textContent = `It failed: ${error.message ?? error}`;
  }
}
