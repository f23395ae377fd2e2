// Loaded into pi and OpenCode by `foldline run`, which defines REGISTRAR above this line.
// Requests are redirected as they leave, so the agent still sees each provider's real URL and
// chooses its login, dialect and cache settings as it would without foldline.

const redirected = new Map();

function isModelCall(url, init, request) {
  if ((init?.method ?? request?.method)?.toUpperCase() !== "POST") return false;
  if (/\/(chat\/completions|responses)$/.test(url.pathname)) return true;
  if (/\/models\/.+:(generateContent|streamGenerateContent|countTokens)$/.test(url.pathname)) {
    return true;
  }
  // MCP servers take posts at /messages too.
  const headers = new Headers(init?.headers ?? request?.headers);
  return /\/messages(\/count_tokens)?$/.test(url.pathname) && headers.has("anthropic-version");
}

async function redirect(direct, url) {
  if (!redirected.has(url)) {
    const reply = await direct(REGISTRAR, { method: "POST", body: url });
    if (!reply.ok) throw new Error(await reply.text());
    redirected.set(url, await reply.text());
  }
  return redirected.get(url);
}

function install() {
  const direct = globalThis.fetch;
  globalThis.fetch = Object.assign(async (input, init) => {
    const request = input instanceof Request ? input : undefined;
    const url = URL.parse(request?.url ?? input);
    if (!url || !isModelCall(url, init, request)) return direct(input, init);
    const target = await redirect(direct, url.href);
    return direct(request ? new Request(target, request) : target, init);
  }, direct);

  // A WebSocket to the Responses API would pass the proxy by. Without one, agents use HTTP.
  globalThis.WebSocket = new Proxy(globalThis.WebSocket, {
    construct(target, args, subclass) {
      if (URL.parse(args[0])?.pathname.endsWith("/responses")) {
        throw new Error("foldline has no WebSocket");
      }
      return Reflect.construct(target, args, subclass);
    },
  });
}

export default async function foldline() {
  // Both agents load this again on a reload.
  const installed = Symbol.for("foldline");
  if (!globalThis[installed]) install();
  globalThis[installed] = true;
  return {};
}
