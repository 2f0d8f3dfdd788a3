// Keeps a page up to date. The server sends whole bodies, and only what differs is touched here,
// so focus, selection, scrolling and typed text stay as they are.

const main = document.querySelector("#main");
const banner = document.querySelector("#connection");
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Nodes of the same identity stand for each other. A control keeps its name, a checkbox its value
// and a form its address, so that nothing typed or ticked comes to mean something else.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const names = ["data-key", "id", "name", "action", ...(node.type === "checkbox" ? ["value"] : [])];
  const kind = node.matches("div, p") ? node.classList[0] : "";
  return [node.nodeName, kind, ...names.map((name) => node.getAttribute(name))].join();
}

// deferred redoes an update that had to leave selected text alone.
let deferred, spared;

function selected(node) {
  const selection = getSelection();
  const is = !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
  spared ||= is;
  return is;
}

function morph(node, next) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== next.data && !selected(node)) node.data = next.data;
    return;
  }
  if (node.isEqualNode(next)) return;
  const theirs = (name) => name !== "open" && name !== "aria-busy";
  for (const name of node.getAttributeNames().filter(theirs)) {
    if (!next.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (theirs(name) && node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  morphChildren(node, next);
}

function morphChildren(parent, next) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const wanted = [...next.childNodes].map((child) => {
    const existing = spare.get(identity(child))?.shift();
    if (existing) morph(existing, child);
    return existing ?? document.importNode(child, true);
  });
  for (const gone of [...spare.values()].flat()) {
    if (!selected(gone)) gone.remove();
  }
  const kept = new Set(wanted);
  const inUse = (node) => node.contains(document.activeElement) || selected(node);
  let place = parent.firstChild;
  for (const node of wanted) {
    while (place && !kept.has(place)) place = place.nextSibling;
    // A node that moves loses focus and selection, so the others move around it.
    if (node === place || (node.parentNode === parent && inUse(node))) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function show(target, next) {
  spared = false;
  morphChildren(target, next);
  deferred = spared && (() => show(target, next));
}
document.addEventListener("selectionchange", () => getSelection().isCollapsed && deferred && deferred());

// The server speaks every 10 s, and a connection that dies may never say so.
const silence = 35000;
let source, watchdog;

function expect(within) {
  clearTimeout(watchdog);
  watchdog = setTimeout(() => {
    banner.hidden = false;
    follow();
  }, within);
}

function stop() {
  source?.close();
  clearTimeout(watchdog);
  delete document.documentElement.dataset.following;
}

function follow() {
  stop();
  if (document.hidden) return;
  expect(silence);
  source = new EventSource(location.href);
  source.onmessage = ({ data }) => {
    banner.hidden = true;
    expect(silence);
    const html = JSON.parse(data);
    if (html !== null) show(main, parse("<body>" + html).body);
    document.documentElement.dataset.following = "";
  };
  source.onerror = async () => {
    const refused = source.readyState === EventSource.CLOSED;
    stop();
    expect(refused ? 3000 : 1000);
    if (!refused) return;
    // The session or the role has ended, unless it was a balancer that answered.
    const reply = await fetch(location.href, { method: "HEAD" }).catch(() => null);
    if (reply?.status === 401 || reply?.status === 403) location.reload();
  };
}

const live = main && "live" in main.dataset;
if (live) {
  follow();
  document.addEventListener("visibilitychange", follow);
  addEventListener("pagehide", stop);
}

// Only the latest request is answered.
let request;
async function load(address, options, selector) {
  request?.abort();
  request = new AbortController();
  const target = document.querySelector(selector);
  target.setAttribute("aria-busy", "true");
  try {
    const reply = await fetch(address, { ...options, signal: request.signal });
    const next = parse(await reply.text()).querySelector(selector);
    if (next) show(target, next);
    banner.hidden = Boolean(next);
  } catch (error) {
    if (error.name === "AbortError") return;
    banner.hidden = false;
  }
  target.removeAttribute("aria-busy");
}

// A filter becomes the page's address as it is typed. A preview asks the form's own page, which
// does nothing with a post that says "edit".
let typing;
document.addEventListener("input", ({ target: { form } }) => {
  if (!form?.closest("[data-filter], [data-preview]")) return;
  clearTimeout(typing);
  typing = setTimeout(() => {
    const fields = [...new FormData(form)];
    const address = form.getAttribute("action");
    if (form.closest("[data-preview]")) {
      load(address, { method: "POST", body: new URLSearchParams([...fields, ["edit", "1"]]) }, "[data-previewed]");
      return;
    }
    const query = new URLSearchParams(fields.filter(([, value]) => value));
    history.replaceState(null, "", address + (query.size ? `?${query}` : ""));
    if (live) follow();
    else load(location.href, {}, "#main");
  }, 200);
});
