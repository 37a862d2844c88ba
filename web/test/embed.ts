/** Embeds photos in Chromium, for pytest to hold against Python's. */

import { readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

import { launch, readPlan } from "./chromium.js";

const plan = readPlan<{ photos: string[] }>();
const [bundle] = buildSync({
  entryPoints: ["dist/capture/index.js"],
  bundle: true,
  format: "esm",
  write: false,
}).outputFiles;
const browser = await launch(plan.chromium);
const page = await browser.newPage();
await page.route("**/capture.js", (route) => route.fulfill({ body: bundle.text, contentType: "text/javascript" }));
await page.goto(`${plan.url}/kiosk.css`);
const found = await page.evaluate(
  async ({ module, photos }) => {
    const { FaceModel, UnusablePhotoError }: typeof import("veilmatch/capture") = await import(module);
    const model = await FaceModel.load((await (await fetch("settings.json")).json()).model);
    const results = [];
    for (const photo of photos) {
      const bitmap = await createImageBitmap(new Blob([Uint8Array.from(atob(photo), (each) => each.charCodeAt(0))]));
      const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext(
        "2d",
      ) as OffscreenCanvasRenderingContext2D;
      context.drawImage(bitmap, 0, 0);
      try {
        const { embedding, quality } = await model.embed(context.getImageData(0, 0, bitmap.width, bitmap.height));
        results.push({ embedding: [...embedding], quality });
      } catch (error) {
        if (!(error instanceof UnusablePhotoError)) throw error;
        results.push({ fault: error.message });
      }
    }
    return { digest: model.digest, results };
  },
  { module: "/capture.js", photos: plan.photos.map((path) => readFileSync(path, "base64")) },
);
writeFileSync(plan.out, JSON.stringify(found));
await browser.close();
