/** What the tests in a browser share. pytest starts them, with a kiosk running, and passes its plan as JSON. */

import { readFileSync } from "node:fs";
import { type Browser, chromium } from "playwright-core";

export function readPlan<Plan>(): Plan & { chromium: string; url: string; out: string } {
  return JSON.parse(readFileSync(process.argv[2], "utf8"));
}

export function launch(executablePath: string, ...more: string[]): Promise<Browser> {
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", ...more] });
}
