// Opens rows in place, and keeps a page current without disturbing what the reader has open.
// Every page works without it.

const POLL_MS = 2000;

async function pageOf(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function open(row) {
  const page = await pageOf(await fetch(row.dataset.source));
  const original = page.querySelector("#original") ?? page.querySelector("main");
  const inside = row.querySelector(".inside");
  inside.replaceChildren(...original.childNodes, inside.lastElementChild);
  inside.dataset.loaded = "";
  const match = inside.querySelector("mark");
  if (match) {
    const text = match.closest("pre");
    text.scrollTop = match.offsetTop - text.clientHeight / 3;
  }
}

// Only the list is replaced, so the reader stays where they are.
async function turnPage(link, list) {
  const fresh = (await pageOf(await fetch(link.href))).querySelector("[data-paged]");
  if (!fresh) return location.assign(link.href);
  list.replaceChildren(...fresh.childNodes);
  if (!list.closest("details")) history.replaceState(null, "", link.href);
  if (list.getBoundingClientRect().top < 0) list.scrollIntoView();
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
// The templates' own line breaks would pair up with the wrong neighbours.
const counts = (node) => node.nodeType !== Node.TEXT_NODE || !/^\n\s*$/.test(node.data);
const childrenOf = (node) => [...node.childNodes].filter(counts);

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if ("loaded" in old.dataset) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const spare = Map.groupBy(childrenOf(old), keyOf);
  const pairs = childrenOf(fresh).map((node) => [spare.get(keyOf(node))?.shift(), node]);
  const left = new Set([...spare.values()].flat());
  for (const node of left) {
    if (node.open) node.classList.add("gone");
    else node.remove();
  }
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    while (next && (left.has(next) || !counts(next))) next = next.nextSibling;
    if (kept) update(kept, node);
    // Moving a node would lose its scroll position and selection.
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

async function follow(main) {
  // The page stays with the conversation that it opened on, whichever one speaks next.
  const url = new URL(location.href);
  if (main.dataset.root) url.searchParams.set("root", main.dataset.root);
  let version = "";
  for (;;) {
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    if (document.hidden) continue;
    const response = await fetch(url, { headers: { "If-None-Match": version } }).catch(() => null);
    // The session has been deleted, or the reader has signed out elsewhere.
    if ([401, 404].includes(response?.status)) {
      return main.replaceWith((await pageOf(response)).querySelector("main"));
    }
    document.querySelector("#offline").hidden = response?.ok || response?.status === 304;
    if (response?.ok) {
      version = response.headers.get("ETag") ?? "";
      update(main, (await pageOf(response)).querySelector("main"));
    }
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-paged] > .pager a");
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  turnPage(link, link.closest("[data-paged]"));
});

// `toggle` does not bubble, so it is caught on its way down.
document.addEventListener(
  "toggle",
  ({ target }) => target.open && target.matches("[data-source]:not(:has(> [data-loaded]))") && open(target),
  true,
);

const live = document.querySelector("main[data-live]");
if (live) follow(live);
