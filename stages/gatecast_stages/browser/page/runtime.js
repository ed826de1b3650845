// Runs an ONNX model in onnxruntime-web, or a LiteRT model in LiteRT.js. gatecast measures a model
// through this module, and a web package runs it through the same one.
// A tensor is {dtype, shape, data}, with numpy's name for its type and a typed array.

const LIB = new URL("lib/", import.meta.url).href;

export const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, uint64: BigUint64Array, int64: BigInt64Array,
  float16: globalThis.Float16Array ?? Uint16Array, float32: Float32Array, float64: Float64Array,
};

// Starts a runtime, which can be done once in a page, and gives its function that loads a model.
// A model has `run`, from tensors by name to tensors by name, `close`, and the runtime's `session`.
export async function startRuntime({ format, backend = "wasm", threads = 1 }) {
  if (backend === "webgpu") {
    const adapter = await navigator.gpu?.requestAdapter();
    if (!adapter || adapter.info.isFallbackAdapter) {
      throw new Error("WebGPU was asked for, and this browser finds no GPU. Use the wasm backend");
    }
  }
  return { onnx, litert }[format](backend, crossOriginIsolated ? threads : 1);
}

async function onnx(backend, threads) {
  const ort = await import(LIB + (backend === "wasm" ? "ort.js" : "ort-webgpu.js"));
  ort.env.wasm.numThreads = threads;
  // It starts its WebAssembly with the first session, even one that fails for want of a model.
  await ort.InferenceSession.create(new Uint8Array(1)).catch(() => {});
  return async (bytes, { weights = {}, profiled = false } = {}) => {
    const session = await ort.InferenceSession.create(bytes, {
      executionProviders: [backend],
      externalData: Object.entries(weights).map(([path, data]) => ({ path, data })),
      enableProfiling: profiled,
    });
    const run = async (inputs) => {
      const feeds = mapValues(inputs, (x) => new ort.Tensor(x.dtype, x.data, x.shape));
      const outputs = await session.run(feeds);
      return mapValues(outputs, (y) => ({ dtype: y.type, shape: y.dims, data: y.data }));
    };
    return { run, close: () => session.release(), session };
  };
}

async function litert(backend, threads) {
  const { loadLiteRt, loadAndCompile, Tensor } = await import(LIB + "litert.js");
  await loadLiteRt(LIB, { threads: backend === "wasm" && threads > 1 });
  return async (bytes) => {
    // It starts one worker for each core, and would wait for ever for more.
    const numThreads = Math.min(threads, navigator.hardwareConcurrency + 1);
    const options = { accelerator: backend, cpuOptions: { numThreads } };
    const model = await loadAndCompile(bytes, options);
    if (backend !== "wasm" && (model.options.accelerator !== backend || !model.isFullyAccelerated)) {
      model.delete();
      throw new Error(`${backend} lacks some of the model's ops. Use the wasm backend`);
    }
    const signature = model.signatures.serving_default ?? model;
    const run = async (inputs) => {
      const feeds = mapValues(inputs, (x) => new Tensor(x.data, x.shape));
      let outputs = {};
      try {
        outputs = await signature.run(feeds);
        const read = [];
        for (const [name, y] of Object.entries(outputs)) {
          const { dtype, layout } = y.type;
          read.push([name, { dtype, shape: [...layout.dimensions], data: await y.data() }]);
        }
        return Object.fromEntries(read);
      } finally {
        for (const tensor of [...Object.values(feeds), ...Object.values(outputs)]) tensor.delete();
      }
    };
    return { run, close: () => model.delete(), session: model };
  };
}

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));
}
