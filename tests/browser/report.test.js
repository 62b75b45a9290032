// The HTML report and the Mermaid diagrams, in headless Chromium.
// REPARENT and CHROMIUM name the programs, if they are not on the path. Screenshots go to SHOTS.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const desk = mkdtempSync(join(tmpdir(), "reparent-"));
const HOSTILE = "<img src=x onerror=alert(1)></script>; %% $$x$$ `y` &amp; end";
let browser;

function reparent(code, ...words) {
  const run = spawnSync(process.env.REPARENT ?? "reparent", words, { cwd: desk, encoding: "utf8" });
  assert.equal(run.status, code, run.stderr ?? run.error);
  return run.stdout;
}

before(async () => {
  const sizes = ["--buckets", "1,10,100", "--rows", "10,100", "--units", "1,100", "--samples", "20"];
  reparent(0, "report", ...sizes, "--html", "all.html");
  reparent(1, "check", "stamp/stale-slow-pass", "--without", "pin-slow-pass", "--html", "race.html");
  const race = reparent(0, "show", "stamp/stale-slow-pass");
  const quoted = JSON.stringify(HOSTILE);
  const hostile = race.replace(/^title = .*/m, () => `title = ${quoted}`).replace(/^admin/m, () => quoted);
  writeFileSync(join(desk, "hostile.toml"), hostile);
  reparent(1, "check", "hostile.toml", "--without", "pin-slow-pass", "--html", "hostile.html");
  const found = () => execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? found() });
});

after(async () => {
  await browser?.close();
  rmSync(desk, { recursive: true });
});

