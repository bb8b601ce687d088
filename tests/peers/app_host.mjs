// Uses the shop's view in Chromium, under the official bridge: node app_host.mjs CHROMIUM PAGE URL new|old PREFIX PNG
import { chromium } from "playwright-core";

const [executablePath, host, url, era, prefix, screenshot] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
try {
  const page = await browser.newPage({ viewport: { width: 460, height: 340 } });
  page.setDefaultTimeout(60_000);
  const seen = { questions: [], errors: [] };
  page.on("pageerror", (error) => (seen.errors.push(error.message), console.error(error)));
  page.on("console", (message) => message.type() === "error" && console.error(message.text()));
  page.on("dialog", (dialog) => (seen.questions.push(dialog.message()) > 1 ? dialog.accept() : dialog.dismiss()));
  // This package is written for bundlers, and leaves the extension out of its imports.
  await page.route(/@opentelemetry\/.*(?<!\.js)$/, (route) => route.continue({ url: `${route.request().url()}.js` }));
  await page.goto(host);
  Object.assign(seen, await page.evaluate((options) => start(options), { url, era, prefix }));

  const view = page.frameLocator("iframe");
  const rows = async (count) => {
    await view.locator("tbody tr").nth(count - 1).waitFor();
    return view.locator("td:last-child").allTextContents();
  };
  seen.before = await rows(2);
  await view.getByLabel("Price").fill("19.99");
  await view.getByRole("button", { name: "Add item" }).click();
  seen.after = await rows(3);
  for (const outcome of ["Not confirmed.", "Paid"]) {
    await view.getByRole("button", { name: "Check out" }).click();
    await view.getByText(outcome).waitFor();
  }
  seen.status = await view.getByRole("status").textContent();
  await page.waitForFunction(() => told.length === 2);
  seen.told = await page.evaluate(() => told);
  await page.screenshot({ path: screenshot });
  await page.evaluate(() => teardown());
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
}
