/**
 * Makes the children of `live` equal those of `fresh`, keeping every node that can stay. Focus, hover, selection and
 * scroll belong to nodes, so they stay too.
 * @param {Node} live
 * @param {Node} fresh
 */
export function morph(live, fresh) {
  const spare = Map.groupBy(live.childNodes, identity);
  const pairs = [...fresh.childNodes].map((want) => ({ want, have: spare.get(identity(want))?.shift() }));
  for (const node of [...spare.values()].flat()) node.remove();

  let next = live.firstChild;
  for (const { want, have } of pairs) {
    if (have?.contains(document.activeElement)) {
      // Moving a node blurs it, so the others move round this one.
      while (next && next !== have) {
        const after = next.nextSibling;
        live.appendChild(next);
        next = after;
      }
    }
    if (have && have === next) next = have.nextSibling;
    else live.insertBefore(have ?? want, next);
    if (have) update(have, want);
  }
}

/**
 * Nodes with the same identity are paired in order.
 * @param {Node} node
 */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key") ?? node.id}` : node.nodeName;
}

/**
 * @param {Node} have
 * @param {Node} want
 */
function update(have, want) {
  if (!(have instanceof Element && want instanceof Element)) {
    if (have.nodeValue !== want.nodeValue) have.nodeValue = want.nodeValue;
    return;
  }
  // What is typed, chosen or unfolded is the reader's.
  if (have.matches("input, select")) return;
  for (const name of have.getAttributeNames()) {
    if (name !== "open" && !want.hasAttribute(name)) have.removeAttribute(name);
  }
  for (const { name, value } of want.attributes) {
    if (have.getAttribute(name) !== value) have.setAttribute(name, value);
  }
  if (have instanceof HTMLTemplateElement && want instanceof HTMLTemplateElement) morph(have.content, want.content);
  else morph(have, want);
}