/** Opens a file offline. The test fails if the page has an error or asks for anything else. */
async function open(t, name, options = {}) {
  const context = await browser.newContext({ offline: true, ...options });
  const [page, url, faults] = [await context.newPage(), pathToFileURL(join(desk, name)).href, []];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => request.url() !== url && faults.push(request.url()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

const squeezed = async (locator) => (await locator.innerText()).replace(/\s+/g, " ");

test("the keyboard steps through a run, and the tree and the stamps follow", async (t) => {
  const page = await open(t, "race.html");
  await page.locator(".verdicts a[href]").first().click();
  const player = page.locator(":focus");
  const view = () => squeezed(player.locator(".view:visible"));
  assert.deepEqual(await player.locator(".lanes span").allInnerTexts(), ["admin", "app#1", "DynamoDB"]);
  assert.match(await squeezed(player.locator(".offends")), /commit slow pass.*it undoes step 11/);
  assert.match(await view(), /org-b user generation 1 user\/chat: org-a \(generation 0\) stale/);

  await page.keyboard.press("ArrowLeft");
  assert.equal(await player.locator("output").innerText(), "Step 11 of 15");
  assert.match(await view(), /org-b user generation 1 user\/chat: org-b \(generation 1\)$/);
  assert.match(await squeezed(player.locator(".changes:visible")), /parent_id = org-a → org-b/);

  await page.keyboard.press("Home");
  assert.match(await view(), /user generation 0 user\/chat: org-a \(generation 0\) org-b$/);
  await player.locator("input").uncheck();
  await page.keyboard.press("ArrowRight");
  assert.match(await squeezed(page.locator("[aria-current]").first()), /read version record/);
});

test("the full report has claims with bounds, a matrix that leads to runs, and plots", async (t) => {
  const page = await open(t, "all.html");
  assert.match(await squeezed(page.locator(".claims tbody tr").first()), /never-undone.*holds in \d+.*violated in \d+/);
  assert.match(await squeezed(page.locator(".scenario").first()), /Bounds: \d+ processes/);
  assert.equal(await page.locator("#latency figure svg").count(), 5);
  const unlinked = (links) => links.filter((link) => !document.querySelector(link.hash)).length;
  assert.equal(await page.locator("a[href]").evaluateAll(unlinked), 0);
  await page.locator(".matrix tr", { hasText: "check-clone" }).locator("a").first().click();
  assert.match(await squeezed(page.locator(".run[open] summary")), /born-current.*rule broken: check-clone/);
  const cycle = page.locator(".run", { hasText: "tree/opposite-moves" }).first();
  await cycle.locator("summary").click();
  assert.match(await squeezed(cycle.locator(".view:visible")), /a cycle/);
});

/** The lowest contrast of any visible text with what is behind it, by WCAG's formula. */
function lowestContrast() {
  const light = (colour) => {
    const linear = colour.match(/[\d.]+/g).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
  };
  const ground = (element) => {
    const own = getComputedStyle(element).backgroundColor;
    return own === "rgba(0, 0, 0, 0)" ? ground(element.parentElement) : own;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  const shown = [...document.body.querySelectorAll("*")].filter((own) => hasText(own) && own.checkVisibility());
  return shown.reduce((lowest, element) => {
    const { color, fill } = getComputedStyle(element);
    const pair = [element.closest("svg") ? fill : color, ground(element)].map(light);
    return Math.min(lowest, Math.max(...pair) / Math.min(...pair));
  }, Infinity);
}

for (const colorScheme of ["light", "dark"]) {
  for (const width of [360, 1200]) {
    test(`it is legible in ${colorScheme} at ${width} pixels`, async (t) => {
      const page = await open(t, "all.html", { colorScheme, viewport: { width, height: 800 } });
      const shoot = async (name) => {
        if (process.env.SHOTS) await page.screenshot({ path: join(process.env.SHOTS, `${name}-${colorScheme}-${width}.png`) });
      };
      await shoot("top");
      for (const section of ["Rules", "Latency"]) {
        await page.locator("nav a", { hasText: section }).click();
        await shoot(section.toLowerCase());
      }
      for (const rule of ["pin-slow-pass", "in-order", "refuse-descendant"]) {
        await page.locator(".matrix tr", { hasText: rule }).locator("a").first().click();
        await shoot(rule);
      }
      await page.locator("#claims details, #latency details").evaluateAll((all) => all.forEach((own) => (own.open = true)));
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
      const contrast = await page.evaluate(lowestContrast);
      assert.ok(contrast >= 4.5 && contrast < 21, `the lowest contrast is ${contrast}`);
      const paper = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
      assert.equal(paper === "rgb(255, 255, 255)", colorScheme === "light");
    });
  }
}

test("without scripts, every step and the last state are there", async (t) => {
  const page = await open(t, "race.html", { javaScriptEnabled: false });
  assert.equal(await page.locator(".run").first().locator(".diagram li:visible").count(), 15);
  assert.match(await squeezed(page.locator(".view:visible").first()), /stale/);
});

test("names and titles stay text on the page", async (t) => {
  const page = await open(t, "hostile.html");
  assert.equal(await page.locator(".scenario .title").innerText(), HOSTILE);
  assert.equal(await page.locator(".lanes .actor").first().innerText(), HOSTILE);
  assert.equal(await page.locator("img").count(), 0);
});

test("Mermaid takes every diagram, and draws names as text", async (t) => {
  const diagrams = (markdown) => [...markdown.matchAll(/^```mermaid\n(.*?)^```/gms)].map((found) => found[1]);
  const bundled = diagrams(reparent(0, "check", "--format", "markdown"));
  const [hostile] = diagrams(reparent(1, "check", "hostile.toml", "--without", "pin-slow-pass", "--format", "markdown"));
  assert.ok(bundled.length > 100);
  const page = await browser.newPage();
  t.after(() => page.close());
  await page.addScriptTag({ path: fileURLToPath(new URL("node_modules/mermaid/dist/mermaid.min.js", import.meta.url)) });
  const drawn = await page.evaluate(async ([bundled, hostile]) => {
    for (const diagram of bundled) await mermaid.parse(diagram);
    document.body.innerHTML = (await mermaid.render("drawn", hostile)).svg;
    return [...document.querySelectorAll("text")].map((text) => text.textContent).join(" ");
  }, [bundled, hostile]);
  if (process.env.SHOTS) await page.screenshot({ path: join(process.env.SHOTS, "mermaid.png"), fullPage: true });
  assert.ok(drawn.replaceAll(" ", "").includes(HOSTILE.replaceAll(" ", "")), drawn);
  assert.match(drawn, /the violation, and undoes step 11/);
});
