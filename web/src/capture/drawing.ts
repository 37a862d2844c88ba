/** A drawn face of nobody, and spoiled copies of it, from which the check of quality learns how a model fails. */

/** A square of grey levels, row after row. */
export type Grey = Float64Array;

/** A square of `size` pixels, and where an aligned face has its eyes in it, as shares of the side. */
export interface Frame {
  size: number;
  eyeHeight: number;
  eyeDistance: number;
}

/** Darkness, place across and down, width and height of the eyes, sockets, brows, ridge, nostrils and mouth. */
const FEATURES = [
  [0.55, 0.5, 0, 0.21, 0.09],
  [0.2, 0.5, -0.05, 0.4, 0.25],
  [0.4, 0.5, -0.29, 0.31, 0.07],
  [-0.15, 0, 0.35, 0.14, 0.31],
  [0.4, 0, 0.72, 0.25, 0.07],
  [0.45, 0, 1.15, 0.44, 0.09],
];

/** `level` gets each pixel's place, across and down from the point between the eyes, in eye distances. */
export function draw({ size, eyeHeight, eyeDistance }: Frame, level: (x: number, y: number) => number): Grey {
  return Float64Array.from({ length: size * size }, (_, at) => {
    const [across, down] = [((at % size) + 0.5) / size, (Math.floor(at / size) + 0.5) / size];
    return level((across - 0.5) / eyeDistance, (down - eyeHeight) / eyeDistance);
  });
}

export function face(x: number, y: number): number {
  let skin = 170 - 25 * x ** 2;
  for (const [darkness, across, down, width, height] of FEATURES) {
    skin *= 1 - darkness * Math.exp(-(((Math.abs(x) - across) / width) ** 2) - ((y - down) / height) ** 2);
  }
  return 60 + (skin - 60) * Math.exp(-(((x / 1.2) ** 2 + ((y - 0.2) / 1.5) ** 2) ** 6));
}

/** Returns the drawing with its middle enlarged, or shrunk if `bulge` is negative. The eyes stay in place. */
export function throughLens(frame: Frame, bulge: number): Grey {
  return draw(frame, (x, y) => {
    const stretch = (1 + bulge * (x ** 2 + (y - 0.3) ** 2)) / (1 + bulge * (0.5 ** 2 + 0.3 ** 2));
    return face(x * stretch, 0.3 + (y - 0.3) * stretch);
  });
}

/** A Gaussian blur whose weights sum to 1, also at the edges. */
export function blurred(picture: Grey, across: number, down = across): Grey {
  return transposedBlur(transposedBlur(picture, across), down);
}

function transposedBlur(picture: Grey, sigma: number): Grey {
  const size = Math.sqrt(picture.length);
  const weights = Float64Array.from({ length: size }, (_, distance) => Math.exp(-0.5 * (distance / sigma) ** 2));
  const result = new Float64Array(picture.length);
  for (let x = 0; x < size; x++) {
    for (let y = 0; y < size; y++) {
      let sum = 0;
      let total = 0;
      for (let k = 0; k < size; k++) {
        sum += weights[Math.abs(k - x)] * picture[y * size + k];
        total += weights[Math.abs(k - x)];
      }
      result[x * size + y] = sum / total;
    }
  }
  return result;
}

/** Returns pictures in which nobody could be recognised: out of focus, shaken, noisy, pixelated, negative, blotched. */
export function unrecognisable(frame: Frame): Grey[] {
  const plain = draw(frame, face);
  const apart = frame.size * frame.eyeDistance;
  const blur = (picture: Grey, across: number, down: number) => blurred(picture, across * apart, down * apart);
  const grain = (cells: number) =>
    draw(frame, (x, y) => {
      const [i, j] = [Math.floor(cells * x + 40), Math.floor(cells * y + 40)];
      return ((37 * i ** 2 + 17 * i * j + 61 * j ** 2) % 101) / 50 - 1;
    });
  const [noise, blotches] = [grain(30), blur(grain(10), 0.04, 0.04)];
  return [
    blur(plain, 0.17, 0.17),
    blur(plain, 0.2, 0.02),
    blur(plain, 0.08, 0.08).map((level, at) => level + 40 * noise[at]),
    draw(frame, (x, y) => face((Math.floor(4 * x) + 0.5) / 4, (Math.floor(4 * y) + 0.5) / 4)),
    plain.map((level) => 255 - level),
    plain.map((level, at) => level + 80 * blotches[at]),
    blotches.map((level) => 128 + 100 * level),
    blur(grain(3), 0.1, 0.1).map((level) => 128 + 100 * level),
  ];
}
