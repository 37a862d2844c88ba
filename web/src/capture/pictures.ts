/** Scaling and warping as Pillow and OpenCV do them. A canvas would give other pixels in each browser. */

export type Point = readonly [x: number, y: number];
export type Box = readonly [left: number, top: number, right: number, bottom: number];

/** Row after row of pixels, each of four values for RGBA or of one for grey. `ImageData` is such a picture. */
export interface Picture {
  readonly width: number;
  readonly height: number;
  readonly data: Uint8ClampedArray | Float64Array;
}

/** With points as complex numbers, the map z → az + b. */
export interface Similarity {
  a: Point;
  b: Point;
}

interface Filter {
  reach: number;
  weight(distance: number): number;
}

export const BILINEAR: Filter = { reach: 1, weight: (x) => Math.max(1 - x, 0) };
export const BICUBIC: Filter = {
  reach: 2,
  weight: (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0),
};

/** Scales a box of the picture. When it shrinks, the filter widens, so that every pixel counts. */
export function resize(picture: Picture, width: number, height: number, box: Box, filter: Filter): Picture {
  return transposedRows(transposedRows(picture, width, box[0], box[2], filter), height, box[1], box[3], filter);
}

/** Scales the part of each row from `start` to `stop`, and writes it as a column. */
function transposedRows(picture: Picture, size: number, start: number, stop: number, filter: Filter): Picture {
  const { width, height, data } = picture;
  const channels = data.length / (width * height);
  const scaled = new (data instanceof Float64Array ? Float64Array : Uint8ClampedArray)(size * height * channels);
  const step = (stop - start) / size;
  const spread = Math.max(step, 1);
  for (let x = 0; x < size; x++) {
    const centre = start + (x + 0.5) * step;
    const first = Math.max(Math.trunc(centre - filter.reach * spread + 0.5), 0);
    const length = Math.min(Math.trunc(centre + filter.reach * spread + 0.5), width) - first;
    const weights = Array.from({ length }, (_, k) => filter.weight(Math.abs(first + k + 0.5 - centre) / spread));
    const total = weights.reduce((sum, weight) => sum + weight);
    for (let y = 0; y < height; y++) {
      for (let channel = 0; channel < channels; channel++) {
        let sum = 0;
        for (let k = 0; k < length; k++) sum += weights[k] * data[(y * width + first + k) * channels + channel];
        scaled[(x * height + y) * channels + channel] = sum / total;
      }
    }
  }
  return { width: height, height: size, data: scaled };
}

/** Moves an RGBA picture by the map, with bilinear interpolation. It is black where the picture does not reach. */
export function warp(picture: Picture, map: Similarity, width: number, height: number): Picture {
  const data = new Uint8ClampedArray(4 * width * height);
  const at = (x: number, y: number, channel: number) =>
    x >= 0 && y >= 0 && x < picture.width && y < picture.height
      ? picture.data[4 * (y * picture.width + x) + channel]
      : 0;
  for (let pixel = 0; pixel < width * height; pixel++) {
    const [across, down] = undo(map, [pixel % width, Math.floor(pixel / width)]);
    const [x, y] = [Math.floor(across), Math.floor(down)];
    const [right, lower] = [across - x, down - y];
    for (let channel = 0; channel < 3; channel++) {
      data[4 * pixel + channel] =
        (1 - lower) * ((1 - right) * at(x, y, channel) + right * at(x + 1, y, channel)) +
        lower * ((1 - right) * at(x, y + 1, channel) + right * at(x + 1, y + 1, channel));
    }
  }
  return { width, height, data };
}

/** Returns the map that takes the source points closest to the targets, by least squares. */
export function fit(source: readonly Point[], target: readonly Point[]): Similarity {
  const [[x, y], [u, v]] = [source, target].map((points) => [0, 1].map((k) => mean(points.map((point) => point[k]))));
  let [real, imaginary, squares] = [0, 0, 0];
  source.forEach(([across, down], at) => {
    real += (across - x) * target[at][0] + (down - y) * target[at][1];
    imaginary += (across - x) * target[at][1] - (down - y) * target[at][0];
    squares += (across - x) ** 2 + (down - y) ** 2;
  });
  const a: Point = [real / squares, imaginary / squares];
  return { a, b: [u - a[0] * x + a[1] * y, v - a[0] * y - a[1] * x] };
}

export function undo({ a, b }: Similarity, point: Point): Point {
  const [x, y, squared] = [point[0] - b[0], point[1] - b[1], a[0] ** 2 + a[1] ** 2];
  return [(x * a[0] + y * a[1]) / squared, (y * a[0] - x * a[1]) / squared];
}

export function mean(values: Iterable<number>): number {
  const all = [...values];
  return all.reduce((sum, value) => sum + value) / all.length;
}
