// Makes a part of the page equal to a newer copy by changing only what differs. Nodes that stay keep their focus,
// scroll position, selection and typed text.

const inUse = (node) => node.contains(document.activeElement) || holdsDialog(node);
const holdsDialog = (node) => Boolean(node.querySelector?.("dialog[open]"));
const idOf = (node) => node.getAttribute?.("id");

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (!old.matches("dialog[open]") && !old.isEqualNode(fresh)) {
    morphAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function morphAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh) {
  // Children pair up by id, and those without one by their order among their kind.
  const candidates = Map.groupBy(old.childNodes, (node) => `${node.nodeName} ${idOf(node)}`);
  const children = [...fresh.childNodes].map((child) => {
    const match = candidates.get(`${child.nodeName} ${idOf(child)}`)?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const node of [...candidates.values()].flat()) if (!holdsDialog(node)) node.remove();

  // A node that is moved loses its focus and scroll position. So move text nodes rather than elements, and never
  // move the element that is in use.
  const elements = children.filter((node) => node.nodeType === Node.ELEMENT_NODE);
  let next = null;
  for (const element of elements.reverse()) {
    const inOrder = !next || element.compareDocumentPosition(next) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (element.parentNode !== old) old.insertBefore(element, next);
    else if (!inOrder && inUse(element)) element.after(...elements.slice(0, elements.indexOf(element)).reverse());
    else if (!inOrder) old.insertBefore(element, next);
    next = element;
  }
  next = null;
  for (const node of children.reverse()) {
    const placed = node.parentNode === old && node.nextSibling === next;
    if (node.nodeType !== Node.ELEMENT_NODE && !placed) old.insertBefore(node, next);
    next = node;
  }
}
