#!/usr/bin/env node
// Runs a command in a fresh Nereus runner with one request: client.mjs ENVIRONMENT COMMAND [FILE...]
// It needs only Node.js 18 or later. NEREUS_ADDR and NEREUS_TOKEN name the coordinator.

import { readFileSync } from "node:fs";
import { basename } from "node:path";

/** @typedef {{stdout: string, stderr: string, verdict: {reason: string, exitCode?: number}}} Step */

/**
 * @param {object} request
 * @returns {Promise<{steps: Step[]}>}
 */
async function run(request) {
  const response = await fetch(`${process.env.NEREUS_ADDR ?? "http://127.0.0.1:7200"}/api/v1/run`, {
    method: "POST",
    headers: { Authorization: `Bearer ${process.env.NEREUS_TOKEN ?? ""}`, "Content-Type": "application/json" },
    body: JSON.stringify(request),
  });
  if (!response.ok) {
    throw new Error(`POST /run: ${response.status} ${await response.text()}`);
  }
  return response.json();
}

const [environment, command, ...paths] = process.argv.slice(2);
if (!/^\d+$/.test(environment) || !command) {
  console.error("usage: client.mjs ENVIRONMENT COMMAND [FILE...]");
  process.exit(2);
}
const { steps } = await run({
  executionEnvironmentId: Number(environment),
  files: paths.map((path) => ({ path: basename(path), content: readFileSync(path, "base64") })),
  steps: [{ command, timeLimit: 60 }],
});
process.stdout.write(steps[0].stdout);
process.stderr.write(`${steps[0].stderr}verdict: ${steps[0].verdict.reason}\n`);
process.exitCode = steps[0].verdict.exitCode ?? 1;
