// Turns a picture into a model's input, by the steps that it was calibrated and measured with.
// A canvas resizes with a filter of the browser's choice, so this does it in Pillow's arithmetic.

import { ARRAYS } from "./runtime.js";

const BITS = 22;
const sinc = (x) => (x ? Math.sin(Math.PI * x) / (Math.PI * x) : 1);
const FILTERS = {
  bilinear: [1, (x) => 1 - x],
  bicubic: [2, (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5)],
  lanczos: [3, (x) => sinc(x) * sinc(x / 3)],
};

// `shape` is the input's. A batch of a fixed size is filled with copies.
export async function tensorOf(source, steps, shape) {
  if (steps.dtype === "float16" && !globalThis.Float16Array) {
    throw new Error("this model takes float16 pictures, which need a browser with Float16Array");
  }
  const picture = resized(await decoded(source, steps.mode), steps);
  const { channels, data } = picture;
  const [height, width] = steps.crop ?? [picture.height, picture.width];
  const top = offset(height - picture.height, steps), left = offset(width - picture.width, steps);
  const batch = shape.length === 4 ? [Number.isInteger(shape[0]) ? shape[0] : 1] : [];
  const size = height * width * channels, planar = steps.layout === "chw";
  const values = new ARRAYS[steps.dtype](size * (batch[0] ?? 1));
  const stored = storing(steps.dtype);
  for (let c = 0; c < channels; c++) {
    const band = steps.channels === "bgr" && channels > 1 && c < 3 ? 2 - c : c;
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const row = y - top, column = x - left;
        const inside = row >= 0 && row < picture.height && column >= 0 && column < picture.width;
        const pixel = inside ? data[(row * picture.width + column) * channels + band] : steps.fill[band];
        const place = planar ? (c * height + y) * width + x : (y * width + x) * channels + c;
        values[place] = stored(pixel * steps.multiply[c] + steps.add[c]);
      }
    }
  }
  for (let start = size; start < values.length; start += size) values.copyWithin(start, 0, size);
  const sizes = planar ? [channels, height, width] : [height, width, channels];
  return { dtype: steps.dtype, shape: [...batch, ...sizes], data: values };
}

// Gives the pixels upright, without colour management, and on white unless the model takes alpha.
async function decoded(source, mode) {
  const bitmap = await createImageBitmap(source, { colorSpaceConversion: "none" });
  const { width, height } = bitmap, channels = mode.length;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  if (mode !== "RGBA") context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  const rgba = context.getImageData(0, 0, width, height).data;
  const data = new Uint8ClampedArray(width * height * channels);
  for (let from = 0, to = 0; to < data.length; from += 4) {
    if (mode !== "L") for (let c = 0; c < channels; c++) data[to++] = rgba[from + c];
    else data[to++] = (rgba[from] * 19595 + rgba[from + 1] * 38470 + rgba[from + 2] * 7471 + 32768) >> 16;
  }
  return { width, height, channels, data };
}

function resized(picture, { resize, fit, interpolation }) {
  if (!resize) return picture;
  const { height, width } = picture;
  let [rows, columns] = Array.isArray(resize) ? resize : [resize, resize];
  if (fit === "crop") {
    const covering = [Math.floor((height * columns) / width), Math.floor((width * rows) / height)];
    [rows, columns] = [Math.max(rows, covering[0]), Math.max(columns, covering[1])];
  } else if (fit === "letterbox") {
    const ratio = Math.min(rows / height, columns / width);
    [rows, columns] = [height, width].map((side) => Math.max(1, toEven(side * ratio)));
  }
  if (rows === height && columns === width) return picture;
  const blendsAlpha = picture.channels === 4 && interpolation !== "nearest";
  if (blendsAlpha) withAlpha(picture, (value, alpha) => (value * alpha) / 255);
  // Each pass rounds, so their order counts. This is Pillow 13's.
  const passes = [["width", columns], ["height", rows]];
  if (height - rows > Math.max(0, 2 * (width - columns))) passes.reverse();
  const small = passes.reduce((last, pass) => resampled(last, ...pass, interpolation), picture);
  if (blendsAlpha) withAlpha(small, (value, alpha) => (alpha ? Math.floor((255 * value) / alpha) : value));
  return small;
}

function withAlpha({ data }, change) {
  for (let at = 0; at < data.length; at++) if (at % 4 < 3) data[at] = change(data[at], data[at | 3]);
}

function resampled(picture, axis, size, interpolation) {
  const before = picture[axis];
  if (before === size) return picture;
  const step = picture.channels * (axis === "width" ? 1 : picture.width);
  const lines = picture.data.length / (before * step);
  const data = new Uint8ClampedArray(lines * size * step);
  taps(before, size, interpolation).forEach(([first, weights], place) => {
    for (let line = 0; line < lines; line++) {
      const from = (line * before + first) * step, to = (line * size + place) * step;
      for (let at = 0; at < step; at++) {
        let sum = 1 << (BITS - 1);
        for (let k = 0; k < weights.length; k++) sum += picture.data[from + k * step + at] * weights[k];
        data[to + at] = sum >> BITS;
      }
    }
  });
  return { ...picture, [axis]: size, data };
}

// For each new pixel of a line, gives the first old pixel that it reads and the weights from there.
function taps(before, after, interpolation) {
  const scale = before / after, spread = Math.max(scale, 1);
  let nearest = -scale / 2;
  return Array.from({ length: after }, (_, place) => {
    if (interpolation === "nearest") return [Math.floor((nearest += scale)), [1 << BITS]];
    const [reach, filter] = FILTERS[interpolation], centre = (place + 0.5) * scale;
    const first = Math.max(0, Math.trunc(centre - reach * spread + 0.5));
    const end = Math.min(before, Math.trunc(centre + reach * spread + 0.5));
    const weights = Array.from({ length: end - first }, (_, k) => {
      const distance = Math.abs((first + k - centre + 0.5) / spread);
      return distance < reach ? filter(distance) : 0;
    });
    const total = weights.reduce((sum, weight) => sum + weight);
    return [first, weights.map((w) => Math.trunc((w / total) * (1 << BITS) + Math.sign(w) / 2))];
  });
}

// Gives where the picture starts on an axis with this much room to spare, which a crop lacks.
function offset(spare, { anchor, fit }) {
  if (anchor === "top-left") return 0;
  return fit === "letterbox" ? Math.floor(spare / 2) : toEven(spare / 2);
}

function storing(dtype) {
  const [, unsigned, bits] = dtype.match(/^(u?)int(\d+)$/) ?? [];
  if (!bits) return (value) => value;
  const least = unsigned ? 0 : -(2 ** (bits - 1)), type = bits === "64" ? BigInt : Number;
  return (value) => type(Math.min(Math.max(toEven(value), least), least + 2 ** bits - 1));
}

// Rounds as Python does, with halves to the even number.
function toEven(value) {
  const near = Math.round(value);
  return near - value === 0.5 && near % 2 ? near - 1 : near;
}
