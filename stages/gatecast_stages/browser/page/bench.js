// The page's half of a measurement. `tab.py` calls `answer`.

import { ARRAYS, startRuntime } from "./runtime.js";

const TICK_MS = 0.005;
// Quicker calls than this are timed several at once.
const SHORTEST_MS = 100 * TICK_MS;
// The browser compiles again what it sees run. A model is warm once so many calls, with so much
// work in them, have brought no better time. The clock would count the compiling as work.
const WARM = { calls: 2, ms: 100, gain: 0.97, atMostMs: 3000 };
const PROFILE = { calls: 12, ms: 300 };
const SLICE = { calls: 8, ms: 20 };

// Both runtimes print their reasons, and ONNX Runtime its profile, to the console.
let printed = [];
for (const level of ["log", "info", "warn", "error"]) {
  console[level] = (...words) => printed.push(words.join(" "));
}

const models = new Map();
let load, threads;

export async function answer(name, request) {
  printed = [];
  try {
    return { result: await calls[name](request, models.get(request.id)) };
  } catch (error) {
    const reasons = printed.filter((line) => /error/i.test(line)).slice(0, 3);
    const fatal = error instanceof WebAssembly.RuntimeError || !(error instanceof Error);
    return { error: [error?.message ?? error, ...reasons].join(" "), fatal };
  }
}

const calls = {
  async start(settings) {
    if (!crossOriginIsolated) throw new Error("the page is not isolated, so its clock is coarse");
    load = await startRuntime(settings);
    threads = settings.threads;
  },

  async open({ id, unused, ...options }) {
    for (const old of unused) {
      await models.get(old).model.close();
      models.delete(old);
    }
    const bytes = await download("model");
    const start = performance.now();
    const model = await load(bytes, options);
    models.set(id, { model, loadMs: performance.now() - start });
  },

  async feed({ specs }, held) {
    const { buffer } = await download("inputs");
    let end = 0;
    const tensors = specs.map(({ name, dtype, shape, bytes }) => {
      if (!ARRAYS[dtype]) throw new Error(`the input ${name} is of ${dtype}, which it cannot take`);
      return [name, { dtype, shape, data: new ARRAYS[dtype](buffer.slice(end, (end += bytes))) }];
    });
    held.inputs = Object.fromEntries(tensors);
    const sizes = JSON.stringify(specs);
    if (held.sizes !== sizes) Object.assign(held, { sizes, together: 0 });
  },

  async run({ names }, { model, inputs }) {
    const outputs = await model.run(inputs);
    const tensors = names.map((name) => outputs[name]);
    const body = new Uint8Array(tensors.reduce((sum, y) => sum + y.data.byteLength, 0));
    let end = 0;
    for (const { data } of tensors) {
      body.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength), end);
      end += data.byteLength;
    }
    await fetch("outputs", { method: "POST", body });
    return tensors.map(({ dtype, shape }) => ({ dtype, shape }));
  },

  async first(_, held) {
    const seconds = [held.loadMs / 1000, (await timed(held, 1)) / 1000];
    held.loadMs = 0;
    return seconds;
  },

  async time({ calls }, held) {
    held.together ||= Math.ceil(SHORTEST_MS / (await warmedUp(held)));
    const seconds = [];
    while (seconds.length < calls) seconds.push((await timed(held, held.together)) / 1000);
    return seconds;
  },

  async profile(_, held) {
    await fastest(held, PROFILE);
    printed = [];
    held.model.session.endProfiling();
    return printed.join("\n");
  },

  delegated: (_, held) => held.model.session.isFullyAccelerated,

  // LiteRT.js has no int8 tensors, so this goes to the bindings beneath it.
  async slice({ sizes }) {
    const litert = (await import("./lib/litert.js")).getGlobalLiteRt();
    const wasm = litert.liteRtWasm, environment = litert.getDefaultEnvironment().liteRtEnvironment;
    const [bytes, values] = await Promise.all([download("model"), download("inputs")]);
    const address = wasm._malloc(bytes.length), made = [];
    const own = (object) => (made.unshift(object), object);
    try {
      wasm.HEAPU8.set(bytes, address);
      const file = own(wasm.loadModel(environment, address, bytes.length));
      const cpuOptions = { numThreads: Math.min(threads, navigator.hardwareConcurrency + 1) };
      const options = { accelerator: "wasm", cpuOptions, gpuOptions: {}, webNNOptions: {} };
      const compiled = own(await wasm.compileModel(environment, file, options));
      let end = 0;
      const inputs = sizes.map((size, place) => {
        const type = own(file.getInputTensorType(0, place));
        const where = wasm.LiteRtTensorBufferType.HOST_MEMORY;
        const buffer = own(wasm.LiteRtTensorBuffer.createManaged(environment, where, type, size));
        const start = buffer.lock(wasm.LiteRtTensorBufferLockMode.WRITE);
        wasm.HEAPU8.set(values.subarray(end, (end += size)), start);
        buffer.unlock();
        return buffer;
      });
      const run = async () => (await compiled.run(0, inputs)).forEach((y) => y.delete());
      return await fastest({ model: { run } }, SLICE);
    } finally {
      made.forEach((object) => object.delete());
      wasm._free(address);
    }
  },
};

async function fastest(held, { calls, ms }) {
  const start = performance.now(), times = [];
  while (times.length < 2 || (times.length < calls && performance.now() - start < ms)) {
    times.push(await timed(held, 1));
  }
  return Math.min(...times);
}

async function warmedUp(held) {
  const start = performance.now();
  let best = Infinity, calls = 0;
  while (performance.now() - start < WARM.atMostMs) {
    const ms = Math.max(await timed(held, 1), TICK_MS);
    if (ms < WARM.gain * best) [best, calls] = [ms, 0];
    else if (++calls >= WARM.calls && calls * best > WARM.ms) break;
  }
  return best;
}

async function timed({ model, inputs }, calls) {
  const start = performance.now();
  for (let call = 0; call < calls; call++) await model.run(inputs);
  return (performance.now() - start) / calls;
}

async function download(url) {
  return new Uint8Array(await (await fetch(url)).arrayBuffer());
}
