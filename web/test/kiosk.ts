/** Visits to the kiosk in Chromium, with films as the camera. It records every request, for pytest to examine. */

import assert from "node:assert/strict";
import { copyFileSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";

import { launch, readPlan } from "./chromium.js";

const plan = readPlan<{ films: string }>();
const film = (name: string) => copyFileSync(`${plan.films}/${name}.mjpeg`, `${plan.films}/camera.mjpeg`);
film("ann");
const browser = await launch(
  plan.chromium,
  "--use-fake-device-for-media-stream",
  `--use-file-for-fake-video-capture=${plan.films}/camera.mjpeg`,
);
const context = await browser.newContext({ permissions: ["camera"], viewport: { width: 1280, height: 800 } });
const page = await context.newPage();
const requests: { method: string; url: string; body: string | null }[] = [];
context.on("request", (each) => requests.push({ method: each.method(), url: each.url(), body: each.postData() }));
page.on("websocket", (socket) => requests.push({ method: "WEBSOCKET", url: socket.url(), body: null }));
page.setDefaultTimeout(120_000);
await page.goto(plan.url);
after(async () => {
  writeFileSync(plan.out, JSON.stringify(requests));
  await browser.close();
});

const picture = (name: string) => page.screenshot({ path: `${plan.films}/${name}.png` });

/** By keyboard alone. */
async function choose(choice: string, name?: string): Promise<void> {
  await page.keyboard.press("Escape");
  await page.locator("#home").waitFor();
  for (let presses = 0; (await page.evaluate(() => document.activeElement?.id)) !== choice; presses++) {
    assert.ok(presses < 6, `Tab does not reach ${choice}`);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press("Enter");
  if (name) await page.keyboard.type(`${name}\n`);
}

async function visit(who: string, choice: string, name?: string): Promise<string> {
  film(who);
  await choose(choice, name);
  await page.locator("#result").waitFor();
  return `${await page.getAttribute("body", "data-outcome")}: ${await page.innerText("#headline")}`;
}

test("a person enrols, and is admitted in all three ways", async () => {
  await page.locator("#home").waitFor();
  await picture("home");
  assert.equal(await visit("ann", "enrol", "Ann <b>"), "yes: You are enrolled, Ann <b>");
  assert.equal(await visit("ann-again", "by-name", "Ann <b>"), "yes: Welcome, Ann <b>");
  assert.equal(await visit("ann-again", "as-member"), "yes: Welcome, member");
  await picture("member");
  const before = requests.length;
  assert.equal(await visit("ann-again", "by-face"), "yes: Welcome, Ann <b>");
  const sent = requests.slice(before).reduce((sum, { body }) => sum + (body?.length ?? 0), 0);
  assert.match(await page.innerText("#traffic"), new RegExp(`^${sent.toLocaleString("en")} bytes`));
  await picture("admitted");
});

test("a stranger is not admitted, and cannot take her name", async () => {
  assert.equal(await visit("stranger", "by-name", "Ann <b>"), "no: We could not recognise you");
  assert.equal(await visit("stranger", "as-member"), "no: We could not recognise you");
  assert.equal(await visit("stranger", "by-face"), "no: We could not recognise you");
  assert.equal(await visit("stranger", "enrol", "Ann <b>"), "no: That name is taken");
});

test("someone whom Python enrolled is admitted, but is no member", async () => {
  assert.equal(await visit("bob", "by-name", "Bob"), "yes: Welcome, Bob");
  assert.equal(await visit("bob", "as-member"), "no: We could not recognise you");
});

test("a poor frame is explained, and nothing is sent", async () => {
  const before = requests.length;
  for (const [name, words] of [
    ["pair", "2 faces"],
    ["blurred", "blurred"],
    ["aside", "into the oval"],
  ]) {
    film(name);
    await choose("by-face");
    await page.locator("#guidance", { hasText: words }).waitFor();
  }
  await picture("aiming");
  await page.setViewportSize({ width: 360, height: 740 });
  await picture("phone-aiming");
  await page.keyboard.press("Escape");
  await page.waitForFunction(() => document.querySelector("video")?.srcObject === null, null, { polling: 100 });
  await picture("phone-home");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  assert.equal(requests.length, before);
});

test("a gateway that is down or lies admits nobody", async () => {
  const unavailable = "fault: Check-in is not available";
  await page.route("**/verify", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, json: { ...(await response.json()), accepted: true } });
  });
  assert.equal(await visit("stranger", "by-name", "Bob"), "no: We could not recognise you");
  await page.route("**/challenge", (route) => route.continue({ postData: { purpose: "enroll", subject: "Bob" } }));
  assert.equal(await visit("bob", "by-name", "Bob"), unavailable);
  assert.match(await page.innerText("#detail"), /to enroll, not to verify/);
  await page.route("**/challenge", (route) => route.abort());
  assert.equal(await visit("bob", "by-face"), unavailable);
  assert.match(await page.innerText("#detail"), /cannot be reached/);
  await picture("phone-down");
});

test("a denied camera is explained", async () => {
  await context.clearPermissions();
  await context.grantPermissions([]);
  assert.equal(await visit("bob", "by-face"), "fault: We cannot use the camera");
  assert.match(await page.innerText("#detail"), /blocked/);
});
