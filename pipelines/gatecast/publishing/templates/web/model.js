// Loads the model beside this file, in the runtime and with the settings that it was measured in.
//
//   const model = await load();
//   const outputs = await model.run(await model.prepare(file));
//   console.log(model.best(outputs));
//
// Inputs and outputs are tensors by name. A tensor is {dtype, shape, data}, with a typed array.

import { tensorOf } from "./picture.js";
import { ARRAYS, startRuntime } from "./runtime.js";

let loading;

export function load() {
  return (loading ??= loadOnce());
}

async function loadOnce() {
  const about = await (await download("web.json")).json();
  const bytesOf = async (name) => new Uint8Array(await (await download(name)).arrayBuffer());
  const files = Promise.all([about.file, ...about.weights].map(bytesOf));
  const [open, [graph, ...rest]] = await Promise.all([startRuntime(about), files]);
  const weights = Object.fromEntries(about.weights.map((name, place) => [name, rest[place]]));
  const { run } = await open(graph, { weights });
  return {
    about,

    // Turns a picture into the inputs. It takes a File, a Blob, an image, a video or a canvas.
    async prepare(source) {
      if (!about.picture) throw new Error("the package does not say how to prepare a picture");
      const [spec] = about.inputs;
      return { [spec.name]: await tensorOf(source, about.picture, spec.shape) };
    },

    // Gives inputs of the sizes that were timed, which are also where a state starts from.
    zeros() {
      return Object.fromEntries(about.inputs.map(({ name, dtype, example, constant }) => {
        const data = new ARRAYS[dtype](example.reduce((count, size) => count * size, 1));
        if (constant) data.fill(dtype.endsWith("int64") ? BigInt(constant) : constant);
        return [name, { dtype, shape: example, data }];
      }));
    },

    // Runs the model. Outputs that were quantized come back as real numbers.
    async run(inputs) {
      const outputs = await run(inputs);
      return Object.fromEntries(about.outputs.map(({ name, encoding }) => {
        const y = outputs[name];
        if (!encoding) return [name, y];
        const data = Float32Array.from(y.data, (q) => (q - encoding.offset[0]) / encoding.scale[0]);
        return [name, { ...y, dtype: "float32", data }];
      }));
    },

    // Lists a classifier's best classes. Scores are as the model gives them, which may be logits.
    best(outputs, count = 5) {
      const { shape, data } = outputs[about.outputs[0].name];
      if (data.length !== about.labels.length * (shape.length > 1 ? shape[0] : 1)) return [];
      const scored = about.labels.map((label, index) => ({ label, score: Number(data[index]) }));
      return scored.sort((a, b) => b.score - a.score).slice(0, count);
    },
  };
}

async function download(name) {
  const path = name.split("/").map(encodeURIComponent).join("/");
  const response = await fetch(new URL(path, import.meta.url));
  if (!response.ok) throw new Error(`${name} could not be fetched: status ${response.status}`);
  return response;
}
