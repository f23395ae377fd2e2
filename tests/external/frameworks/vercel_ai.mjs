// The Vercel AI SDK with its defaults, which send an `item_reference` for what the model wrote.

import { readFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { z } from "zod";

const read_record = tool({
  description: "Read one record.",
  inputSchema: z.object({ number: z.number() }),
  execute: async ({ number }) => readFileSync(`${number}.txt`, "utf8"),
});

const { text } = await generateText({
  model: openai("gpt-5"),
  system: "You audit records.",
  prompt: "Audit the records.",
  tools: { read_record },
  stopWhen: stepCountIs(100),
});
console.log(text);
