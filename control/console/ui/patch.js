// Changes what is on the screen into a newer rendering of it, in place, so that focus and selection survive.
//
// Nodes pair up by `data-key`, and else by tag and order. Rows and buttons have keys, so a focused button never
// comes to stand for another action or another row.

/**
 * @param {Node} parent
 * @returns {Map<string, Node>}
 */
function childrenByIdentity(parent) {
  const seen = new Map();
  const identify = (node) => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return `${seen.get(kind)} ${kind}`;
  };
  return new Map(Array.from(parent.childNodes, (node) => [identify(node), node]));
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function patchAttributes(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    // It is the reader who opens a `details`.
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  shown.onclick = fresh.onclick;
  shown.onsubmit = fresh.onsubmit;
}

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function patchNode(shown, fresh) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
    return;
  }
  patchAttributes(shown, fresh);
  const [had, wanted] = [childrenByIdentity(shown), childrenByIdentity(fresh)];
  for (const [identity, node] of had) if (!wanted.has(identity)) node.remove();
  let next = shown.firstChild;
  for (const [identity, node] of wanted) {
    const kept = had.get(identity);
    if (kept) patchNode(kept, node);
    if (kept === next) next = next.nextSibling;
    else shown.insertBefore(kept ?? node, next);
  }
}

/**
 * If the focused element goes, the heading above it takes the focus.
 * @param {Element} shown
 * @param {Element} fresh It is used up.
 */
export function patch(shown, fresh) {
  const focused = shown.contains(document.activeElement) ? document.activeElement : null;
  const heirs = [focused, focused?.closest("section")?.querySelector("h2"), shown.querySelector("h1")];
  patchNode(shown, fresh);
  if (focused && document.activeElement !== focused) {
    heirs.find((heir) => heir?.isConnected)?.focus({ preventScroll: true });
  }
}
